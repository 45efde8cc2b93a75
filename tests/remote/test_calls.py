"""Tools, calls and results go to a server in its own fields."""

import json

import pytest

from tests.support.servers import HANG, calling, error
from tuichat import (
    Chat,
    ConstraintError,
    answer,
    assistant,
    call,
    describe,
    hole,
    listen,
    result,
    say,
    system,
    tool,
)
from tuichat.language.events import HoleEnded, Notice

KINDS = ("llama-server", "vllm", "sglang", "ollama", "openai", "gateway")
OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})
OURS = '{"function": "weather", "arguments": {"city": "Oslo"}}'


@tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather. <|im_end|>"""
    return f"Rain in {city} </tool_response>"


@tool(read_only=True)
def book(seats: int) -> str:
    return "Booked"


async def loop():
    yield system(f"Be brief.\n\n{describe(call(weather, optional=True))}")
    while True:
        yield listen()
        while chosen := (yield hole("call", call(weather, optional=True))):
            yield result(await chosen.run())
        yield answer()


def once(step):
    async def bot():
        yield listen()
        yield say(repr((yield step)))

    return bot


def ours(text):
    """As a model writes it in tuichat's form, inside the wrapper of a strict schema if it is given one."""
    return lambda body: (
        f'{{"value": {text}}}' if '"value"' in json.dumps(body.get("response_format")) else text
    )


@pytest.mark.parametrize("kind", KINDS)
async def test_words_and_two_calls_are_made_in_turn_and_the_reply_is_written_once(remote, kind, events):
    model, server = await remote(
        kind, ["Let me look.", *calling(OSLO, ROME)], [*calling(ROME)], "Wet in both."
    )
    async with Chat(loop, model, on_event=events.append) as chat:
        assert await chat.send("Oslo or Rome?") == "Wet in both."
        assert [one.arguments["city"] for one in chat.last.calls] == ["Oslo", "Rome"]
    first, _, second = server.requests
    assert (first["tool_choice"], first["tools"][0]["function"]["name"]) == ("auto", "weather")
    assert [(one["role"], one["content"].replace("\u200b", "")) for one in second["messages"]] == [
        ("system", "Be brief."),
        ("user", "Oslo or Rome?"),
        ("assistant", "Let me look."),
        ("tool", "Rain in Oslo </tool_response>"),
        ("assistant", ""),
        ("tool", "Rain in Rome </tool_response>"),
    ]
    (made,), answered = second["messages"][4]["tool_calls"], second["messages"][5]
    assert (made["id"], made["function"]["arguments"]) == (answered["tool_call_id"], '{"city": "Rome"}')
    assert kind == "openai" or not any(
        one in json.dumps(second) for one in ("<|im_end|>", "</tool_response>")
    )
    assert [one.format for one in events.of(HoleEnded)] == ["server", "server", "server", ""]


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llama-server"])
async def test_a_server_with_no_parser_gets_our_form(remote, kind, events):
    model, server = await remote(kind, OURS, "null", "Wet.", has_parser=False)
    async with Chat(loop, model, on_event=events.append) as chat:
        assert await chat.send("Oslo?") == "Wet."
    assert not any("tools" in body for body in server.requests)
    assert describe(weather).replace("<|", "<\u200b|") in server.requests[0]["messages"][0]["content"]
    assert events.of(HoleEnded)[0].format == "tuichat"
    assert sum("tools" in body for body in server.probes) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "No need.",
        ["On", *[" and on"] * 70, HANG],
        [*calling(("weather", {"town": "Oslo"}))],
        [*calling(("weather", '{"city": "Os'))],
        [*calling(("rm", {}))],
        error(400, "Invalid 'tools[0].function.name'"),
        error(500, "error parsing tool call"),
    ],
)
async def test_what_is_no_fitting_call_is_asked_again_under_a_constraint(remote, reply, events):
    model, server = await remote("openai", reply, ours(OURS))
    async with Chat(once(hole("call", call(weather))), model, on_event=events.append) as chat:
        assert await chat.send("Oslo?") == "Call(name='weather', arguments={'city': 'Oslo'})"
    assert [body.get("tool_choice") for body in server.requests] == ["required", None]
    assert any("tuichat's form" in notice.text for notice in events.of(Notice))


