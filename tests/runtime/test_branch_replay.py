"""Branches under reload, resume, a hole set by hand and a picked winner."""

import asyncio

import pytest

from tests.support.scripts import edit
from tuichat import Chat, TuichatError, done, listen, say, tool, vote
from tuichat.language.events import ForkEnded, ForkStarted, HoleEnded, HoleStarted, Rebuilt, branch_id
from tuichat.runtime import fork
from tuichat.testing import ScriptedModel

BOT = """
    @tool(read_only=True)
    async def double(number: int) -> int:
        return 2 * number * number // number

    async def bot():
        seen, order = [], []

        async def solve():
            working = yield hole("working")
            order.append(working[0])
            yield done(await double((yield assistant(" is ", hole("number", int)))))

        while True:
            if (yield listen()) == "solve":
                votes = yield vote(solve, n=5)
                seen.append((votes.value, votes.share, votes.values))
                yield user("".join(order))
                yield hole("after")
            yield say(str(seen))
"""
SEEN = "[(2, 0.75, [2, 4, 2, 2])]"


class Stalling(ScriptedModel):
    """The fifth sample never gets its first hole, the first time."""

    stalls = True

    async def fill(self, request):
        if request.sample == 4 and self.stalls:
            self.stalls = False
            await asyncio.Event().wait()
        async for event in super().fill(request):
            yield event


@pytest.fixture
def model():
    workings = ["a", "b b b", "c", "d d", "e"]
    return Stalling({"working": workings, "number": ["1", "2", "1", "1", "5"], "after": "z"})


def hole_ids(events, name):
    return [
        event.hole
        for event in sorted(events.of(HoleStarted), key=lambda one: one.branch or "")
        if event.name == name
    ]


async def test_a_vote_that_stopped_early_replays_without_the_model(script, model, events):
    path = script(BOT)
    async with Chat(path, model, history=True, on_event=events.append) as chat:
        assert await chat.send("solve") == SEEN
        asked = len(model.requests)
        assert await chat.reload() is None
        assert await chat.send("?") == SEEN
    [live], [stopped] = events.of(ForkEnded), [one for one in events.of(HoleEnded) if one.error]
    assert live.results[4].value is None
    edit(path, "n=5", "n=9")
    silent = ScriptedModel({})
    async with Chat(path, silent, resume=chat.id, on_event=events.append) as chat:
        assert await chat.send("?") == SEEN
    assert live in events.of(Rebuilt)[-1].events and stopped in events.of(Rebuilt)[-1].events
    assert len(model.requests) == asked and silent.forward_passes == 0 and events.warnings == []


async def test_a_turn_that_no_script_replays_still_shows_its_branches(script, model, events):
    path = script(BOT)
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send("solve")
        edit(path, '"working"', '"steps"')
        assert "the hole 'steps' has no record" in await chat.reload()
    rebuilt = events.of(Rebuilt)[-1].events
    assert events.of(ForkEnded)[0] in rebuilt
    assert {one.hole: one.branch for one in rebuilt if isinstance(one, HoleStarted)} == {
        one.hole: one.branch for one in events.of(HoleStarted)
    }


@pytest.mark.parametrize(
    ("winner", "seen", "new_holes"),
    [
        (1, "[(4, 0.25, [2, 4, 2, 2])]", ["after"]),
        (4, "[(10, 0.2, [2, 4, 2, 2, 10])]", ["working", "number", "after"]),
    ],
)
async def test_another_sample_can_be_picked_even_one_that_was_stopped(
    script, model, events, winner, seen, new_holes
):
    async with Chat(script(BOT), model, on_event=events.append) as chat:
        await chat.send("solve")
        first, asked = chat.turns[-1].id, len(model.requests)
        assert await chat.pick(branch_id(events.of(ForkStarted)[0].fork, winner)) == seen
        assert [request.name for request in model.requests[asked:]] == new_holes
        assert model.prompts[-1].messages[-2].text.startswith("abcde"[winner])
        assert await chat.reload() is None
        assert await chat.send("?") == seen
        await chat.switch(first)
        assert await chat.send("?") == SEEN
    assert events.of(ForkEnded)[1].picked and events.warnings == []


