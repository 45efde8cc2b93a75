"""A thread that a bot starts is no way around approval."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tuichat import Chat, TuichatError
from tuichat.runtime import calls
from tuichat.testing import ScriptedModel

SOURCE = """
import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tuichat import listen, tool

@tool
def send(name: str) -> None:
    Path(__file__).with_name(name).touch()

@tool(read_only=True)
def fan_out() -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: asyncio.run(send(name)), ["sent"]))

async def bot():
    yield listen()
    loop = asyncio.get_running_loop()
    await CALL
"""


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("fan_out()", "cannot ask for approval"),
        ("loop.run_in_executor(None, lambda: asyncio.run(send('sent')))", "cannot ask for approval"),
        ("(await loop.run_in_executor(None, send, 'sent'))", "not approved"),
    ],
)
@pytest.mark.parametrize("is_function", [False, True])
async def test_an_effect_from_a_pool_does_not_run_unasked(tmp_path, call, error, is_function):
    path = tmp_path / "pooled.py"
    path.write_text(SOURCE.replace("CALL", call))
    bot = runpy.run_path(str(path))["bot"] if is_function else path
    async with Chat(bot, model=ScriptedModel({})) as chat:
        with pytest.raises(TuichatError, match=error):
            await chat.send("Hi")
    assert not (tmp_path / "sent").exists()


PROGRAM = """
async def program():
    async with Chat(bot, model=ScriptedModel({})):
        await send("beside")

def main():
    asyncio.run(program())

def later():
    asyncio.run(send("after"))
"""


async def test_a_program_s_own_threads_still_run_tools(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(SOURCE + PROGRAM)
    program = runpy.run_path(str(path), {"Chat": Chat, "ScriptedModel": ScriptedModel})
    for name in ("main", "later"):
        with ThreadPoolExecutor() as pool:
            await asyncio.wrap_future(pool.submit(program[name]))
    assert (tmp_path / "beside").exists() and (tmp_path / "after").exists()


POOLED = """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    @tool(read_only=True)
    async def look(number: int) -> int:
        return number * 2

    @tool(confirm=False)
    async def note(number: int) -> int:
        return number * 2

    def blocking(one):
        with ThreadPoolExecutor() as pool:
            return [future.result() for future in [pool.submit(asyncio.run, one(n)) for n in (1, 2)]]

    async def waiting(one):
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(asyncio.run, one(n)) for n in (1, 2)]
            return await asyncio.gather(*map(asyncio.wrap_future, futures))

    @tool(read_only=True)
    async def in_async_tool(effects: bool) -> list[int]:
        return blocking(note if effects else look)

    @tool(read_only=True)
    def in_sync_tool(effects: bool) -> list[int]:
        return blocking(note if effects else look)

    async def bot():
        while True:
            yield listen()
            yield say(str(CALL))
"""


@pytest.mark.parametrize(
    "call",
    ["waiting(look)", "waiting(note)", "in_async_tool(False)", "in_sync_tool(False)", "in_sync_tool(True)"],
)
async def test_calls_from_a_pool_work_and_replay(script, call):
    async with Chat(script(POOLED.replace("CALL", f"await {call}")), ScriptedModel({}), history=True) as chat:
        assert await chat.send("Hi") == "[2, 4]"
        assert await chat.reload() is None


@pytest.mark.parametrize("call", ["blocking(look)", "blocking(note)", "await in_async_tool(True)"])
async def test_calls_that_need_the_loop_which_waits_for_them_are_refused(script, call, monkeypatch):
    monkeypatch.setattr(calls, "BLOCKED_SECONDS", 0.05)
    async with Chat(script(POOLED.replace("CALL", call)), ScriptedModel({})) as chat:
        with pytest.raises(TuichatError, match="blocked the event loop"):
            await chat.send("Hi")
        await asyncio.sleep(0)
        assert not chat.turns[-1].effects
