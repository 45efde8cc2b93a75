import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pexpect
import pytest

from tests.support.scripts import write_bot
from tuichat.journal.history import History

BOT = """
    import asyncio
    from pathlib import Path

    @tool(confirm=False)
    async def record(text: str) -> None:
        await asyncio.sleep(0.002)
        with Path(__file__).with_name("effects").open("a") as file:
            file.write(text + "\\n")
        await asyncio.sleep(0.01)

    async def bot():
        count = 0
        while True:
            text = yield listen()
            count += 1
            try:
                await record(text)
            except Denied:
                pass
            yield say(str(count))
"""


@pytest.mark.slow
def test_a_hundred_kills_lose_no_finished_turn_and_repeat_no_effect(tmp_path):
    bot, log = write_bot(tmp_path / "bot.py", BOT), tmp_path / "log"
    log.touch()
    chance = random.Random(0)
    command = [str(Path(__file__).with_name("autopilot.py")), str(log), str(bot), "-c", "-m", "missing.gguf"]
    app, kernels = None, set()

    def logged(kind):
        rows = (line.split() for line in log.read_text().splitlines())
        return [row[1] for row in rows if len(row) == 2 and row[0] == kind]

    def drain(seconds):
        with suppress(pexpect.TIMEOUT):
            app.read_nonblocking(1 << 16, seconds)

    try:
        for _ in range(100):
            app = app or pexpect.spawn(sys.executable, command, dimensions=(24, 80))
            while not (fresh := set(logged("started")) - kernels):
                drain(0.005)
            kernels |= fresh
            time.sleep(chance.uniform(0, 0.08))
            if chance.random() < 0.25:
                os.kill(app.pid, signal.SIGKILL)
                app.wait()
                app = None
            else:
                os.kill(int(fresh.pop()), signal.SIGKILL)
            finished = set(logged("done"))
            with History() as history:
                [listing] = history.search()
                turns = history.read(listing.id).turns.values()
            assert finished <= {turn.id for turn in turns if turn.status == "done"}
    finally:
        if app:
            app.close(force=True)

    replies = [turn.reply for turn in turns if turn.status == "done" and turn.message]
    assert replies == [str(number + 1) for number in range(len(replies))]
    effects = (tmp_path / "effects").read_text().splitlines()
    assert len(effects) == len(set(effects)) > 20
    assert logged("asked") and not logged("failed")


def test_forked_kernels_killed_at_random_keep_all_that_was_shown(tmp_path):
    command = [sys.executable, Path(__file__).with_name("kills.py"), tmp_path, "20"]
    assert "kills: 20\n" in subprocess.check_output(command, text=True)
