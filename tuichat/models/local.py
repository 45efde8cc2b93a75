"""A model that runs in this process."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from tuichat.decoding.decoder import Decoder
from tuichat.decoding.scheduler import Scheduler
from tuichat.decoding.sequence import Reads, Routine, Sequence
from tuichat.decoding.thread import EngineThread
from tuichat.engines.base import Engine
from tuichat.language.events import Progress
from tuichat.language.generation import Fill, FillEvent, ModelInfo, Prompt
from tuichat.language.request import Request
from tuichat.models.base import Model


class LocalModel(Model):
    """Owns `engine` from here on, even if its chat template turns out to be broken."""

    fetch_sight: Callable[[Callable[[Progress], None]], Awaitable[bool]] | None = None  # if not yet on disk

    def __init__(
        self,
        engine: Engine,
        name: str,
        *,
        converted: bool = False,
        notes: Collection[str] = (),
        speculates: bool = True,
    ) -> None:
        self.engine = engine
        self.concurrency = engine.sequences
        try:
            self._decoder = Decoder(engine, speculates=speculates)
        except Exception:
            engine.close()
            raise
        self.info = ModelInfo(
            name,
            engine.name,
            engine.device,
            engine.context,
            converted,
            tuple(notes),
            thinks=self._decoder.prompter.thinks,
            gpu_unused=engine.gpu_unused,
            sees=engine.vision is not None,
        )
        self._scheduler = Scheduler(engine, self._decoder.ends)
        self._thread = EngineThread()
        # Also runs at exit: a native library must not be unloaded in the middle of a forward pass.
        self._stop_thread: weakref.finalize[..., LocalModel] = weakref.finalize(self, self._thread.stop)
        self._is_closed = False

    def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        return self._thread.run(self._scheduler, partial(self._fill, request))

    async def score(self, prompt: Prompt, name: str, options: Collection[str]) -> Fill:
        fill: Fill = await self._result(partial(self._score, prompt, name, options))
        return fill

    async def count(self, prompt: Prompt) -> int:
        size: int = await self._result(partial(self._count, prompt))
        return size

    async def prepare_sight(self, on_progress: Callable[[Progress], None]) -> None:
        if self.fetch_sight:
            sees = await self.fetch_sight(on_progress)
            self.info, self.fetch_sight = replace(self.info, sees=sees), None

    async def read_ahead(self, prompt: Prompt) -> None:
        await self._result(partial(self._decoder.read_ahead, prompt), is_idle=True)

    def forget(self, chat: str) -> None:
        self._scheduler.cache.ended.append(chat)

    def memory(self) -> tuple[int, int] | None:
        return None if self._is_closed else self.engine.memory()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._thread.stop(wait=False)
            await asyncio.to_thread(self.free)

    def free_when_unused(self) -> None:
        """Has the engine closed too when the model is collected, or at exit."""
        self._stop_thread.detach()
        self._stop_thread = weakref.finalize(self, _free, self._thread, self.engine)

    def free(self) -> None:
        """`close`, for a caller that may block."""
        self._stop_thread.detach()
        _free(self._thread, self.engine)

    async def _result(self, routine: Routine, is_idle: bool = False) -> Any:
        """None if it was idle work, and gave way."""
        async with aclosing(self._thread.run(self._scheduler, routine, is_idle)) as events:
            return next(iter([event async for event in events]), None)

    def _fill(self, request: Request, sequence: Sequence) -> Reads[Fill]:
        return self._decoder.fill(request, sequence)

    def _score(self, prompt: Prompt, name: str, options: Collection[str], sequence: Sequence) -> Reads[Fill]:
        return self._decoder.score(prompt, options, sequence)

    def _count(self, prompt: Prompt, sequence: Sequence) -> Reads[int]:
        yield from ()  # it needs no pass, but the tokenizer belongs to the engine's thread
        return self._decoder.count(prompt)


def _free(thread: EngineThread, engine: Engine) -> None:
    thread.stop()
    engine.close()
