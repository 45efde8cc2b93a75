import json
from dataclasses import replace

import pytest

from tests.support.scripts import edit
from tuichat import Chat, evaluate
from tuichat.evaluation.cases import CaseError, read_cases
from tuichat.evaluation.dialogue import hold
from tuichat.evaluation.pinning import case_from, pin
from tuichat.evaluation.run import Evaluation
from tuichat.models.pool import ModelPool
from tuichat.testing import ScriptedModel

BOT = """
    from dataclasses import dataclass

    @dataclass
    class Slots:
        place: str | None = None
        time: str | None = None

    @tool
    def reserve(place: str, time: str) -> str:
        raise SystemExit("It ran")

    async def bot():
        state = {}
        while True:
            yield listen()
            slots = yield hole("slots", Slots)
            yield end_message()
            state |= {key: value for key, value in vars(slots).items() if value}
            if len(state) == 2:
                yield say(await reserve(**state))
                state = {}
            else:
                yield answer()
"""
ANCHOR, BELL, NOON = '{"place": "Anchor"}', '{"place": "Bell"}', '{"time": "noon"}'
FIRST = {"input": "The Anchor", "holes": {"slots": {"place": "Anchor"}}, "given": {"answer": "When?"}}
SECOND = {
    "input": "Noon",
    "holes": {"slots": {"time": {"one_of": ["12:00", "noon"]}}},
    "calls": [{"name": "reserve", "arguments": {"place": "Anchor"}}],
    "results": [{"name": "reserve", "result": "Booked"}],
}
THIRD = {"input": "Thanks", "holes": {"slots": {}}, "given": {"answer": "Bye"}}
CASE = {"id": "noon", "turns": [FIRST, SECOND, THIRD]}


@pytest.fixture
def bot(script):
    return script(BOT)


def model(*slots, answer="Go on"):
    return ScriptedModel({"slots": list(slots), "answer": answer})


def said(prompt):
    return [message.text for message in prompt.messages if message.role == "assistant"]


async def test_a_miss_fails_its_case_and_later_turns_have_a_right_past(bot):
    scripted = model(BELL, NOON, "{}")
    report = await evaluate(bot, [CASE], scripted)
    printed = json.loads(json.dumps(report.as_json()))
    first, second, _ = turns = printed["cases"][0]["turns"]
    assert [turn["passed"] for turn in turns] == [False, True, True]
    assert [printed[key] for key in ("passed", "total", "turns_passed", "turns_total")] == [0, 1, 2, 3]
    assert (first["input"], first["holes"]["slots"]["place"], first["reply"]) == (
        "The Anchor",
        "Bell",
        "When?",
    )
    assert second["calls"] == [{"name": "reserve", "arguments": {"place": "Anchor", "time": "noon"}}]
    assert [request.name for request in scripted.requests] == ["slots"] * 3
    assert said(scripted.prompts[-1]) == [ANCHOR, "When?", '{"time": "12:00"}', "Booked"]
    assert report.accuracy == {"slots": (2, 3), "slots.place": (0, 1), "slots.time": (1, 1)}
    failure = (
        'FAILED noon, turn 1: "The Anchor"\n  slots.place: expected "Anchor", got "Bell"\n  replied: "When?"'
    )
    assert repr(report).startswith(failure) and "2 of 3 turns passed: 67%" in repr(report)


async def test_each_field_has_what_was_expected_and_got(bot):
    (case,) = (await evaluate(bot, [{"turns": [FIRST]}], model(NOON))).cases
    fields = [(one.name, one.expected, one.got, one.passed) for one in case.turns[0].checks[0].fields]
    assert fields == [("slots.place", "Anchor", None, False), ("slots.time", None, "noon", False)]


