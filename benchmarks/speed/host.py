"""What tuichat's own code costs for each token, on a stub engine with a large vocabulary.

On a GPU a pass takes a few milliseconds, so this is what limits it. CPU time counts all of it; the time
between passes of 5 ms leaves out what overlaps them.

The file uses only names that commit 7f2f2e2 had, so it can time that too:
`PYTHONPATH=OLD_TREE python -P benchmarks/speed/host.py`.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import islice, product
from statistics import median
from string import ascii_lowercase

import numpy as np

from tuichat import Chat, answer, listen
from tuichat.engines.base import Feed, Logits
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

VOCABULARY = 248_320  # Qwen3.5's
TOKENS = 128  # of each reply
GPU_PASS = 0.005


class Stub(ToyEngine):
    """Its logits are spread as a real model's are in prose: a few likely words, and a long tail."""

    batch, sequences = 512, 16

    def __init__(self) -> None:
        words = (f" {''.join(letters)}".encode() for letters in product(ascii_lowercase, repeat=4))
        super().__init__(None, islice(words, VOCABULARY - 260))
        self._random = random = np.random.default_rng(0)
        # A row is a window on these, at a random place, so that the text does not repeat.
        self._logits = random.normal(0, 2.5, 4 * VOCABULARY).astype(np.float32)
        likely = random.integers(len(self._logits), size=4 * 40)
        self._logits[likely] = 22 - 2.5 * np.log1p(random.uniform(0, 40, len(likely)))
        self.pass_seconds = self.cpu_seconds = self.seconds = 0.0

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        start, cpu_start, size = time.perf_counter(), time.thread_time(), self.vocabulary.size
        logits = [np.empty((feed.rows, size), np.float32) for feed in feeds]
        for feed, rows in zip(feeds, logits, strict=True):
            self.cache.texts.setdefault(feed.slot, bytearray())
            for row in rows:
                row[:] = self._logits[self._random.integers(3 * VOCABULARY) :][:size]
        if (left := start + self.pass_seconds - time.perf_counter()) > 0:
            time.sleep(left)
        self.cpu_seconds += time.thread_time() - cpu_start
        self.seconds += time.perf_counter() - start
        return logits


async def bot():
    yield listen()
    yield answer(max_tokens=TOKENS)


async def timed(model: LocalModel, chats: int, seconds: float = 0, **options: object) -> tuple[float, float]:
    """For each pass, the seconds outside the stub: of CPU time on all threads, and by the clock."""

    async def reply(number: int) -> None:
        async with Chat(bot, model, **options) as chat:
            await chat.send(f"{number}. Tell me a story.")

    stub = model.engine
    stub.pass_seconds = seconds
    stub.cpu_seconds = stub.seconds = stub.forward_passes = 0
    cpu_start, start = time.process_time(), time.perf_counter()
    await asyncio.gather(*map(reply, range(chats)))
    cpu, wall = time.process_time() - cpu_start - stub.cpu_seconds, time.perf_counter() - start - stub.seconds
    return cpu / stub.forward_passes, wall / stub.forward_passes


async def main(runs: int = 3) -> None:
    model = LocalModel(Stub(), "stub")
    await timed(model, 1)
    print(f"\nA stub engine with {model.engine.vocabulary.size:,} tokens, median of {runs} runs")
    print(f"  {'':20}{'CPU ms a token':>16}{'ms between passes':>20}{'16 chats, of the stub alone':>30}")
    for temperature, inspect in product((0, 0.7), (False, True)):
        options, figures = {"temperature": temperature, "inspect": inspect}, []
        for chats, seconds in ((1, 0), (1, GPU_PASS), (16, GPU_PASS)):
            laps = [await timed(model, chats, seconds, **options) for _ in range(runs)]
            figures.append([median(column) for column in zip(*laps, strict=True)])
        (cpu, _), (_, gap), (_, batch_gap) = figures
        name = ("sampled" if temperature else "greedy") + ", inspected" * inspect
        share = GPU_PASS / (GPU_PASS + batch_gap)
        print(f"  {name:20}{cpu * 1000:16.3f}{gap * 1000:20.3f}{share:30.2f}", flush=True)
    await model.close()


if __name__ == "__main__":
    asyncio.run(main())
