"""The command as a process: signals, and standard streams that do not work."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import POOL_BOT, is_running
from tests.support.scripts import write_bot
from tests.support.servers import until
from tuichat import Chat
from tuichat.journal.history import History
from tuichat.testing import ScriptedModel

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


SLOW_FIRST = """
    import asyncio
    from pathlib import Path

    @tool
    def mail(text: str) -> None: ...

    async def bot():
        text = str((yield listen()))  # before Python 3.12, `with_name` takes no subclass of str
        await mail(text)
        if text in ("1", "20"):
            Path(__file__).with_name(text).touch()
            await asyncio.Event().wait()
        yield say(text)
        Path(__file__).with_name(text).touch()
"""


async def test_ctrl_c_prints_every_finished_row_and_names_the_others_with_effects(tmp_path):
    command = [*TUICHAT, "run", write_bot(tmp_path / "bot.py", SLOW_FIRST), "--each", "--yes", *MODEL]
    lines = [str(number) for number in range(1, 21)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write("\n".join(lines) + "\n")
        process.stdin.flush()
        await until(lambda: all((tmp_path / line).exists() for line in lines))
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=30)
    replies = [json.loads(row)["reply"] for row in stdout.splitlines()]
    named = re.findall(r"line (\d+) has no row, but began effects: mail", stderr)
    assert process.returncode == 130 and {"1", "20"} <= set(named) and len(replies) >= 16
    assert replies == [line for line in lines if line not in named]


ON_A_FULL_DISK = """
    mount -t tmpfs -o size=2m tmpfs "$0/small" || exit 77
    cp -r "$0/home/." "$0/small"
    cat /dev/zero 2>/dev/null >"$0/small/filler"
    TUICHAT_HOME="$0/small" "$@" && cp "$0/small/history.sqlite3" "$0/home"
"""


@pytest.mark.parametrize("size", [5_000, 150_000])
async def test_deleting_frees_space_on_a_full_disk(tmp_path, home, script, size):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    path, ids = script("async def bot():\n    yield listen(add=False)"), []
    for text in ("kept " * 30_000, "x" * size):
        async with Chat(path, ScriptedModel({}), history=True) as chat:
            await chat.send(text)
        ids.append(chat.id)
    before = (home / "history.sqlite3").stat().st_size
    (tmp_path / "small").mkdir()
    command = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        ON_A_FULL_DISK,
        tmp_path,
        *TUICHAT,
        "history",
        "--delete",
        ids[1],
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode == 77:
        pytest.skip("cannot mount a small disk")
    assert (done.returncode, done.stderr) == (0, "")
    assert (home / "history.sqlite3").stat().st_size < before - size
    with History() as history:
        assert [found.id for found in history.search()] == ids[:1]
        assert [*history.read(ids[0]).turns.values()][-1].message == "kept " * 30_000
