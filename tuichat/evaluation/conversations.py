"""Runs many short conversations at once, and gives what each did, in order."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

from tuichat.evaluation.kept import HOUSEKEEPING, results_in
from tuichat.evaluation.values import plain
from tuichat.journal.records import HoleRecord, ToolRecord, Turn
from tuichat.language.errors import TuichatError
from tuichat.language.generation import Usage
from tuichat.runtime.chat import Chat
from tuichat.runtime.turn import Outcome

T = TypeVar("T")
R = TypeVar("R")

WINDOW = 1024  # finished results that may wait for a slower one before them


@dataclass(frozen=True)
class Output:
    """What a conversation's last turn gave. `usage` and `seconds` are of all its turns."""

    reply: str | None = None  # None after an error
    holes: dict[str, Any] = field(default_factory=dict)  # the values that the script got
    calls: Sequence[ToolRecord] = ()
    cut: bool = False
    error: str | None = None
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    turns: Sequence[Turn] = field(default=(), repr=False)
    last: Turn | None = field(default=None, repr=False)  # None if it failed before its last message

    @property
    def overridden(self) -> tuple[str, ...]:
        """The last turn's holes whose value the mask chose against the model."""
        return self.last.overridden if self.last else ()

    @property
    def models(self) -> tuple[tuple[str, str], ...]:
        """Each hole's name, with a model that filled it."""
        holes = (one for turn in self.turns for one in turn.records if isinstance(one, HoleRecord))
        return tuple(dict.fromkeys((hole.name, hole.model) for hole in holes if hole.model))

    def as_json(self) -> dict[str, Any]:
        return {
            "reply": self.reply,
            "holes": {name: plain(value) for name, value in self.holes.items()},
            "calls": listed(self.calls),
            "results": results_in(self.turns),
            "cut": self.cut,
            "overridden": list(self.overridden),
            "error": self.error,
            "tokens": {"prompt": self.usage.prompt_tokens, "generated": self.usage.generated_tokens},
            "seconds": round(self.seconds, 3),
        }


def listed(calls: Sequence[ToolRecord], ignored: Collection[str] = HOUSEKEEPING) -> list[dict[str, Any]]:
    """Each call, and after it the effects inside it that were withheld."""
    made = (pair for one in calls for pair in ((one.name, one.arguments), *one.withheld_inside))
    return [{"name": name, "arguments": arguments} for name, arguments in made if name not in ignored]


async def converse(chat: Chat, messages: Sequence[str]) -> Output:
    """Opens the chat, sends the messages and closes it. An error is part of the output."""
    started, error = time.perf_counter(), None
    try:
        async with chat:
            for message in messages:
                chat.last = Outcome()  # a message that is refused starts no turn
                await chat.send(message)
    except TuichatError as failure:
        error = str(failure)
    chat.drop_cache()
    return output_of(chat, error, started, len(chat.turns) == len(messages) + 1)


def output_of(chat: Chat, error: str | None, started: float, has_turn: bool) -> Output:
    """`has_turn` says whether the last message got as far as a turn."""
    turns, outcome = chat.turns, chat.last
    usage = reduce(Usage.then, (turn.usage for turn in chat.all_turns), Usage())
    last = turns[-1] if has_turn else None
    reply = last.reply if last and error is None else None
    seconds = time.perf_counter() - started
    return Output(reply, outcome.holes, outcome.calls, outcome.cut, error, usage, seconds, turns, last)


async def in_order(
    items: AsyncIterable[T], work: Callable[[T], Awaitable[R]], concurrency: int
) -> AsyncGenerator[R]:
    """Works on `concurrency` items at a time. Closing the generator cancels the work, and waits for it."""
    slots = asyncio.Semaphore(concurrency)
    room = asyncio.Semaphore(concurrency + WINDOW)
    started: asyncio.Queue[asyncio.Task[R] | None] = asyncio.Queue()
    unfinished: set[asyncio.Task[Any]] = set()

    async def run(item: T) -> R:
        try:
            return await work(item)
        finally:
            slots.release()

    async def start_all() -> None:
        try:
            async for item in items:
                await room.acquire()
                await slots.acquire()
                unfinished.add(task := asyncio.create_task(run(item)))
                started.put_nowait(task)
        finally:
            started.put_nowait(None)

    unfinished.add(starting := asyncio.create_task(start_all()))
    try:
        while task := await started.get():
            result = await task
            unfinished.discard(task)
            room.release()
            yield result
        await starting
    finally:
        for one in unfinished:
            one.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
