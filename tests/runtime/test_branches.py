"""`parallel`, `vote`, `best` and fresh asides: their values, their prompts and their errors."""

import asyncio
from dataclasses import dataclass, replace

import pytest

from tuichat import (
    Chat,
    ConstraintError,
    ScriptError,
    Vote,
    answer,
    aside,
    assistant,
    best,
    distribution,
    done,
    hole,
    listen,
    parallel,
    say,
    system,
    tool,
    user,
    vote,
)
from tuichat.language.events import ForkEnded, Notice
from tuichat.language.generation import Fill
from tuichat.runtime import fork
from tuichat.testing import ScriptedModel


async def run(step, model, **options):
    """What the step gives in a turn of its own, and the chat after an answer has followed it."""
    given = []

    async def bot():
        yield system("Be brief.")
        yield listen()
        given.append((yield step()))
        yield answer()

    if isinstance(model, dict):
        model = ScriptedModel({"answer": "ok", **model})
    async with Chat(bot, model, **options) as chat:
        await chat.send("Q")
    return given[0], chat


def texts(prompt):
    return [*(message.text for message in prompt.messages), prompt.opening]


async def solve():
    yield assistant("Working: ", hole("working"))
    yield done((yield assistant(" So ", hole("number", int))))


async def test_parallel_gives_values_in_order_and_leaves_no_text():
    model = ScriptedModel(
        {"working": ["a much longer working", "b"], "number": ["1", "2"], "mood": "sad", "answer": "ok"}
    )
    values, chat = await run(
        lambda: parallel(solve(), solve(), distribution("mood", ["sad", "glad"]), parallel()), model
    )
    assert values == [1, 2, pytest.approx({"sad": 1, "glad": 0}), []]
    assert texts(model.prompts[0]) == texts(model.prompts[1]) == ["Be brief.", "Q", "Working: "]
    assert texts(model.prompts[-1]) == ["Be brief.", "Q", ""]
    assert chat.last.holes.keys() == {"working", "number", "mood", "answer"}


@pytest.mark.parametrize("step", [vote, best, lambda branch, n: parallel(*(branch() for _ in range(n)))])
async def test_all_branches_are_in_flight_together(step):
    barrier = asyncio.Barrier(4)

    class Meeting(ScriptedModel):
        async def fill(self, request):
            if request.places:
                await barrier.wait()
            async for event in super().fill(request):
                yield event

    async with asyncio.timeout(20):
        await run(lambda: step(solve, 4), Meeting({"working": "w", "number": "1", "answer": "ok"}))


async def test_the_winner_of_a_vote_keeps_its_text_and_its_holes():
    workings = ["a long way round", "b", "c c c", "d", "e"]
    model = ScriptedModel({"working": workings, "number": ["7", "8", "9", "8", "7 "], "answer": "ok"})
    votes, chat = await run(lambda: vote(solve, n=4), model)
    assert votes == Vote(8, 0.5, [7, 8, 9, 8])
    assert model.prompts[-1].opening == "Working: b So 8"
    assert chat.last.holes == {"working": "b", "number": 8, "answer": "ok"}


@dataclass
class Order:
    items: list[str]


@pytest.mark.parametrize(
    ("shape", "written", "expected"),
    [
        (int, ["1", "2", "2", "1"], Vote(1, 0.5, [1, 2, 2, 1])),
        (int, ["1", "1", "1", "2", "2"], Vote(1, 1, [1, 1, 1])),
        (int, ["1", "2", "1", "1", "2"], Vote(1, 0.75, [1, 2, 1, 1])),
        (int, ["1", "1", "2", "2", "2"], Vote(2, 0.6, [1, 1, 2, 2, 2])),
        (int | None, ["3", "None", "None"], Vote(None, 2 / 3, [3, None, None])),
        (list[int], ["[1]", "[2]", "[ 2 ]"], Vote([2], 2 / 3, [[1], [2], [2]])),
        (Order, ['{"items": []}', '{"items":[]}', "-"], Vote(Order([]), 1, [Order([])] * 2)),
    ],
)
async def test_a_vote_counts_equal_values_in_order_until_the_lead_is_safe(shape, written, expected):
    votes, _ = await run(lambda: vote(hole("x", shape), n=len(written)), {"x": written})
    assert votes == expected


async def test_a_safe_lead_stops_the_other_samples(events):
    closed, numbers = [], iter(range(5))

    async def sample():
        number = next(numbers)
        try:
            value = yield hole("x")
            if number > 2:
                await asyncio.Event().wait()
            yield done(value)
        finally:
            closed.append(number)

    votes, _ = await run(lambda: vote(sample), {"x": "same"}, on_event=events.append)
    assert votes.values == ["same"] * 3 and sorted(closed) == [0, 1, 2, 3, 4]
    assert [result.value for result in events.of(ForkEnded)[0].results] == [*["'same'"] * 3, None, None]


