"""The command as a process: signals, and standard streams that do not work."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import POOL_BOT, is_running
from tests.support.scripts import write_bot
from tests.support.servers import until
from tuichat.journal.history import History

TUICHAT = [sys.executable, Path(__file__).with_name("scripted_main.py")]
MODEL = ["-m", json.dumps({"answer": "Hello"})]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_saves_all_that_was_shown_and_leaves_no_worker(tmp_path, ending):
    command = [*TUICHAT, "run", write_bot(tmp_path / "bot.py", POOL_BOT), "work", "slow", *MODEL]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Under nohup the child would inherit an ignored SIGHUP.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL), **options
    ) as process:
        await until((tmp_path / "waiting").exists)
        process.send_signal(ending)
        stdout, stderr = process.communicate(timeout=30)
    worker, shown = stdout.split("\n", 1)
    assert (process.returncode, shown, stderr) == (128 + ending, "Well.\nWait.\n", "in a worker\n")
    await until(lambda: not is_running(worker))
    with History() as history:
        *_, turn = history.read(history.search()[0].id).turns.values()
    assert (turn.status, turn.reply) == ("stopped", "Well.\nWait.")


@pytest.mark.parametrize(
    ("arguments", "redirection", "status", "said"),
    [
        (["run", "chat", *MODEL], "<&-", 1, "tuichat: Standard input is closed"),
        (["gen", "Hi", *MODEL], "<&- 2>&-", 0, "Hello"),
        (["bots"], ">&-", 1, "tuichat: Standard output is closed"),
        (["run", "chat", "Hi", *MODEL], ">/dev/full", 1, "tuichat: Standard output: No space left"),
        (["bots"], ">/dev/full", 1, "tuichat: No space left"),
    ],
)
def test_a_closed_or_full_stream_gets_one_line(arguments, redirection, status, said):
    if "/dev/full" in redirection and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *TUICHAT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    [line] = (done.stdout + done.stderr).splitlines()
    assert (done.returncode, line[: len(said)]) == (status, said)
