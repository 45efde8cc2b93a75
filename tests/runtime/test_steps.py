import asyncio

import pytest

from tests.support.templates import TEMPLATES
from tuichat import (
    Chat,
    ChatEnded,
    ConstraintError,
    ScriptError,
    answer,
    aside,
    assistant,
    call,
    choice,
    distribution,
    done,
    end_message,
    hole,
    listen,
    result,
    say,
    schema,
    system,
    tool,
    user,
)
from tuichat.language.events import HoleRetried, Shown, TurnEnded
from tuichat.language.generation import ToolCall, ToolResult
from tuichat.language.tool_roles import with_tool_roles
from tuichat.testing import ScriptedModel


def messages(model):
    prompt = model.prompts[-1]
    return [(message.role, message.text) for message in prompt.messages], prompt.opening


async def plain():
    yield system("Be brief.")
    while True:
        yield listen()
        yield answer(max_tokens=40)


async def test_only_answers_and_says_reach_the_user():
    async def bot():
        yield say("Welcome")
        while True:
            yield listen()
            count = yield assistant("I count ", hole("count", int), ".")
            yield say(f"{count + 1} next", add=False)
            yield answer()

    model = ScriptedModel({"count": ["41"], "answer": ["Fine"]})
    async with Chat(bot, model) as chat:
        assert chat.greeting == "Welcome"
        assert await chat.send("Hi") == "42 next\nFine"
        assert chat.last.holes == {"count": 41, "answer": "Fine"}
        assert chat.last.prompt.endswith("I count 41.")
    assert messages(model) == ([("assistant", "Welcome"), ("user", "Hi")], "I count 41.")


async def test_pieces_of_one_role_join_and_results_are_data():
    async def bot():
        yield system("a")
        yield system("b")
        yield user("Ticket: ")
        yield listen()
        yield assistant("one")
        yield end_message()
        yield assistant("two")
        yield result({"é": [1]})
        yield answer()

    model = ScriptedModel({"answer": ["ok"]})
    async with Chat(bot, model) as chat:
        await chat.send("help")
    assert messages(model)[0] == [
        ("system", "ab"),
        ("user", "Ticket: help"),
        ("assistant", "one"),
        ("assistant", "two"),
        ("user", 'Tool result:\n{"é":[1]}'),
    ]


async def test_two_messages_with_no_reply_between_stay_apart():
    async def bot():
        yield listen()
        yield listen()
        yield answer()

    model = ScriptedModel({"answer": ["ok"]})
    async with Chat(bot, model) as chat:
        assert [await chat.send("one"), await chat.send("two")] == ["", "ok"]
        assert chat.ended
        with pytest.raises(ChatEnded):
            await chat.send("three")
    assert messages(model)[0] == [("user", "one"), ("user", "two")]


async def test_nested_generators_return_values_and_asides_leave_the_prompt():
    async def ask(text):
        yield user(text)
        yield done((yield hole("pick", choice("x", "y"))))
        yield say("never")

    async def bot():
        yield listen()
        kept = yield ask("kept?")
        dropped = yield aside(ask("dropped?"))
        yield say(kept + dropped, add=False)
        yield answer()

    async with Chat(bot, ScriptedModel({"pick": ["x", "y"], "answer": ["ok"]})) as chat:
        assert await chat.send("Hi") == "xy\nok"
        assert "kept?" in chat.last.prompt
        assert "dropped?" not in chat.last.prompt


async def test_distribution_returns_probabilities_and_writes_the_likeliest():
    async def bot():
        yield listen()
        yield assistant("It is ", distribution("mood", ["good", "bad"]), ".")
        yield answer()

    async with Chat(bot, ScriptedModel({"mood": ["bad"], "answer": ["ok"]})) as chat:
        await chat.send("Hi")
        assert chat.last.holes["mood"] == pytest.approx({"good": 0, "bad": 1})
        assert chat.last.prompt.endswith("It is bad.")


async def test_a_checked_answer_is_shown_only_once_it_has_passed(events):
    async def bot():
        yield listen()
        yield answer(check=lambda text: "rude" not in text)

    model = ScriptedModel({"answer": ["so rude", "kind"]})
    async with Chat(bot, model, on_event=events.append) as chat:
        assert await chat.send("Hi") == "kind"
    assert [event.text for event in events.of(Shown)] == ["kind"]
    assert len(events.of(HoleRetried)) == 1
    assert model.requests[-1].rejected == ("so rude",)


async def test_a_keyword_that_no_mask_holds_is_enforced_by_a_refill():
    async def bot():
        yield answer(schema({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}))

    async with Chat(bot, ScriptedModel({"answer": ["[1, 1]", "[1, 2]"]})) as chat:
        assert chat.greeting == "[1, 2]"


