"""Loads the conversation's model in the background, and keeps it across reloads and conversations."""

import asyncio
import json
import traceback
from collections.abc import Callable
from contextlib import suppress

from tuichat import paths
from tuichat.kernel.messages import Launch, MemoryUsed, ModelFailed, ModelsListed, Refused
from tuichat.language.errors import TuichatError
from tuichat.language.events import Event
from tuichat.models.pool import ModelPool
from tuichat.models.store.listing import list_models
from tuichat.threads import in_thread

MOST_RECENT = 5
_RECENT = "recent-models.json"


def _recent() -> tuple[str, ...]:
    with suppress(OSError, ValueError, TypeError):
        return tuple(map(str, json.loads((paths.data_folder() / _RECENT).read_bytes())))
    return ()


def described(error: BaseException) -> str:
    """Any error but tuichat's own is a bug, so it comes with its place."""
    is_own = isinstance(error, TuichatError)
    return str(error) if is_own else "".join(traceback.format_exception(error, limit=-2)).strip()


class ModelLoader:
    """Owns the kernel's model pool, and the task that loads its main model."""

    def __init__(self, launch: Launch, emit: Callable[[Event], None], on_ready: Callable[[], None]) -> None:
        self.pool = ModelPool(launch.model, launch.model_options, emit)
        self._emit = emit
        self._on_ready = on_ready
        self._loading: asyncio.Task[None] | None = None
        self._listing: asyncio.Task[None] | None = None

    def load(self) -> None:
        """Starts the first load. After a failure, a turn or a switch tries again."""
        self._loading = self._loading or asyncio.create_task(self._load())

    async def switch(self, name: str) -> None:
        if self._loading:
            self._loading.cancel()
        await self.pool.switch(name)
        self._loading = None
        self.load()

    async def _load(self) -> None:
        try:
            await self.pool.get()
        except TuichatError as error:
            self._emit(ModelFailed(str(error)))
        except Exception as error:
            self._emit(ModelFailed(f"The model did not load: {type(error).__name__}: {error}"))
        else:
            self._note_use()
            self.report_memory()
            self._on_ready()

    def _note_use(self) -> None:
        if name := self.pool.lasting_name:
            names = list(dict.fromkeys([name, *_recent()]))[:MOST_RECENT]
            with suppress(OSError):  # the list is only a convenience
                paths.private_file(paths.data_folder() / _RECENT).write_text(json.dumps(names))

    def list_models(self) -> None:
        """Off the event loop, since it reads every model's header."""
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(self._list())

    async def _list(self) -> None:
        try:
            found = await in_thread(lambda job: list_models(self.pool.options), self._emit)
            self._emit(ModelsListed(tuple(found), _recent()))
        except (TuichatError, OSError) as error:
            self._emit(Refused(str(error)))

    def report_memory(self) -> None:
        if self.pool.ready and (memory := self.pool.ready.memory()):
            self._emit(MemoryUsed(*memory))
