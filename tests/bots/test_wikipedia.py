import pytest

from tuichat import Chat
from tuichat.testing import ScriptedModel
from tuichat.tools.demo import mediawiki


def scripted(terms=("radar",), words=("invented",)):
    closed = {"term": [f'{term}" and' for term in terms], "word": [f'{word}" and' for word in words]}
    return ScriptedModel({**closed, "answer": "Watson-Watt."})


def terms_searched(chat):
    return [call.arguments["term"] for call in chat.last.calls]


async def test_the_search_is_hidden_and_the_article_named(wiki):
    model = scripted()
    async with Chat("wikipedia", model) as chat:
        reply = await chat.send("Who invented radar?")
    assert reply == f"Watson-Watt.\n\nSource: Radar ({wiki.url}/index.php/Radar)"
    roles = [message.role for message in model.prompts[-1].messages if "Watson-Watt in 1935" in message.text]
    assert roles == ["user"]


async def test_it_tries_again_for_a_missing_article_or_word(wiki):
    model = scripted(["zorblax", "mercury", "Mercury (planet)"], ["orbit"])
    async with Chat("wikipedia", model) as chat:
        reply = await chat.send("How long is a year on Mercury?")
    assert terms_searched(chat) == ["zorblax", "mercury", "Mercury (planet)"]
    assert "Source: Mercury (planet)" in reply


async def test_it_gives_up_after_three_tries_and_names_no_source(wiki):
    async with Chat("wikipedia", scripted(["zorblax", "zorb", "blax", "radar"])) as chat:
        reply = await chat.send("What is a zorblax?")
    assert terms_searched(chat) == ["zorblax", "zorb", "blax"]
    assert "no article" in reply
    assert "Source" not in reply


async def test_a_term_may_hold_an_apostrophe(wiki):
    wiki.pages["Ohm's law"] = "Nobody invented it."
    async with Chat("wikipedia", scripted(["Ohm's law"])) as chat:
        assert "Source: Ohm's law" in await chat.send("What is Ohm's law?")


@pytest.mark.parametrize(("fault", "words"), [(403, "throttled"), (429, "throttled"), ("stall", "no answer")])
async def test_a_failure_is_told_and_the_chat_goes_on(wiki, monkeypatch, fault, words):
    async with Chat("wikipedia", scripted()) as chat:
        with monkeypatch.context() as patch:
            patch.setattr(wiki, "fault", fault)
            patch.setattr(mediawiki, "DEADLINE", 0.1 if fault == "stall" else mediawiki.DEADLINE)
            assert words in await chat.send("Who invented radar?")
        assert len(chat.last.calls) == 1
        assert "Source: Radar" in await chat.send("Who invented radar?")
        asked = len(wiki.requests)
        assert await chat.reload() is None
        assert len(wiki.requests) == asked


async def test_parameters_win_over_the_environment(wiki, monkeypatch):
    monkeypatch.setenv("TUICHAT_WIKIPEDIA_API_URL", "unusable")
    parameters = {"api_url": wiki.api_url, "contact": "me@example.org"}
    async with Chat("wikipedia", scripted(), parameters=parameters) as chat:
        assert "Source: Radar" in await chat.send("Who invented radar?")
    assert wiki.requests[0][1]["User-Agent"].endswith("(me@example.org)")