@pytest.mark.parametrize(
    ("expected", "past"),
    [
        ({"holes": {"slots.place": "Anchor"}}, [ANCHOR, "Go on"]),
        ({"reply": {"one_of": ["When?", "Go on"]}}, [BELL, "When?"]),
        ({"reply": {"contains": "When"}}, [BELL, "Go on"]),
        ({"given": {"slots": {"place": {"one_of": ["Anchor", "Bell"]}}}}, [ANCHOR, "Go on"]),
    ],
)
async def test_what_the_next_turn_starts_from(bot, expected, past):
    scripted = model(BELL)
    await evaluate(bot, [{"turns": [{"input": "a", **expected}, {"input": "b"}]}], scripted)
    assert said(scripted.prompts[-2]) == past


async def test_a_value_that_does_not_fit_is_named(bot):
    wrong = {"slots": {"colour": "red"}}
    with pytest.warns(RuntimeWarning, match="line 1, turn 1: the expected value of 'slots' does not fit"):
        report = await evaluate(bot, [{"turns": [{"input": "a", "holes": wrong}, THIRD]}], model("{}"))
    assert (report.turns_passed, report.turns_total) == (1, 2)
    report = await evaluate(bot, [{"turns": [{"input": "a", "given": wrong}, THIRD]}], model("{}"))
    assert "turn 1: the given value of 'slots' does not fit" in report.cases[0].error
    assert (report.turns_passed, report.turns_total) == (0, 1) and "not be reached: 1" in repr(report)
    with pytest.raises(CaseError, match="line 1, turn 2: 'slot' is given"):
        await evaluate(bot, [{"turns": [FIRST, {"input": "a", "given": {"slot": {}}}]}], "no-such-model")


BOOKINGS = """
    from dataclasses import dataclass

    @dataclass
    class Receipt:
        number: int

    @tool
    def reserve(place: str) -> KIND:
        raise SystemExit("It ran")

    async def bot():
        booked = []
        while True:
            yield listen()
            if (place := (yield hole("place"))) != "none":
                booked.append((place, await reserve(place)))
            yield say(str(booked))
"""
BOOKING = {"input": "a", "holes": {"place": "Anchor"}, "calls": [{"name": "reserve"}]}
AFTER = {"input": "b", "given": {"place": "none"}}


@pytest.mark.parametrize(("kind", "result"), [("str", ""), ("None", None), ("dict", {}), ("bool", True)])
@pytest.mark.parametrize("place", ["Anchor", "Bell", "none"])
async def test_the_next_turn_starts_after_an_effect_that_has_no_result(script, kind, result, place):
    bot = script(BOOKINGS.replace("KIND", kind))
    case = {"turns": [BOOKING, AFTER | {"reply": str([("Anchor", result)])}]}
    with pytest.warns(RuntimeWarning, match="no 'results' for reserve"):
        (judged,) = (await evaluate(bot, [case], ScriptedModel({"place": place}))).cases
    assert [turn.passed for turn in judged.turns] == [place == "Anchor", True]


async def test_a_turn_is_forgotten_and_told_of_if_no_plain_result_fits_its_effect(script):
    bot, case = script(BOOKINGS.replace("KIND", "Receipt")), {"turns": [BOOKING, AFTER | {"reply": "[]"}]}
    with pytest.warns(RuntimeWarning, match="turn 1: reserve did not run.*forgets that turn"):
        assert (await evaluate(bot, [case], ScriptedModel({"place": "Anchor"}))).turns_passed == 2


async def test_an_opening_that_a_refused_effect_ends_is_judged_once(script):
    bot = script(BOOKINGS.replace("KIND", "str").replace("booked = []", "booked = [await reserve('x')]"))
    (judged,) = (await evaluate(bot, [{"turns": [BOOKING, AFTER]}], ScriptedModel({}))).cases
    assert [(turn.passed, turn.was_reached) for turn in judged.turns] == [(False, True), (False, False)]


async def test_one_of_may_stand_in_a_test_of_the_reply(bot):
    cases = [{"input": "a", "reply": {"contains": {"one_of": ["When", word]}}} for word in ("Go", "Stop")]
    assert [case.passed for case in (await evaluate(bot, cases, model("{}"))).cases] == [True, False]


