"""What tuichat's own code costs for each token, on a stub engine with a large vocabulary.

On a GPU a pass takes a few milliseconds, so this is what limits it. The file uses only names that the first
release had, so it can time that too: `PYTHONPATH=OLD_TREE python -P benchmarks/speed/host.py`.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import cycle, islice, product
from statistics import median
from string import ascii_lowercase

import numpy as np

from tuichat import Chat, answer, listen
from tuichat.engines.base import Feed, Logits
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

VOCABULARY = 248_320  # Qwen3.5's
TOKENS = 256  # of each reply
GPU_PASS = 0.005


class Stub(ToyEngine):
    """Its logits are spread as a real model's are in prose: a few likely words, and a long tail."""

    batch, sequences = 512, 16

    def __init__(self) -> None:
        words = (f" {''.join(letters)}".encode() for letters in product(ascii_lowercase, repeat=4))
        super().__init__(None, islice(words, VOCABULARY - 260))
        random = np.random.default_rng(0)
        rows = random.normal(0, 2.5, (61, self.vocabulary.size)).astype(np.float32)
        for row in rows:
            row[random.integers(256, VOCABULARY - 260, 40)] = 22 - 2.5 * np.log1p(np.arange(40))
        self._rows = cycle(rows)
        self.pass_seconds = self.spent = 0.0

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        start = time.perf_counter()
        logits = [np.array([*islice(self._rows, feed.rows)], np.float32, ndmin=2) for feed in feeds]
        for feed in feeds:
            self.cache.texts.setdefault(feed.slot, bytearray())
        if (left := start + self.pass_seconds - time.perf_counter()) > 0:
            time.sleep(left)
        self.spent += time.perf_counter() - start
        return logits


async def bot():
    yield listen()
    yield answer(max_tokens=TOKENS)


async def _timed(model: LocalModel, chats: int, **options: object) -> tuple[float, float]:
    """The seconds of each pass: in all, and in the stub."""

    async def reply(number: int) -> None:
        async with Chat(bot, model, **options) as chat:
            await chat.send(f"{number}. Tell me a story.")

    stub = model.engine
    stub.spent, stub.forward_passes, start = 0, 0, time.perf_counter()
    await asyncio.gather(*map(reply, range(chats)))
    return (time.perf_counter() - start) / stub.forward_passes, stub.spent / stub.forward_passes


async def main(runs: int = 3) -> None:
    model = LocalModel(Stub(), "stub", speculates=False)
    await _timed(model, 1)
    print(f"\nA stub engine with {model.engine.vocabulary.size:,} tokens, median of {runs} runs")
    print(f"  {'':24}{'host ms a token':>16}{'16 at 5 ms, of the stub alone':>32}")
    for temperature, inspect in product((0, 0.7), (False, True)):
        options = {"temperature": temperature, "inspect": inspect}
        model.engine.pass_seconds = 0
        alone = [await _timed(model, 1, **options) for _ in range(runs)]
        model.engine.pass_seconds = GPU_PASS
        batched = [await _timed(model, 16, **options) for _ in range(runs)]
        host = median(whole - stub for whole, stub in alone)
        share = median(GPU_PASS / (GPU_PASS + whole - stub) for whole, stub in batched)
        name = ("sampled" if temperature else "greedy") + ", inspected" * inspect
        print(f"  {name:24}{host * 1000:16.3f}{share:32.2f}", flush=True)
    await model.close()


if __name__ == "__main__":
    asyncio.run(main())
