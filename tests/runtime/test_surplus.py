"""What a model writes in a call hole beyond the call goes to the holes that follow."""

import json

import pytest

from tuichat import (
    Chat,
    ConstraintError,
    answer,
    aside,
    assistant,
    best,
    call,
    done,
    hole,
    listen,
    parallel,
    result,
    say,
    tool,
    user,
    vote,
)
from tuichat.language.events import HoleEnded
from tuichat.testing import ScriptedModel


@tool(read_only=True)
def weather(city: str) -> str:
    return f"Rain in {city}"


NEXT = call(weather, may_talk=True)


def calls(*cities):
    return "\n".join(json.dumps({"function": "weather", "arguments": {"city": city}}) for city in cities)


def looping(step=lambda: hole("call", NEXT), then=answer):
    async def bot():
        while True:
            yield listen()
            while chosen := (yield step()):
                yield result(await chosen.run())
            yield then()

    return bot


def cities(chat):
    return [one.arguments["city"] for one in chat.last.calls]


def asked(model):
    return [request.name for request in model.requests]


async def test_words_and_several_calls_are_made_in_turn_and_the_reply_is_written_once(events):
    model = ScriptedModel({"call": ["Let me look. " + calls("Oslo", "Rome", "Bern"), "Wet everywhere."]})
    async with Chat(looping(), model, on_event=events.append) as chat:
        assert await chat.send("Weather?") == "Wet everywhere."
        assert (cities(chat), asked(model)) == (["Oslo", "Rome", "Bern"], ["call", "call"])
        assert [(one.format, one.further) for one in events.of(HoleEnded)[:3]] == [
            ("tuichat", n) for n in (2, 1, 0)
        ]
        await chat.send("Sure?")
        live = model.prompts[-1].messages
        await chat.reload()
        await chat.send("Really?")
    assert [one.text for one in live if one.role == "assistant"] == [
        "Let me look. " + calls("Oslo"),
        calls("Rome"),
        calls("Bern"),
        "Wet everywhere.",
    ]
    assert model.prompts[-1].messages[: len(live)] == live


async def test_a_call_that_is_corrected_by_hand_loses_no_later_one(events):
    model = ScriptedModel({"call": [calls("Oslo", "Rome", "Bern"), "Wet."]})
    async with Chat(looping(), model, on_event=events.append) as chat:
        await chat.send("Weather?")
        await chat.set_hole(events.of(HoleEnded)[1].hole, calls("Lima"))
        assert cities(chat) == ["Oslo", "Lima", "Bern"]


@pytest.mark.parametrize("refused", ["Oslo", "Rome"])
async def test_a_call_that_fails_its_check_gives_way_to_the_next(refused):
    model = ScriptedModel({"call": [calls("Oslo", "Rome", "Bern"), "Wet."]})
    step = lambda: hole("call", NEXT, check=lambda one: not one or one.arguments["city"] != refused)  # noqa: E731
    async with Chat(looping(step), model) as chat:
        await chat.send("Weather?")
        assert cities(chat) == [one for one in ("Oslo", "Rome", "Bern") if one != refused]


async def test_a_call_waits_only_until_its_turn_ends():
    async def bot():
        while True:
            yield listen()
            yield result(await (yield hole("call", NEXT)).run())

    async with Chat(bot, ScriptedModel({"call": [calls("Oslo", "Rome"), calls("Bern")]})) as chat:
        await chat.send("One")
        await chat.send("Two")
        assert cities(chat) == ["Bern"]


async def test_a_waiting_call_does_not_answer_new_orders():
    async def bot():
        yield listen()
        yield result(await (yield hole("call", NEXT)).run())
        yield user("Never mind the rest. What about Lima?")
        yield result(await (yield hole("call", NEXT)).run())

    async with Chat(bot, ScriptedModel({"call": [calls("Oslo", "Rome"), calls("Lima")]})) as chat:
        await chat.send("Weather?")
        assert cities(chat) == ["Oslo", "Lima"]


async def test_a_waiting_call_is_not_made_twice_by_asides_or_branches():
    async def one():
        if chosen := (yield hole("call", NEXT)):
            yield result(await chosen.run())

    async def bot():
        yield listen()
        yield one()
        yield parallel(one(), one())
        yield aside(one())
        yield aside(one())

    async with Chat(bot, ScriptedModel({"call": [calls("Oslo", "Rome"), "No."]})) as chat:
        await chat.send("Weather?")
        assert cities(chat) == ["Oslo", "Rome"]


async def test_the_winner_of_a_vote_keeps_its_further_calls():
    async def voted():
        yield done((yield vote(hole("call", NEXT), n=1)).value)

    model = ScriptedModel({"call": [calls("Oslo", "Rome"), "Wet."]})
    async with Chat(looping(voted), model) as chat:
        assert await chat.send("Weather?") == "Wet."
        assert cities(chat) == ["Oslo", "Rome"]


async def after(step):
    yield step
    yield answer()


async def sampled():
    yield say((yield best(hole("answer"), n=2)))


@pytest.mark.parametrize(
    "then",
    [
        lambda: answer(temperature=1.5),
        lambda: answer(stop="there"),
        lambda: answer(max_tokens=2),
        lambda: answer(check=lambda text: text == "Anew"),
        lambda: after(user("In French")),
        lambda: after(assistant("Answer: ")),
        sampled,
    ],
)
async def test_a_hole_that_asks_for_something_else_is_written_anew(then):
    async with Chat(looping(then=then), ScriptedModel({"call": "Hi there you", "answer": "Anew"})) as chat:
        assert await chat.send("Hi") == "Anew"


async def test_an_answer_goes_on_from_words_that_the_call_holes_budget_cut():
    model = ScriptedModel({"call": "One two three four", "answer": " three four"})
    async with Chat(looping(lambda: hole("call", NEXT, max_tokens=2)), model) as chat:
        assert await chat.send("Count") == "One two three four"
        assert model.prompts[-1].opening == "One two"


async def test_words_that_were_cut_are_no_answer_that_must_be_whole():
    model = ScriptedModel({"call": "One two three", "answer": "One two three"})
    bot = looping(lambda: hole("call", NEXT, max_tokens=2), lambda: answer(max_tokens=2, on_limit="raise"))
    async with Chat(bot, model) as chat:
        with pytest.raises(ConstraintError):
            await chat.send("Count")


async def test_a_null_is_set_off_from_the_answer():
    model = ScriptedModel({"call": "null", "answer": "Hi"})
    async with Chat(looping(), model) as chat:
        assert await chat.send("Hi") == "Hi"
        assert model.prompts[-1].opening == "null\n\n"