async def test_a_turn_s_results_are_its_own_also_when_it_runs_again(script):
    bot = script("""
        @tool(read_only=True)
        def look() -> int:
            return 0

        async def bot():
            seen = []
            while True:
                yield listen()
                seen.append(await look())
                yield hole("word")
                yield say(str(seen))
    """)
    one, two, three = ({"name": "look", "result": number} for number in (1, 2, 3))
    turns = [
        {"input": "a", "holes": {"word": "x"}},
        {"input": "b"},
        {"input": "c"},
        {"input": "d", "results": [three]},
    ]
    report = await evaluate(bot, [{"turns": turns, "results": [one, two]}], ScriptedModel({"word": "y"}))
    assert report.cases[0].reply == "[1, 2, 2, 3]"


async def test_a_dialogue_is_read_once(bot):
    turns = [{**FIRST, "input": f"Message {number}. " * 5} for number in range(10)]
    right, wrong = [await evaluate(bot, [{"turns": turns}], model(text)) for text in (ANCHOR, BELL)]
    assert (right.turns_passed, wrong.turns_passed) == (10, 0)
    assert all(one.usage.evaluated_tokens < 1.3 * one.usage.prompt_tokens for one in (right, wrong))


async def rehearsed(bot, case, scripted="no-such-model"):
    evaluation = Evaluation(bot, [case], ModelPool(scripted))

    async def take(hole):
        return hole.turn, hole.step.name, hole.text, hole.is_expected

    return await evaluation.rehearse(evaluation.cases[0], take)


async def test_a_rehearsal_sets_every_value_and_needs_no_model(bot):
    assert await rehearsed(bot, {"turns": [FIRST, SECOND, {"input": "a", "holes": {"slots": {}}}]}) == [
        (0, "slots", ANCHOR, True),
        (0, "answer", "When?", False),
        (1, "slots", '{"time": "12:00"}', True),
        (2, "slots", "{}", True),
    ]
    with pytest.raises(CaseError, match="line 1, turn 2: the expected value of 'slots' does not fit"):
        await rehearsed(bot, {"turns": [FIRST, {"input": "a", "holes": {"slots": [1]}}]})


async def test_a_rehearsal_gives_the_very_request_of_a_run(bot):
    edit(bot, "yield end_message()", 'yield end_message()\n        yield distribution("kind", ["a", "b"])')
    turns = [FIRST | {"holes": FIRST["holes"] | {"kind": "b"}}, THIRD | {"holes": {"slots": {}, "kind": "a"}}]
    scripted = ScriptedModel({"slots": [ANCHOR, "{}"], "kind": ["b", "a"]})
    evaluation = Evaluation(bot, [{"turns": turns}], ModelPool(scripted))

    async def take(hole):
        if hole.step.name == "slots":
            return (await hole.request(scripted, None)).fingerprint("")
        return (await hole.prompt(scripted, None)).messages if hole.is_expected else None

    taken = list(filter(None, await evaluation.rehearse(evaluation.cases[0], take)))
    assert not scripted.prompts and (await evaluation.run()).passed == 1
    assert taken[::2] == [request.fingerprint("") for request in scripted.requests]
    assert taken[1::2] == [prompt.messages for prompt in scripted.prompts[1::2]]


async def test_a_rehearsal_writes_expected_calls_and_a_reply_that_is_the_answer(script):
    bot = script("""
        @tool
        def mail(to: str) -> str: ...

        async def bot():
            if (yield listen()) == "politely":
                yield say("Dear user,")
            while chosen := (yield hole("call", call(mail, optional=True))):
                yield result(await chosen.run())
            yield answer()
    """)
    calls = [{"name": "mail", "arguments": {"to": name}, "result": "Sent"} for name in ("Ann", "Bob")]
    texts = [json.dumps({"function": "mail", "arguments": call["arguments"]}) for call in calls]
    found = await rehearsed(bot, {"input": "a", "calls": calls, "reply": "Done"})
    assert [text for _, _, text, _ in found] == [*texts, "null", "Done"]
    scripted = ScriptedModel({"call": texts[0]})
    open_call = {
        "input": "politely",
        "calls": [{"name": "mail", "result": "Sent"}],
        "reply": "Dear user,\nDone",
    }
    assert await rehearsed(bot, open_call, scripted) == [(0, "call", "null", True)]