@pytest.mark.parametrize(("seed", "values"), [(None, [1, 1]), (5, [0, 1, 1])])
async def test_a_straggler_is_waited_for_only_under_a_seed(seed, values, monkeypatch):
    monkeypatch.setattr(fork, "PATIENCE_SECONDS", 0.001)
    numbers, others = iter([0, 1, 1]), asyncio.Barrier(3)

    async def sample():
        number = next(numbers)
        yield hole("x")
        await others.wait()
        if not number:
            await asyncio.sleep(0.1 if seed else 60)
        yield done(number)

    votes, _ = await run(lambda: vote(sample, n=3), {"x": "x"}, seed=seed)
    assert votes.values == values


async def test_each_vote_takes_its_own_scripted_texts_though_it_stops_early():
    async def twice():
        yield done([(yield vote(solve, n=3)).value, (yield vote(solve, n=3)).values])

    script = {"working": ["a", "b", "long " * 200, "d"], "number": ["1", "1", "2", "3", "4", "4"]}
    assert (await run(twice, script))[0] == [1, [3, 4, 4]]


async def test_branches_nest():
    def step():
        return parallel(vote(hole("x", int), n=3), vote(lambda: best(hole("y", int), 2, key=abs), n=2))

    (first, second), _ = await run(step, {"x": ["1", "2", "2"], "y": ["1", "-5", "6", "2"]})
    assert (first.value, second.values) == (2, [-5, 6])


async def test_a_failed_branch_cancels_its_siblings_in_parallel():
    closed = []

    async def waits():
        try:
            await asyncio.Event().wait()
            yield
        finally:
            closed.append(True)

    async def catches():
        try:
            yield parallel(waits(), hole("x", check=str.isdigit))
        except ConstraintError:
            yield done(list(closed))

    assert (await run(catches, {"x": "no"}))[0] == [True]


async def test_a_failed_sample_is_a_lost_vote_and_all_failing_is_the_first_error():
    async def sample():
        yield done(int((yield hole("x"))))

    written = {"x": ["one", "2", "three", "4", "4"]}
    assert (await run(lambda: vote(sample), written))[0] == Vote(4, 0.4, [2, 4, 4])
    assert (await run(lambda: best(sample, key=lambda value: 1 / (value - 2)), written))[0] == 4
    for step in (vote, best):
        with pytest.raises(ScriptError, match=r"line \d+: ValueError.*'one'"):
            await run(lambda: step(sample), {"x": ["one", "two"]})  # noqa: B023


class Scoring(ScriptedModel):
    """Reports the given logprob and token count for each text."""

    def __init__(self, scores):
        super().__init__({"x": list(scores), "answer": "ok"})
        self.scores = scores

    async def fill(self, request):
        async for event in super().fill(request):
            if isinstance(event, Fill) and request.scored:
                logprob, sampled = self.scores[event.text]
                event = replace(event, logprob=logprob, sampled=sampled)
            yield event


async def test_best_takes_the_likeliest_for_each_token():
    model = Scoring({"short": (-2.0, 1), "longer but surer": (-3.0, 3), "as sure": (-2.0, 2)})
    value, _ = await run(lambda: best(hole("x"), n=3), model)
    assert value == model.prompts[-1].opening == "longer but surer"


async def test_without_logprobs_best_takes_the_sample_that_agrees_most(events):
    model = Scoring(
        dict.fromkeys(["It rains", "Paris is big", "Paris is the capital", "the capital"], (None, 0))
    )
    value, _ = await run(lambda: best(hole("x")), model, on_event=events.append)
    assert value == "Paris is the capital"
    assert any("no logprobs" in notice.text for notice in events.of(Notice))


async def test_a_key_may_be_a_tool():
    @tool(read_only=True)
    async def vowels(text: str) -> int:
        return sum(map(text.count, "aeiou"))

    value, chat = await run(lambda: best(hole("x"), 3, key=vowels), {"x": ["sky", "audio", "queue"]})
    assert value == "audio" and len(chat.last.calls) == 3


async def test_greedy_samples_after_the_first_are_warmed_and_repeatable():
    async def sample():
        yield hole("first", temperature=0)
        yield hole("default")
        yield done((yield hole("last", temperature=0)))

    model = ScriptedModel({"first": "a", "default": "b", "last": ["c", "d"], "answer": "ok"})
    await run(lambda: vote(sample, n=2), model, temperature=0)
    asked = {(one.sample, one.name): (one.sampling.temperature, one.sampling.seed) for one in model.requests}
    assert {key: value for key, value in asked.items() if value != (0, None)} == {
        (1, "first"): (0.7, 0),
        (1, "default"): (0.7, 0),
    }
    assert len(asked) == 7


