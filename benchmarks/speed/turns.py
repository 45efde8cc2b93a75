"""What a turn costs late in a conversation, and what reading ahead saves."""

import asyncio
import time
from itertools import cycle, islice
from statistics import median

from benchmarks.speed.ours import Bench
from benchmarks.speed.work import SHORT_MESSAGES, TYPED
from tuichat import Chat, paths
from tuichat.engines.base import Engine
from tuichat.kernel import messages
from tuichat.kernel.client import KernelClient
from tuichat.language.events import Event, ModelReady, Shown, TurnEnded
from tuichat.language.generation import ModelOptions
from tuichat.ui.widgets.composer import READ_AHEAD_SECONDS

TURNS = 50
CHARACTERS_A_SECOND = 7  # 84 words a minute
BEFORE_ENTER = 0.2


def _held(engine: Engine) -> int:
    """The tokens of the newest slot, which is the chat's."""
    return len(engine.slots[-1].tokens) if engine.slots else 0


async def late_turn(bench: Bench) -> None:
    """New tokens are those by which the model's cache has grown. Any others were read again, or drafted."""
    models = bench.models()
    engine, events, rows = (await models.get()).engine, [], []
    async with Chat("reflect", models, temperature=0, max_tokens=24, on_event=events.append) as chat:
        for number, message in enumerate(islice(cycle(SHORT_MESSAGES), TURNS), 1):
            before = _held(engine)
            await chat.send(f"{number}. {message}")
            end = next(event for event in reversed(events) if isinstance(event, TurnEnded))
            rows.append((end.prompt_tokens, _held(engine) - before, end.evaluated_tokens))
    await models.close()
    size, new, evaluated = rows[-1]
    extra = [evaluated - new for _, new, evaluated in rows[1:]]
    print(f"\nTurn {TURNS} of reflect\n  prompt {size:,} tokens, {new} new, {evaluated} evaluated")
    print(
        f"  evaluated beyond the new ones, in turns 2 to {TURNS}: median {median(extra)}, most {max(extra)}"
    )


async def first_token(bench: Bench) -> None:
    events: asyncio.Queue[Event] = asyncio.Queue()
    bot = str(paths.SHIPPED_BOTS / "chat.py")
    launch = messages.Launch(
        bot, None, str(bench.gguf), ModelOptions(device="cpu"), defaults={"temperature": 0, "max_tokens": 4}
    )
    client = KernelClient(launch, events.put_nowait)

    async def until(kind: type[Event]) -> None:
        while not isinstance(await events.get(), kind):
            pass

    async def wait(message: str, typed: bool) -> float:
        client.send(messages.Open(bot))
        await until(messages.Opened)
        await asyncio.sleep(1)
        for tick in range(int(len(message) / CHARACTERS_A_SECOND / READ_AHEAD_SECONDS) + 1 if typed else 0):
            await asyncio.sleep(READ_AHEAD_SECONDS)
            client.send(messages.ReadAhead(message[: int(tick * READ_AHEAD_SECONDS * CHARACTERS_A_SECOND)]))
        await asyncio.sleep(BEFORE_ENTER)
        start = time.perf_counter()
        client.send(messages.Send(message))
        await until(Shown)
        seconds = time.perf_counter() - start
        await until(messages.Idle)
        return seconds

    await client.start()
    try:
        await until(ModelReady)
        cold, ahead = [median([await wait(text, typed) for text in TYPED]) for typed in (False, True)]
    finally:
        await client.close()
    print(f"\nFirst token after Enter\n  {ahead:.3f} s typed, {cold:.3f} s sent at once: {ahead / cold:.2f}x")