async def test_a_failed_or_unknown_sample_cannot_be_picked(script, events):
    model = ScriptedModel({"working": "w", "number": ["0", "1"], "after": "z"})
    async with Chat(script(BOT), model, on_event=events.append) as chat:
        assert await chat.send("solve") == "[(2, 0.75, [2, 2, 2])]"
        fork, head = events.of(ForkStarted)[0].fork, chat.turns[-1]
        for index, problem in ((0, "That sample failed"), (5, "no vote")):
            with pytest.raises(TuichatError, match=problem):
                await chat.pick(branch_id(fork, index))
        assert chat.turns[-1] is head


async def test_a_picked_sample_that_then_fails_does_so_on_replay_too(script, events):
    path = script(BOT)
    edit(path, "votes = yield vote(solve, n=5)", "votes = yield guarded(solve)")
    guarded = "async def guarded(solve):\n    try:\n        yield done((yield vote(solve, n=5)))\n"
    edit(
        path,
        "async def bot",
        guarded + "    except ToolError:\n        yield done(Vote(0, 0, []))\nasync def bot",
    )
    model = Stalling({"working": "w", "number": ["1"] * 5 + ["0"], "after": "z"})
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send("solve")
        assert await chat.pick(branch_id(events.of(ForkStarted)[0].fork, 4)) == "[(0, 0, [])]"
        assert await chat.reload() is None
        assert await chat.send("?") == "[(0, 0, [])]"


async def test_setting_a_samples_hole_keeps_the_others_and_counts_again(script, model, events):
    async with Chat(script(BOT), model, on_event=events.append) as chat:
        await chat.send("solve")
        asked = len(model.requests)
        assert await chat.set_hole(hole_ids(events, "after")[0], "y") == SEEN
        assert len(model.requests) == asked
        assert await chat.set_hole(hole_ids(events, "number")[0], "2") == "[(4, 0.4, [4, 4, 2, 2, 10])]"
        assert [request.name for request in model.requests[asked:]] == ["working", "number", "after"]


FAILING = """
    import asyncio

    @tool(read_only=True)
    async def forever() -> None:
        await asyncio.Event().wait()

    async def nothing():
        yield done()

    async def waits():
        yield done(await forever())

    async def bot():
        yield listen()
        try:
            got = yield parallel(waits(), vote(waits, 2), hole("x", check=str.isdigit))
        except ConstraintError:
            got = "failed"
        while True:
            yield say(got)
            yield listen()
"""


async def test_a_caught_failure_of_parallel_replays(script, events):
    path = script(FAILING)
    async with Chat(path, ScriptedModel({"x": "no"}), on_event=events.append) as chat:
        assert await chat.send("go") == "failed"
        assert await chat.reload() is None
        assert await chat.send("?") == "failed"
        edit(path, 'hole("x", check=str.isdigit)', "aside(nothing())")
        assert "no longer fails" in await chat.reload()


async def test_a_straggler_goes_as_far_on_replay_as_it_had_when_the_clock_ended_the_vote(monkeypatch):
    monkeypatch.setattr(fork, "PATIENCE_SECONDS", 500)
    ended = []

    @tool(read_only=True)
    async def step(number: int) -> int:
        while not number and len(ended) < 2:
            await asyncio.sleep(0)
        return number

    async def sample(number, log):
        log.append(await step(number))
        ended.append(number)
        while not number:
            log.append(await step(len(log)))
            if len(log) == 6 and chat.turns[-1].status == "running":
                jump_the_clock()
        yield done("same")

    def jump_the_clock():
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 1_000)

    async def bot():
        numbers, log = iter(range(3)), []
        yield listen()
        yield vote(lambda: sample(next(numbers), log), n=3)
        yield listen()
        yield say(str(log))

    async with Chat(bot, ScriptedModel({})) as chat:
        await chat.send("vote")
        live = await chat.send("tell")
        assert live.count(",") >= 5 and await chat.redo() == live
