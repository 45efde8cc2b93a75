"""A model that runs in this process."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from tuichat.decoding.decoder import Decoder, Emit
from tuichat.decoding.worker import Cancel, Worker
from tuichat.engines.base import Engine
from tuichat.language.generation import Fill, FillEvent, ModelInfo, Prompt
from tuichat.language.request import Request
from tuichat.models.base import Model
from tuichat.threads import Cancelled


class LocalModel(Model):
    """Owns `engine` from here on, even if its chat template turns out to be broken."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        *,
        converted: bool = False,
        notes: Sequence[str] = (),
        drafts: bool = True,
    ) -> None:
        self.engine = engine
        self.info = ModelInfo(name, engine.name, engine.device, engine.context, converted, tuple(notes))
        try:
            self._decoder = Decoder(engine, drafts=drafts)
        except Exception:
            engine.close()
            raise
        self._worker = Worker()
        # Also runs at exit: a native library must not be unloaded in the middle of a forward pass.
        self._stop_worker = weakref.finalize(self, self._worker.stop)
        self._is_closed = False

    def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        return self._worker.stream(lambda emit, cancelled: emit(self._fill(request, emit, cancelled)))

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        return await self._worker.run(lambda cancelled: self._score(prompt, name, options, cancelled))

    async def count(self, prompt: Prompt) -> int:
        return await self._worker.run(lambda _: self._decoder.count(prompt), "quick")

    async def read_ahead(self, prompt: Prompt) -> None:
        with suppress(Cancelled):
            await self._worker.run(lambda cancelled: self._decoder.read_ahead(prompt, cancelled), "idle")

    def memory(self) -> tuple[int, int] | None:
        return None if self._is_closed else self.engine.memory()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._worker.stop(wait=False)
            await asyncio.to_thread(self.free)

    def free(self) -> None:
        """`close`, for a caller that may block."""
        self._stop_worker()
        self.engine.close()

    def _fill(self, request: Request, emit: Emit, cancelled: Cancel) -> Fill:
        return self._decoder.fill(request, emit, cancelled)

    def _score(self, prompt: Prompt, name: str, options: Sequence[str], cancelled: Cancel) -> Fill:
        return self._decoder.score(prompt, options, cancelled)