async def test_an_error_is_raised_at_its_yield_and_again_on_replay():
    async def inner():
        yield hole("n", int, check=lambda n: False)

    async def bot():
        failures = 0
        while True:
            yield listen()
            try:
                yield inner()
            except ConstraintError:
                failures += 1
            yield say(str(failures))

    async with Chat(bot, ScriptedModel({"n": ["1", "2", "3", "4", "5"]})) as chat:
        assert await chat.send("a") == "1"
        assert await chat.reload() is None
        assert await chat.send("b") == "2"


async def test_a_hole_can_use_another_model():
    other = ScriptedModel({"second": ["there"]})

    async def bot():
        yield say((yield hole("first")) + (yield hole("second", model=other)))

    async with Chat(bot, ScriptedModel({"first": ["here"]})) as chat:
        assert chat.greeting == "herethere"


async def test_a_cut_is_marked_or_raised(events):
    model = ScriptedModel({"answer": ["word " * 100]})
    async with Chat(plain, model, on_event=events.append) as chat:
        await chat.send("Hi")
    assert events.of(TurnEnded)[-1].cut
    async with Chat(plain, model, on_limit="raise") as chat:
        with pytest.raises(ConstraintError):
            await chat.send("Hi")
        assert chat.turns[-1].reply == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("yield 'Hello'", "not a step: wrap text in say"),
        ("yield listen", "call it, as in listen"),
        ("yield now()", "awaited, not yielded"),
        ("yield say(1 / 0)", "ZeroDivisionError"),
        ("yield say(4)", "takes text, not int"),
        ("yield answer(temprature=1)", "did you mean 'temperature'"),
        ("yield answer(int, stop='.')", "for text shapes"),
        ("yield answer(top_p=2)", "top_p must be a number from 0 to 1"),
        ("yield assistant(hole('a'), hole('b'))", "takes one hole"),
        ("raise SystemExit", "SystemExit"),
        ("while True: yield end_message()", "100,000 steps"),
    ],
)
async def test_a_script_fault_names_its_line_and_loses_nothing(script, line, cause):
    path = script(f"""
        async def bot():
            heard = []
            while True:
                heard.append((yield listen()))
                if heard[-1] == "break":
                    {line}
                yield say(" ".join(heard))
    """)
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("one")
        with pytest.raises(ScriptError, match=rf"bot.py, line 7: .*{cause}"):
            await chat.send("break")
        assert await chat.send("two") == "one two"
        assert [turn.status for turn in chat.turns] == ["done", "done", "failed", "done"]


async def test_a_step_that_is_never_yielded_is_reported_with_its_line(script):
    path = script("""
        async def bot():
            later = say("kept for later")
            system("forgotten")
            yield listen()
            yield later
    """)
    with pytest.warns(RuntimeWarning) as caught:
        async with Chat(path, ScriptedModel({})) as chat:
            await chat.send("Hi")
    assert [str(warning.message) for warning in caught] == [
        "bot.py, line 4: system(...) was built but never yielded, so it did nothing."
    ]


async def test_stop_keeps_the_partial_reply_from_the_script_and_the_prompt():
    streaming = asyncio.Event()
    model = ScriptedModel({"answer": ["slow " * 30, "quick"]}, delay=0.01)
    async with Chat(plain, model, on_event=lambda e: isinstance(e, Shown) and streaming.set()) as chat:
        turn = asyncio.create_task(chat.send("first"))
        await streaming.wait()
        turn.cancel()
        await asyncio.wait([turn])
        assert (chat.turns[-1].status, chat.turns[-1].reply[:4]) == ("stopped", "slow")
        assert await chat.send("second") == "quick"
    assert messages(model)[0] == [("system", "Be brief."), ("user", "second")]


async def test_thoughts_and_calls_with_their_results_are_parts_of_the_transcript_and_replay():
    look = tool(lambda: "owls", name="look", read_only=True)

    async def bot():
        while True:
            yield listen()
            chosen = yield hole("call", call(look))
            yield result(await chosen.run())
            yield result("a second result answers no call")
            yield answer()

    text = '{"function": "look", "arguments": {}}'
    model = ScriptedModel({"call": text, "answer": "ok"}, template=TEMPLATES["opens a thought"], thought="Hm")
    async with Chat(bot, model) as chat:
        await chat.send("a")
        live = model.prompts[-1].messages
        await chat.reload()
        await chat.send("b")
    _, calling, first, second = live
    assert (calling.thought.strip(), calling.parts) == ("Hm", (ToolCall("look", "{}", text),))
    assert (first.parts, second.text) == (
        (ToolResult("owls"),),
        "Tool result:\na second result answers no call",
    )
    assert [fields.get("role") for _, fields in with_tool_roles(live)] == [None, None, "tool", None]
    assert model.prompts[-1].messages[:4] == live


async def test_the_draft_is_read_ahead_unless_the_bot_screens_it():
    async def screening():
        yield listen(add=False)

    draft = "a long message that is still being typed " * 3
    for bot, reads in ((plain, True), (screening, False)):
        model = ScriptedModel({})
        async with Chat(bot, model) as chat:
            await chat.read_ahead(draft)
            assert (b"long message" in b"".join(model.engine.cache.texts.values())) == reads
