"""Times the first token after a picture, against llama-mtmd-cli: python -m benchmarks.vision FOLDER

The folder holds a GGUF and its projector. Both contenders stay loaded, and each run has a new picture. The
first run, in which tuichat loads the projector, is shown apart. CPU seconds are for a busy machine.
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pexpect
import psutil

from tests.support.vision import drawn
from tuichat import Chat, answer, listen, user
from tuichat.engines.hardware import thread_count
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model
from tuichat.models.store.backends import Backend
from tuichat.models.store.sight import Sight

FIRST, SECOND = "What number is this?", "What colour is it?"
ROWS = ("llama-mtmd-cli", "tuichat", "tuichat, second question")


async def bot():
    while True:
        yield user((yield listen(add=False)))
        yield answer(max_tokens=1, temperature=0, think=False, on_limit="cut")


@contextmanager
def timed(results: list[tuple[float, float]], process: psutil.Process):
    wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    yield
    results.append((time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu))


def ask(tool: pexpect.spawn, line: str) -> None:
    tool.sendline(line)
    tool.expect_exact("\n> ")


async def race(folder: Path, runs: int, scratch: Path) -> dict[str, list[tuple[float, float]]]:
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in ROWS}
    gguf = Backend("gguf", folder).on_disk()
    options = ["-m", gguf, "--mmproj", Sight(gguf).locate(), "-n", 1, "--temp", 0, "-t", thread_count()]
    model = await open_model(str(folder), ModelOptions(device="cpu"), lambda progress: None)
    options += ["-c", model.info.context, "-ngl", 0, "--no-mmproj-offload"]
    with pexpect.spawn("llama-mtmd-cli", list(map(str, options)), timeout=900) as tool:
        tool.delaybeforesend = None
        tool.expect_exact("\n> ")
        for run in range(1 + runs):
            (picture := scratch / f"{run}.png").write_bytes(drawn(40 + run, "red", (640, 480)))
            ask(tool, "/clear")
            with timed(results[ROWS[0]], psutil.Process(tool.pid)):
                ask(tool, f"/image {picture}")
                ask(tool, FIRST)
            async with Chat(bot, model) as chat:
                with timed(results[ROWS[1]], psutil.Process()):
                    await chat.send(FIRST, files=[picture])
                with timed(results[ROWS[2]], psutil.Process()):
                    await chat.send(SECOND)
    await model.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = asyncio.run(race(options.folder.absolute(), options.runs, Path(scratch)))
    print(f"{'':26}{'first run':>10}{'seconds':>10}{'CPU':>10}")
    seconds = []
    for name, (first, *rest) in results.items():
        wall, cpu = map(median, zip(*rest, strict=True))
        seconds.append(wall)
        print(f"{name:26}{first[0]:10.2f}{wall:10.2f}{cpu:10.2f}")
    tool, ours, second = seconds
    print(
        f"First token: {ours / tool:.2f}x the tool's time. Second question: {second / ours:.2f}x the first."
    )


if __name__ == "__main__":
    main()
