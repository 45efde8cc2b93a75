"""Every way in which a tool call can end is recorded, and replays."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from tests.support.scripts import edit
from tuichat import Chat, ScriptError, ToolError, TuichatError, hole, listen, say, tool
from tuichat.runtime import calls
from tuichat.runtime.tool_json import recorded_arguments
from tuichat.testing import ScriptedModel

NEVER = -1


@pytest.fixture
def runs():
    return []


@pytest.fixture(params=[True, False], ids=["read-only", "effect"])
def work(request, runs):
    @tool(read_only=request.param, confirm=False)
    async def work(name: str, passes: int = 0) -> str:
        """Takes that many passes of the event loop, so that a busy machine changes no order."""
        runs.append(name)
        if passes == NEVER:
            await asyncio.Event().wait()
        for _ in range(passes):
            await asyncio.sleep(0)
        if name.startswith("bad"):
            raise ToolError(name)
        return name

    return work


async def gather_with_a_failure(work):
    return await asyncio.gather(work("slow", 50), work("bad"))


async def gather_whose_other_call_never_ends(work):
    return await asyncio.gather(work("slow", NEVER), work("bad"))


async def gather_whose_second_call_fails_first(work):
    return await asyncio.gather(work("bad late", 50), work("bad early"))


async def wait_for(work):
    return await asyncio.wait_for(work("slow", NEVER), 0.02)


async def timeout_block(work):
    async with asyncio.timeout(None) as deadline:
        await work("first")
        deadline.reschedule(asyncio.get_running_loop().time() + 0.02)
        await work("slow", NEVER)


async def task_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work("slow", NEVER))
        group.create_task(work("bad"))


async def race(work):
    tasks = [asyncio.create_task(work(*arguments)) for arguments in (("slow", NEVER), ("quick",), ("too",))]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return [task.result() for task in done]


async def as_completed(work):
    return [await one for one in asyncio.as_completed([work("slow", 50), work("quick")])]


async def result_after_a_timeout(work):
    seen, timed_out = [], asyncio.Event()

    async def impatient():
        with suppress(TimeoutError):
            await asyncio.wait_for(work("slow", NEVER), 0.02)
        seen.append("timeout")
        timed_out.set()

    async def patient():
        seen.append(await tool(timed_out.wait, read_only=True)())

    await asyncio.gather(impatient(), patient())
    return seen


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (gather_with_a_failure, "ToolError('bad')"),
        (gather_whose_other_call_never_ends, "ToolError('bad')"),
        (gather_whose_second_call_fails_first, "ToolError('bad early')"),
        (wait_for, "TimeoutError()"),
        (timeout_block, "TimeoutError()"),
        (task_group, "[ToolError('bad')]"),
        (race, "['quick']"),
        (result_after_a_timeout, "['timeout', True]"),
        (as_completed, "['quick', 'slow']"),
    ],
)
async def test_concurrent_calls_end_the_same_way_after_a_reload_a_redo_and_a_resume(
    work, runs, act, expected
):
    async def bot():
        seen = None
        while True:
            if (yield listen()) == "act":
                try:
                    seen = await act(work)
                except Exception as error:
                    seen = list(error.exceptions) if isinstance(error, ExceptionGroup) else error
            yield say(repr(seen))

    async with Chat(bot, ScriptedModel({}), history=True) as chat:
        live = await chat.send("act")
        ran = list(runs)
        assert live == expected
        assert await chat.reload() is None
        assert await chat.send("tell") == await chat.redo() == live
    async with Chat(bot, ScriptedModel({}), resume=chat.id) as resumed:
        assert await resumed.send("tell") == live
    assert runs == ran


async def test_a_call_that_is_awaited_in_a_later_turn_replays(work, runs):
    async def bot():
        early = asyncio.create_task(work("early", 50))
        yield hole("wait")
        while True:
            yield listen()
            yield say(await early)

    model = ScriptedModel({"wait": "a"})
    async with Chat(bot, model, history=True) as chat:
        assert await chat.send("a") == "early"
    async with Chat(bot, model, resume=chat.id) as resumed:
        assert await resumed.send("b") == "early"
    assert runs == ["early"]


async def test_a_task_calls_no_tool_in_a_later_turn(work, runs):
    async def bot():
        go = asyncio.Event()

        async def later():
            await go.wait()
            await work("stray")

        task = asyncio.create_task(later())
        yield listen()
        go.set()
        await task

    async with Chat(bot, ScriptedModel({})) as chat:
        with pytest.raises(ToolError, match="only during the turn"):
            await chat.send("a")
    assert runs == []


async def test_a_script_that_no_longer_cancels_a_call_carries_over(script, monkeypatch):
    monkeypatch.setattr(calls, "GRACE_SECONDS", 0.05)
    path = script("""
        import asyncio, contextlib

        @tool(read_only=True)
        async def slow() -> None:
            await asyncio.sleep(20)

        async def bot():
            while True:
                yield listen()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(slow(), 0.01)
    """)
    async with Chat(path, ScriptedModel({}), on_event=print) as chat:
        await chat.send("a")
        edit(path, "0.01", "None")
        assert "it gave no result" in await chat.reload()


async def test_a_divergence_inside_a_task_group_carries_over(script):
    path = script("""
        import asyncio

        async def bot():
            while True:
                yield listen()
                async with asyncio.TaskGroup() as group:
                    group.create_task(asyncio.sleep(0))
    """)
    async with Chat(path, ScriptedModel({}), on_event=print) as chat:
        await chat.send("a")
        edit(path, "asyncio.sleep(0)", "now()")
        assert "now has no record" in await chat.reload()


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit])
async def test_a_cancellation_that_nobody_asked_for_is_an_error_and_no_stop(error):
    @tool(read_only=True)
    async def broken() -> None:
        raise error

    async def bot():
        while (yield listen()) == "tool":
            await broken()
        raise error

    async with Chat(bot, ScriptedModel({})) as chat:
        with pytest.raises(ToolError, match=f"broken failed: {error.__name__}"):
            await chat.send("tool")
        with pytest.raises(ScriptError, match=rf"line \d+: {error.__name__}"):
            await chat.send("script")
        assert [turn.status for turn in chat.turns[1:]] == ["failed", "failed"]


async def test_a_script_that_swallows_a_stop_runs_no_more_tools(work, runs):
    async def bot():
        yield listen()
        try:
            await work("slow", NEVER)
        except asyncio.CancelledError:
            await work("after")
        yield say("done")

    async with Chat(bot, ScriptedModel({})) as chat:
        turn = asyncio.create_task(chat.send("a"))
        while not runs:
            await asyncio.sleep(0)
        turn.cancel()
        await asyncio.wait([turn])
        assert turn.cancelled() and chat.turns[-1].status == "stopped"
    assert runs == ["slow"]


async def test_an_approver_that_raises_fails_the_turn_whatever_the_script_catches(runs):
    send = tool(lambda: runs.append(1), name="send")

    async def bot():
        yield listen()
        try:
            await send()
        except Exception:
            yield say("caught")

    async with Chat(bot, ScriptedModel({}), approve=lambda question: 1 / 0) as chat:
        with pytest.raises(ScriptError, match="ZeroDivisionError"):
            await chat.send("a")
    assert runs == []


async def test_a_misspelt_stub_lets_no_effect_run_and_is_named(runs, events):
    async def bot():
        look = tool(lambda: "seen", name="look", read_only=True)
        send_mail = tool(lambda: runs.append(1), name="send_mail", confirm=False)
        yield listen()
        yield say(await look())
        try:
            await send_mail()
        except ToolError:
            yield say("hidden")

    async with Chat(bot, ScriptedModel({}), tools={"sendmail": print}, on_event=events.append) as chat:
        with pytest.raises(TuichatError, match=r"stub for 'sendmail'.*Did you mean 'send_mail'"):
            await chat.send("a")
    assert runs == [] and "'sendmail'" in events.warnings[0]


async def test_a_set_as_an_argument_replays_in_a_new_process(script, monkeypatch):
    path = script("""
        @tool(read_only=True)
        def size(words: set[str]) -> int:
            return len(words)

        async def bot():
            total = 0
            while True:
                total += await size(set((yield listen())))
                yield say(str(total))
    """)
    program = f"""if True:
        import asyncio, sys, tuichat
        from tuichat.testing import ScriptedModel
        async def main():
            async with tuichat.Chat({str(path)!r}, ScriptedModel({{}}), resume=sys.argv[1]) as chat:
                print(await chat.send("z"))
        asyncio.run(main())
    """
    async with Chat(path, ScriptedModel({}), history=True) as chat:
        await chat.send("abcdefghijklmnop")
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    assert subprocess.check_output([sys.executable, "-c", program, chat.id], text=True) == "17\n"


def test_sets_are_sorted_at_any_depth_and_an_iterator_is_left_unread():
    class Query(BaseModel):
        tags: set[int] = Field(alias="Tags")

    @dataclass
    class Box:
        inside: list[dict[str, frozenset[int]]]

    letters = iter("ab")
    values = (Query(Tags={8, 1}), Box([{"a": frozenset({8, 1})}]), [8, 1], letters)
    recorded = recorded_arguments(tool(lambda a, b, c, d: None, name="f").signature.bind(*values))
    assert list(recorded.values())[:3] == [{"Tags": [1, 8]}, {"inside": [{"a": [1, 8]}]}, [8, 1]]
    assert list(letters) == ["a", "b"]


async def test_a_check_that_raises_and_is_tried_again_replays():
    async def bot():
        tries = 0
        while True:
            yield listen()
            while True:
                tries += 1
                try:
                    yield hole("n", check=int)
                    break
                except ValueError:
                    pass
            yield say(str(tries))

    async with Chat(bot, ScriptedModel({"n": ["one", "two", "3"]})) as chat:
        assert await chat.send("a") == "3"
        assert await chat.reload() is None
        assert await chat.send("b") == "4"


async def test_a_timeout_around_a_hole_is_an_error_at_its_line():
    async def bot():
        async with asyncio.timeout(0):
            yield hole("word")

    with pytest.raises(ScriptError, match=r"line \d+: a timeout or a task group cancelled a step"):
        async with Chat(bot, ScriptedModel({"word": "a"})):
            pass
