"""However the app or its kernel ends, nothing hangs, no process is left and what was shown is kept."""

import asyncio
import os
import signal
import sys

import pytest

from tests.support.kernel import kernel
from tests.support.processes import POOL_BOT, is_running
from tests.support.scripts import write_bot
from tests.support.servers import until
from tuichat.kernel import messages as m
from tuichat.language.events import Rebuilt, ToolStarted, TurnEnded

APP = """
import asyncio, sys
from tests.support.kernel import kernel
from tuichat.kernel.messages import Send
from tuichat.language.events import TurnEnded

async def main():
    async with kernel(sys.argv[1]) as screen:
        worker = (await screen.do(Send("work"))).of(TurnEnded)[0].reply
        print(screen.client.pid, worker, flush=True)
        await screen.do(Send("sum"))

asyncio.run(main())
"""


@pytest.fixture
def bot(tmp_path):
    return write_bot(tmp_path / "bot.py", POOL_BOT)


async def ask(screen, message):
    return (await screen.do(m.Send(message))).of(TurnEnded)[-1].reply


async def test_a_tools_pool_ends_with_its_kernel_and_the_reply_so_far_is_kept(bot):
    async with asyncio.timeout(60), kernel(bot) as screen:
        first = int(await ask(screen, "work"))
        await screen.do(m.Send("slow"), until=ToolStarted)
        screen.client.send(m.Redo(None, "an edit that waits"))
        os.kill(screen.client.pid, signal.SIGKILL)
        assert [one.unsent for one in (await screen.until(m.Opened)).of(m.Refused)] == ["an edit that waits"]
        rebuilt = (await screen.until(m.Idle)).of(Rebuilt)[-1]
        assert (rebuilt.events[-1].status, rebuilt.events[-1].reply) == ("stopped", "Well.\nWait.")
        assert await ask(screen, "terminate") == "terminated"
        second = int(await ask(screen, "work"))
        assert len(screen.events.of(m.KernelDied)) == 1
    await until(lambda: not is_running(first) and not is_running(second))


async def test_a_kernel_deep_in_c_code_ends_when_the_app_is_killed(bot, request):
    app = await asyncio.create_subprocess_exec(
        sys.executable, "-c", APP, bot, stdout=asyncio.subprocess.PIPE, cwd=request.config.rootpath
    )
    try:
        pids = [int(pid) for pid in (await app.stdout.readline()).split()]
        await until(bot.with_name("summing").exists)
    finally:
        app.kill()
        await app.wait()
    try:
        await until(lambda: not any(map(is_running, pids)))
    finally:
        for pid in filter(is_running, pids):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("ending", ["the app quits", "the kernel is killed"])
async def test_training_never_outlives_the_kernel(tmp_path, ending):
    source = """
        from tuichat.kernel import training

        training.COMMAND = ("sh", "-c", "trap '' INT; echo $$ >&2; exec sleep 600")

        async def bot():
            yield listen()
    """
    async with kernel(write_bot(tmp_path / "bot.py", source)) as screen:
        await screen.do(m.Train(), until=m.TrainingProgress)
        pid = int((await screen.until(m.TrainingProgress))[-1].progress)
        assert is_running(pid)
        if ending == "the kernel is killed":
            os.kill(screen.client.pid, signal.SIGKILL)
            await until(lambda: not is_running(pid))
    await until(lambda: not is_running(pid))