async def test_a_fresh_aside_has_a_prompt_of_its_own_also_across_turns():
    async def classify():
        yield system("Classify.")
        yield user("A text")
        yield hole("kind")
        yield listen()
        yield done((yield hole("kind")))

    async def bot():
        yield system("Be brief.")
        yield listen()
        yield say((yield aside(classify(), fresh=True)))
        yield answer()

    model = ScriptedModel({"kind": ["a", "b"], "answer": "ok"})
    async with Chat(bot, model) as chat:
        await chat.send("Q")
        assert await chat.reload() is None
        assert await chat.send("R") == "b\nok"
    assert list(map(texts, model.prompts)) == [
        ["Classify.", "A text", ""],
        ["Classify.", "A text", "a", "R", ""],
        ["Be brief.", "Q", "b"],
    ]


FORBIDDEN = """
    @tool(confirm=False)
    async def pay() -> None: ...

    @tool(read_only=True)
    async def sneak() -> None:
        await pay()

    async def sample():
        try:
            if (yield hole("x")) == "b":
                {}
        except Exception:
            pass

    async def bot():
        yield listen()
        yield vote(sample, n=3)
"""


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("yield say('x')", r"say\(\)"),
        ("yield listen()", r"listen\(\)"),
        ("yield assistant('So ', answer())", r"answer\(\)"),
        ("await pay()", "call pay, which has effects"),
        ("await sneak()", "call pay, which has effects"),
    ],
)
async def test_a_branch_cannot_reach_the_user_or_the_world(script, line, problem):
    paid = []
    model = ScriptedModel({"x": ["a", "b", "a"]})
    async with Chat(script(FORBIDDEN.format(line)), model, tools={"pay": lambda: paid.append(1)}) as chat:
        with pytest.raises(ScriptError, match=f"bot.py, line 12: a branch cannot {problem}") as caught:
            await chat.send("Q")
        assert caught.value.line == 12 and not paid and chat.turns[-1].reply == ""


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (lambda: vote(solve()), r"as in vote\(solve\)"),
        (lambda: best(parallel(aside(solve()))), "a new generator for each sample"),
        (lambda: parallel(solve), r"call it, as in solve\(\)"),
        (lambda: parallel([solve()]), "unpack them"),
        (lambda: parallel(*[solve()] * 2), "one generator twice"),
        (lambda: vote(lambda one=solve(): one), "one generator twice"),  # noqa: B008
        (lambda: parallel(user("x")), "a step that holds a hole"),
        (lambda: vote(answer()), r"a branch cannot answer\(\)"),
        (lambda: vote(lambda: asyncio.sleep(0)), "it has no yield"),
        (lambda: vote(solve, n=0), "n must be a whole number from 1"),
        (lambda: best(solve, key="len"), "key must be a function"),
    ],
)
async def test_a_wrong_branch_is_explained(step, problem):
    with pytest.raises(ScriptError, match=problem):
        await run(step, {})


@pytest.mark.parametrize(("width", "problem"), [(1, "nested more than 32 deep"), (3, "at most 50 branches")])
async def test_endless_branching_is_refused(width, problem, monkeypatch):
    monkeypatch.setattr(fork, "MAX_BRANCHES", 50)

    async def deeper():
        yield vote(deeper, n=width)

    with pytest.raises(ScriptError, match=problem):
        await run(deeper, {})


async def test_stop_ends_every_branch():
    started, before = asyncio.Barrier(5), asyncio.all_tasks()

    async def waits():
        await started.wait()
        await asyncio.Event().wait()
        yield

    async def bot():
        while (yield listen()) == "wait":
            yield parallel(vote(waits, n=3), waits())
        yield say("here")

    async with Chat(bot, ScriptedModel({})) as chat:
        sending = asyncio.create_task(chat.send("wait"))
        await started.wait()
        sending.cancel()
        await asyncio.wait([sending])
        assert sending.cancelled() and asyncio.all_tasks() == before
        assert await chat.send("go") == "here"


async def test_turns_that_branches_drop_stay_dropped(events):
    async def bot():
        while True:
            yield listen()
            yield parallel(hole("x", max_tokens=5), aside(solve(), fresh=True))

    model = ScriptedModel({"x": "x", "working": "w", "number": "1"}, context=400)
    async with Chat(bot, model, on_event=events.append) as chat:
        for number in range(8):
            await chat.send(f"{number}" * 50)
    dropped = [turn.dropped for turn in chat.turns]
    assert dropped == sorted(dropped) and len(events.warnings) == len(set(dropped)) - 1 > 0


async def test_a_value_that_cannot_be_printed_is_still_returned():
    async def huge():
        yield done(10**5000)

    assert (await run(lambda: parallel(huge()), {}))[0][0].bit_length() == 16610


async def test_samples_read_their_prompt_once_and_a_fresh_aside_keeps_its_own():
    async def classify():
        yield system("-" * 500)
        yield hole("x")

    async def bot():
        yield system("=" * 500)
        while True:
            yield listen()
            yield aside(classify(), fresh=True)
            yield best(hole("x"), n=8)

    async with Chat(bot, ScriptedModel({"x": "x"})) as chat:
        await chat.send("One")
        await chat.send("Two")
    first, second = (turn.usage.evaluated_tokens for turn in chat.turns[1:])
    assert 1000 < first < 1300 and second < 200
