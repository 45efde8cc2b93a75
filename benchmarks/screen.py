"""Measures the app in a real pseudo-terminal, with its real kernel: python -m benchmarks.screen

The model is a scripted one that writes 50 tokens a second, so the figures are the screen's own.
Needs Linux, for /proc.
"""

import asyncio
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pexpect

import tuichat
from benchmarks.terminal import TUICHAT, drain, running
from tuichat import paths
from tuichat.testing import ScriptedModel

STARTS = 9
KEYS = 400
SIZES = (0, 1000, 2000, 4000)  # messages
SENTENCE = "The quick **brown** fox jumps over the lazy dog, and then it naps for a while. "

BOT = f'''"""Repeats a message, or streams at length."""
from tuichat import answer, listen, say
from tuichat.testing import ScriptedModel

PROSE = ({SENTENCE!r} * 5 + "\\n\\n") * 40
CODE = "```python\\n" + "total = add(total, 1)  # once more\\n" * 600 + "```"

async def bot():
    yield say("benchmark-ready")
    while True:
        message = yield listen(add=False)
        if message in ("prose", "code"):
            text = "Streaming\\n\\n" + (PROSE if message == "prose" else CODE)
            yield answer(model=ScriptedModel({{"answer": text}}, delay=0.02), max_tokens=20000)
        else:
            yield say(message, add=False)
'''

MINIMAL_APP = """
import sys
from textual.app import App
from textual.widgets import TextArea

class Minimal(App):
    def compose(self):
        yield TextArea.code_editor(open(sys.argv[1]).read(), language="python")

Minimal().run()
"""


def app(bot: Path, *options: str) -> tuple[str, ...]:
    # The bot brings its own model, so the conversation's is one that is not there.
    absent = str(bot.with_name("absent.gguf"))
    return (TUICHAT, str(bot), "-m", absent, *options)


def first_frame(*command: str) -> float:
    start = time.perf_counter()
    with running(*command) as child:
        child.expect_exact("Repeats")
        return time.perf_counter() - start


async def converse(bot: Path, messages: int) -> str:
    """Saves a conversation of that many messages, and returns its id."""
    async with tuichat.Chat(bot, ScriptedModel({}), history=True) as chat:
        for number in range(messages // 2):
            await chat.send(f"{number}: {SENTENCE * 4}")
        await chat.send("benchmark-ready")
        return chat.id


@contextmanager
def resumed(bot: Path, conversation: str) -> Iterator[pexpect.spawn]:
    with running(*app(bot, "--resume", conversation)) as child:
        child.expect_exact("benchmark-ready", timeout=120)
        drain(child, 2)
        yield child
    # Or the next run would begin with this draft.
    shutil.rmtree(paths.data_folder() / "unsaved", ignore_errors=True)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def echo_times(child: pexpect.spawn) -> list[float]:
    """Milliseconds from each key to its appearance. Every key is a character not yet on the screen."""
    chance, times = random.Random(0), []
    for number in range(KEYS):
        key = chr(0x4E00 + number).encode()
        start = time.perf_counter()
        child.send(key)
        child.expect_exact(key)
        times.append(1000 * (time.perf_counter() - start))
        drain(child, chance.uniform(0.02, 0.1))
    return times


def report_start(bot: Path) -> None:
    pairs = [
        (first_frame(*app(bot)), first_frame(sys.executable, "-c", MINIMAL_APP, str(bot)))
        for _ in range(STARTS + 1)
    ][1:]
    ours, minimal = map(statistics.median, zip(*pairs, strict=True))
    print(f"First frame: {ours:.2f} s, {ours / minimal:.2f}x a minimal Textual editor ({minimal:.2f} s)")


def report_streaming(bot: Path, kind: str) -> None:
    with resumed(bot, asyncio.run(converse(bot, 1000))) as child:
        child.send(f"{kind}\r")
        child.expect_exact("Streaming", timeout=120)
        drain(child, 5)
        before = cpu_seconds(child.pid)
        written = drain(child, 10)
        share = (cpu_seconds(child.pid) - before) / 10
        times = echo_times(child)
        if not drain(child, 1):
            raise SystemExit("The stream ended before the typing did.")
    p99 = statistics.quantiles(times, n=100)[98]
    print(f"Streaming {kind} after 1,000 messages: {share:.1%} of a core, {written / 1e4:.0f} kB/s")
    print(f"  key to echo: median {statistics.median(times):.0f} ms, p99 {p99:.0f} ms")


def report_memory(bot: Path) -> None:
    empty = 0.0
    for size in SIZES:
        with resumed(bot, asyncio.run(converse(bot, size))) as child:
            used = megabytes(child.pid)
        empty = empty or used
        each = f", {1000 * (used - empty) / size:.1f} kB a message" if size else ""
        print(f"Memory with {size:,} messages: {used:.0f} MB{each}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUICHAT_HOME"] = folder
        # Both apps start from compiled modules, as installed ones do.
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(folder, "compiled")))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        bot = Path(folder, "bench.py")
        bot.write_text(BOT)
        report_start(bot)
        for kind in ("prose", "code"):
            report_streaming(bot, kind)
        report_memory(bot)


if __name__ == "__main__":
    main()
