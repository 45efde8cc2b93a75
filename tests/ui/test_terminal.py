"""The whole product in a real pseudo-terminal."""

import base64
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.terminal import Terminal

TUICHAT = Path(sys.executable).with_name("tuichat")
BOT = """\
import os
from pathlib import Path
from tuichat import answer, listen, say, tool
from tuichat.testing import ScriptedModel

ESCAPES = "<\\x1b]0;title\\x07\\x1b]52;c;eA==\\x07\\x1b[3J\\x9b3J>"

@tool(read_only=True)
def fetch() -> str:
    return ESCAPES

@tool
def pay() -> str:
    Path(__file__).with_name("paid").touch()
    return "paid"

async def bot():
    Path(__file__).with_name("kernel.pid").write_text(str(os.getpid()))
    yield say("Hello" + "!")
    while True:
        message = yield listen()
        if message == "spin":
            yield say("spinning" + "...")
            while True: pass
        elif message == "escapes":
            print(await fetch())
            yield answer(model=ScriptedModel({"answer": ESCAPES}))
            raise ValueError(ESCAPES)
        elif message == "pay":
            yield say(await pay())
        elif message == "stream":
            yield answer(model=ScriptedModel({"answer": "partial" + " on" * 900}, delay=0.05), max_tokens=999)
        else:
            yield say(f"got {message!r}")
"""


@pytest.fixture
def bot(tmp_path):
    path = tmp_path / "echo.py"
    path.write_text(BOT)
    return path


def command(bot, *options):
    return [TUICHAT, bot, "-m", bot.with_name("absent.gguf"), *options]


@contextmanager
def started(bot, *options, **terminal):
    with Terminal(command(bot, *options), **terminal) as app:
        app.wait_for("no model")
        app.wait_for("Hello!")
        yield app


def wait(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def test_escapes_stay_out_a_copy_goes_out_and_an_idle_app_is_silent(bot):
    with started(bot) as app:
        app.type("escapes\r")
        app.wait_for("ValueError")
        for sequence in (b"\x1b]0;", b"\x1b]52;", b"\x1b[3J", "\x9b".encode(), b"title\x07"):
            assert sequence not in app.output
        app.type("é🦉\r")
        app.wait_for("got 'é")
        app.press("shift+tab")
        app.type("c")
        app.wait_for("✓ Sent the reply")
        assert b"\x1b]52;c;" + base64.b64encode("got 'é🦉'".encode()) + b"\x07" in app.output
        app.press("f3")
        app.settle()
        assert app.read(timeout=2.5) == b""
        app.press("ctrl+q")
        assert app.exit_status() == 0


def test_a_spinning_script_is_stopped_at_80x24_without_colour(bot):
    with started(bot, size=(80, 24), env={"NO_COLOR": "1"}) as app:
        app.type("spin\r")
        app.wait_for("Esc stop")
        app.type("alive")
        app.wait_for("alive")
        app.wait_until(lambda: "waiting" not in app.text)
        app.press("escape")
        app.wait_for("■ stopped")
        app.press("enter")
        app.wait_for("got 'alive'")
        assert "You  spin" in app.text
        codes = {int(code) for sgr in re.findall(rb"\x1b\[([\d;]+)m", app.output) for code in sgr.split(b";")}
        assert not {code for code in codes if code >= 30} - {39, 49}


@pytest.mark.parametrize("ending", ["the link drops", "SIGTERM"])
def test_after_a_hang_up_everything_is_back(bot, ending):
    with started(bot) as app:
        app.type("stream\r")
        app.wait_for("partial on on")
        app.type("my draft")
        app.press("f2")
        app.type("# my edit\r")
        app.wait_for("# my edit")
        kernel = int(bot.with_name("kernel.pid").read_text())
        app.child.kill(signal.SIGCONT)  # which comes with a hang-up
        app.type("# more")
        app.wait_for("# more")
        assert app.output.count(b"\x1b[?1049h") == 1  # the screen was not started a second time
        if ending == "SIGTERM":
            app.child.kill(signal.SIGTERM)
            assert app.exit_status() == 128 + signal.SIGTERM
        else:
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), app.child.child_fd)  # closes the terminal's only other end
            wait(lambda: not app.child.isalive())
            assert app.child.exitstatus == 128 + signal.SIGHUP
        wait(lambda: not alive(kernel))
    assert bot.read_text() == BOT
    with started(bot, "-c") as app:
        for text in ("my draft", "# my edit", "Bot  partial on on", "■ stopped"):
            app.wait_for(text)


