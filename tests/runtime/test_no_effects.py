"""Under a stand-in no effect runs, whatever the bot starts."""

import asyncio
import runpy
from contextlib import suppress

import pytest

from tuichat import Chat, Denied, TuichatError, evaluate
from tuichat.evaluation.kept import KeptResults
from tuichat.testing import ScriptedModel

SOURCE = """
    import asyncio
    from pathlib import Path
    from tuichat.testing import ScriptedModel

    @tool(confirm=False)
    def send() -> None:
        with Path(__file__).with_name("sent").open("a") as file:
            file.write("x")

    async def inner():
        yield listen()
        await send()

    async def delegate():
        async with Chat(inner, ScriptedModel({}), approve=lambda approval: True) as chat:
            await chat.send("go")

    @tool(read_only=True)
    async def ask() -> None:
        await delegate()

    @tool(read_only=True)
    def ask_on_a_thread() -> None:
        asyncio.run(delegate())

    async def middle():
        yield listen()
        await ask()

    @tool(read_only=True)
    async def ask_twice_removed() -> None:
        async with Chat(middle, ScriptedModel({})) as chat:
            await chat.send("go")

    def hand_back(loop):
        return asyncio.run_coroutine_threadsafe(send(), loop).result()

    async def bot():
        loop = asyncio.get_running_loop()
        while True:
            yield listen()
            await CALL
            yield say("done")
"""
IN_A_TOOL = ["ask()", "ask_on_a_thread()", "ask_twice_removed()"]
ELSEWHERE = [
    "delegate()",
    "asyncio.create_task(delegate())",
    "asyncio.to_thread(asyncio.run, send())",
    "loop.run_in_executor(None, asyncio.run, delegate())",
    "loop.run_in_executor(None, asyncio.run, send())",
    "loop.run_in_executor(None, hand_back, loop)",
]


def sent(path):
    return len(path.with_name("sent").read_text()) if path.with_name("sent").exists() else 0


@pytest.mark.parametrize("call", IN_A_TOOL + ELSEWHERE)
@pytest.mark.parametrize("is_function", [False, True])
async def test_no_effect_runs_in_a_case(script, call, is_function):
    path = script(SOURCE.replace("CALL", call))
    bot = runpy.run_path(str(path))["bot"] if is_function else path
    [case] = (await evaluate(bot, [{"input": "Hi"}], ScriptedModel({}))).cases
    assert "send did not run" in case.error and sent(path) == 0


@pytest.mark.parametrize("call", IN_A_TOOL)
async def test_an_inner_chat_s_effect_is_one_of_the_outer_turn(script, call):
    path = script(SOURCE.replace("CALL", call))
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("Hi")
        await chat.reload(redo=True)
        with pytest.raises(Denied, match="already ran"):
            await chat.redo()
        chat.stand_in = KeptResults([{"name": "send", "result": None}])
        [(_, again)] = await chat.redo_all()
    assert (again.reply, sent(path)) == ("done", 1)


async def test_a_replay_repeats_no_effect_of_a_chat_that_the_script_opens(script):
    path = script(SOURCE.replace("CALL", "delegate()"))
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("Hi")
        with pytest.raises(TuichatError, match="send did not run"):
            await chat.reload()
    assert sent(path) == 1


@pytest.mark.parametrize("work", ["send()", "delegate()", "ask()", "asyncio.to_thread(asyncio.run, send())"])
@pytest.mark.parametrize("is_case", [False, True])
async def test_no_effect_starts_at_the_top_level(script, work, is_case):
    path = script(SOURCE.replace("CALL", "task") + f"\n    task = asyncio.ensure_future({work})")
    if is_case:
        error = (await evaluate(path, [{"input": "Hi"}], ScriptedModel({}))).cases[0].error
    else:
        async with Chat(path, ScriptedModel({})) as chat:
            with suppress(TuichatError):
                await chat.send("Hi")
            error = chat.turns[-1].error
    assert "send did not run" in error and sent(path) == 0


async def test_a_chat_beside_a_case_keeps_its_effects(script):
    path = script(SOURCE.replace("CALL", "ask()"))
    async with Chat(path, ScriptedModel({})) as chat:
        await asyncio.gather(evaluate(path, [{"input": "Hi"}], ScriptedModel({})), chat.send("Hi"))
    assert sent(path) == 1
