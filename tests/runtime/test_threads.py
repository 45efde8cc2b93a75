"""A thread that a bot starts is no way around approval."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tuichat import Chat, TuichatError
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
