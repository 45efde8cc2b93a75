"""The app's side of training. A stand-in plays the command, which has tests of its own."""

import json
import os
import sys

import pytest

from tests.support.screen import running
from tuichat.kernel import training
from tuichat.testing import ScriptedModel

BOT = """
    from pathlib import Path

    async def bot(tone: str = "dry"):
        while True:
            yield listen()
            yield say("trained" if Path(__file__).with_name("adapter").exists() else "plain")
"""
STAND_IN = """
import json, os, signal, sys, time
from pathlib import Path

folder = Path(sys.argv[1]).parent
signal.signal(signal.SIGINT, signal.SIG_IGN)
(folder / "started").write_text(json.dumps([os.getpid(), sys.argv[1:]]))
print("Step 1 of 2, \\x1b[2Jloss 0.5", file=sys.stderr, flush=True)
while not (ending := next(folder.glob("end-*"), None)):
    time.sleep(0.01)
if ending.name == "end-badly":
    sys.exit("Too few cases.")
(folder / "adapter").touch()
print(json.dumps({"kept": True, "summary": "It is better.", "fixed": ["a"], "broken": ["b"]}))
"""


@pytest.fixture
def shop(script, monkeypatch, tmp_path):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(training, "COMMAND", (sys.executable, "-c", STAND_IN))
    monkeypatch.setattr(training, "STOP_SECONDS", 0.05)
    path = script(BOT, "shop.py")
    cases = [{"id": "a", "input": "1", "reply": "trained"}, {"id": "b", "input": "2", "reply": "plain"}]
    path.with_name("shop.cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    return path


async def start(user, shop):
    await user.press(*"/train", "enter")
    await user.until("loss 0.5")
    return json.loads(shop.with_name("started").read_text())


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


async def test_the_chat_goes_on_and_the_cases_then_show_what_was_fixed_and_broken(shop):
    async with running(shop, ScriptedModel({})) as user:
        await user.press(*"/sampling", "enter")
        await user.do(*"-a=b", "tab", *"off", "enter")
        _, arguments = await start(user, shop)
        assert arguments == [str(shop), "--json", "--think=off", "--set=tone=-a=b"]
        await user.say("hi")
        assert "Bot plain" in user.words and "loss 0.5" in user.words and "\x1b" not in user.screen
        shop.with_name("end-well").touch()
        await user.until("1/2, 1 broken, 1 fixed")
        assert "It is better." in user.words and "loss" not in user.words


async def test_a_failure_is_told_and_a_run_that_ignores_its_stop_is_killed(shop):
    async with running(shop, ScriptedModel({})) as user:
        pid, _ = await start(user, shop)
        await user.press(*"/train", "enter", "down", "enter")
        await user.until("Training was stopped.")
        await user.until(lambda: is_gone(pid))
        await start(user, shop)
        shop.with_name("end-badly").touch()
        await user.until("Training failed. Too few cases.")