def test_an_outside_editor_changes_the_running_bot_and_a_huge_paste_is_folded(bot):
    with started(bot, env={"VISUAL": "", "EDITOR": "sed -i.bak s/got/took/"}) as app:
        app.type("one\r")
        app.wait_for("got 'one'")
        app.press("f12")
        app.wait_for("took 'one'")
        app.wait_for("Was  got 'one'")
        app.paste("word\r" * 200_000)
        app.wait_for("1,000,000 characters")


def test_no_paste_is_a_key_even_under_an_approval_and_on_a_link_that_stalls(bot):
    with started(bot) as app:
        app.type("pay\r")
        app.wait_for("Run pay?")
        app.paste("\x1b[31mred\x1b[m\x0f\rline\x1b[A\x07\x1b\x11\udcff\x0f\r")
        app.wait_for("line[A")
        # The link stalls after an end marker in the text, and the terminal's answer waits behind the rest.
        asked = app.output.count(b"\x1b[6n")
        app.screen.write_process_input = (answers := []).append
        app.type("\x1b[200~one\x1b[201~\x0f")
        app.wait_until(lambda: app.output.count(b"\x1b[6n") > asked)
        app.settle()
        app.screen.write_process_input = app.type
        app.type("\x07two\x1b[201~" + "".join(answers))
        app.wait_for("onetwo")
        assert "Run pay?" in app.text and "waiting" not in app.text and not bot.with_name("paid").exists()
        app.press("ctrl+o", "enter")
        app.wait_for("Bot  paid")
        app.wait_for("got '[31mred[m\\nline[A\ufffd\\nonetwo'")


def test_an_outside_editor_mends_a_bad_file_of_cases(bot):
    bot.with_suffix(".cases.jsonl").write_text('{"inpot": "one"}\n')
    with started(bot, env={"VISUAL": "", "EDITOR": "sed -i.bak s/inpot/input/"}) as app:
        app.wait_for("bad case file")
        app.press("f10")
        app.wait_for("line 1: it has no 'input'")
        app.press("f12")
        app.wait_for("1 of 1 · line 1")


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_two_lines_and_a_paste_under_default_tmux(bot):
    def tmux(*arguments):
        base = ["tmux", "-u", "-f", os.devnull, "-L", f"tuichat-test-{os.getpid()}"]
        return subprocess.run([*base, *arguments], capture_output=True, text=True, check=True).stdout

    def wait_for(text):
        wait(lambda: text in tmux("capture-pane", "-p"))

    tmux("new-session", "-d", "-x", "80", "-y", "24", shlex.join(map(str, command(bot))))
    try:
        wait_for("Hello!")
        tmux("send-keys", "one", "C-j", "two", "Enter")
        wait_for(r"got 'one\ntwo'")
        tmux("set-buffer", "a\nb\nc")
        tmux("paste-buffer", "-p")  # as its default key does
        tmux("send-keys", "d", "Enter")
        wait_for(r"got 'a\nb\ncd'")
    finally:
        tmux("kill-server")


def test_a_gguf_loads_behind_a_live_screen(gguf_path):
    pytest.importorskip("llama_cpp")
    with Terminal([TUICHAT, "-m", gguf_path]) as app:
        app.wait_for("Write a message")
        app.type("typed early")
        app.wait_for("typed early")
        assert "llama.cpp ·" not in app.text
        app.wait_for("llama.cpp · cpu", timeout=120)
        assert not re.search(rb"llama_|ggml|load_tensors|print_info", app.output)