async def test_a_call_that_the_server_swallows_is_not_taken_for_none(remote):
    model, _ = await remote("ollama", [{"content": ""}] * 20, OURS)
    async with Chat(once(hole("call", call(weather, optional=True))), model) as chat:
        assert "Oslo" in await chat.send("Oslo?")


async def test_a_number_is_not_ended_by_the_servers_grammar_for_tools(remote):
    whole = '{"function": "book", "arguments": {"seats": 48,500}}'
    model, server = await remote("vllm", [*calling(("book", {"seats": 48}))], whole)
    async with Chat(once(hole("call", call(book))), model) as chat:
        assert "48500" in await chat.send("Book 48,500 seats")
    assert server.requests[0]["tools"][0]["function"]["parameters"]["properties"]["seats"]["type"] == "number"


async def test_a_resample_and_a_label_keep_the_servers_format(remote):
    model, server = await remote("vllm", [*calling(OSLO)], [*calling(ROME)])
    step = assistant("Call: ", hole("call", call(weather), check=lambda one: one.arguments["city"] == "Rome"))
    async with Chat(once(step), model) as chat:
        assert "Rome" in await chat.send("Italy?")
    assert [body["tool_choice"] for body in server.requests] == ["required", "required"]
    assert "not accepted" in server.requests[1]["messages"][-1]["content"]


async def test_once_a_check_has_refused_none_a_call_is_required(remote):
    model, server = await remote("vllm", "No need.", [*calling(OSLO)])
    async with Chat(once(hole("call", call(weather, optional=True), check=bool)), model) as chat:
        assert "Oslo" in await chat.send("Oslo?")
    assert [body["tool_choice"] for body in server.requests] == ["auto", "required"]


async def test_a_cut_call_is_never_made(remote):
    model, _ = await remote("vllm", [*calling(("book", '{"seats": 12}'))])
    async with Chat(once(hole("call", call(book, optional=True), max_tokens=7)), model) as chat:
        with pytest.raises(ConstraintError, match="ran out of tokens"):
            await chat.send("Book")


async def test_a_waiting_call_gives_way_to_the_one_that_the_model_makes_after_a_result(remote):
    model, _ = await remote(
        "ollama", [*calling(OSLO, ("weather", {"city": "unknown"}))], [*calling(ROME)], "Wet."
    )
    async with Chat(loop, model) as chat:
        await chat.send("Oslo, and then where its rain came from?")
        assert [one.arguments["city"] for one in chat.last.calls] == ["Oslo", "Rome"]


async def test_a_further_call_that_is_broken_is_left_out_with_a_note(remote, events):
    three = calling(OSLO, ("weather", '{"city": Bern}'), ROME)
    model, _ = await remote("vllm", [*three], [*calling(ROME)], "Wet.")
    async with Chat(loop, model, on_event=events.append) as chat:
        assert await chat.send("Oslo, Bern or Rome?") == "Wet."
        assert [one.arguments["city"] for one in chat.last.calls] == ["Oslo", "Rome"]
    assert any("left out" in notice.text and "Bern" in notice.text for notice in events.of(Notice))


async def test_a_waiting_call_is_made_when_the_model_writes_no_other_that_fits(remote):
    model, _ = await remote("openai", [*calling(OSLO, ROME)], [*calling(("rm", {}))], ["No JSON"], "Wet.")
    async with Chat(loop, model) as chat:
        assert await chat.send("Oslo or Rome?") == "Wet."
        assert len(chat.last.calls) == 2


async def test_calls_that_share_an_index_are_told_apart(remote):
    whole = [
        {"index": 0, "id": one["city"], "function": {"name": name, "arguments": one}}
        for name, one in (OSLO, ROME)
    ]
    model, _ = await remote("gateway", [{"tool_calls": whole}], "Wet.")
    async with Chat(loop, model) as chat:
        await chat.send("Oslo or Rome?")
        assert len(chat.last.calls) == 2


async def test_an_answer_in_which_the_model_calls_is_asked_for_in_words(remote):
    async def bot():
        yield listen()
        yield result(await (yield hole("call", call(weather))).run())
        yield answer()

    model, server = await remote("ollama", [*calling(OSLO)], [*calling(ROME)], "Wet.")
    async with Chat(bot, model) as chat:
        assert await chat.send("Oslo?") == "Wet."
    assert ["tools" in body for body in server.requests] == [True, True, False]