async def test_a_rehearsal_puts_a_value_where_it_would_be_judged(script):
    bot = script("""
        async def bot():
            yield listen()
            for _ in range(3):
                yield assistant(" ", hole("n", int))
            yield vote(hole("voted", int))
            yield hole("pair", dict[str, int])
    """)
    scripted = ScriptedModel({"n": "1", "pair": '{"a": 1, "b": 2}'})
    found = await rehearsed(bot, {"input": "a", "holes": {"n": "1,250", "voted": 4, "pair.b": 3}}, scripted)
    assert [one[1:] for one in found] == [
        ("n", "1250", True),
        ("voted", "4", True),
        ("pair", '{"a": 1, "b": 3}', False),
    ]
    assert scripted.prompts[-1].opening == " 1 "  # so the model wrote the first two, in the run that counts


async def test_a_pin_keeps_the_whole_correction_and_a_later_one_extends_it(bot):
    path = bot.with_name("bot.cases.jsonl")
    other = b'{ "input":  "Hello" }\r\n'
    path.write_bytes(other)
    async with Chat(bot, model(BELL, "{}", answer="When?")) as chat:
        await chat.send("The Anchor")
        await chat.set_hole(chat.turns[-1].record_id(0), ANCHOR)
        await chat.send("Hm")
        assert pin(bot, await case_from(chat, chat.turns[-1].id, ["slots"])).change == "added"
        path.write_bytes(path.read_bytes() + other)
        await chat.send("Well")
        case = await case_from(chat, chat.turns[-1].id, reply=True)
        assert [pin(bot, case).change for _ in range(2)] == ["extended", "unchanged"]
    first, pinned, last = path.read_bytes().splitlines(keepends=True)
    assert first == last == other and json.loads(pinned)["turns"] == [
        {
            "input": "The Anchor",
            "holes": {"slots": {"place": "Anchor", "time": None}},
            "given": {"answer": "When?"},
        },
        {"input": "Hm", "holes": {"slots": {"place": None, "time": None}}, "given": {"answer": "When?"}},
        {"input": "Well", "reply": "When?"},
    ]


async def test_another_chat_that_starts_alike_is_another_case(script):
    bot = script("""
        async def bot():
            while True:
                yield listen()
                yield say(str(await now()))
    """)
    for messages in ("a", "ab"):
        async with Chat(bot, ScriptedModel({})) as chat:
            for message in messages:
                await chat.send(message)
            assert pin(bot, await case_from(chat, chat.turns[-1].id, reply=True)).change == "added"
    assert (await evaluate(bot, model=ScriptedModel({}))).passed == 2


async def test_a_case_opens_at_its_failed_turn_and_a_pin_there_keeps_the_others(bot):
    path = bot.with_name("bot.cases.jsonl")
    turns = [FIRST, SECOND, THIRD, THIRD]
    path.write_text(json.dumps({"id": "noon", "turns": turns}, indent=1))
    scripted = model(ANCHOR, NOON, BELL)
    evaluation = Evaluation(bot, None, ModelPool(scripted))
    (case,) = evaluation.cases
    async with Chat(bot, scripted, resume=await evaluation.save_conversation(case)) as chat:
        hold(chat, case)
        assert [turn.message for turn in chat.turns] == [None, "The Anchor", "Noon", "Thanks"]
        assert await chat.set_hole(chat.turns[-1].record_id(0), ANCHOR) == "Bye"
        pin(bot, replace(await case_from(chat, chat.turns[-1].id), name=case.id))
    (after,) = read_cases(path)
    assert [turn.holes for turn in after.turns] == [
        FIRST["holes"],
        SECOND["holes"],
        {"slots": {"place": "Anchor", "time": None}},
        THIRD["holes"],
    ]
    assert [turn.given for turn in after.turns[2:]] == [THIRD["given"]] * 2
