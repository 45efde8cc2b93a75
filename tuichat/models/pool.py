"""Opens each model once, on first use, for any number of conversations."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tuichat.language.errors import ModelError
from tuichat.language.events import Event, ModelReady, Notice
from tuichat.language.generation import ModelOptions
from tuichat.models.adapter import Adapter
from tuichat.models.base import Model
from tuichat.models.loader import open_model
from tuichat.models.store.names import public_name
from tuichat.models.store.sources import is_gguf

ModelName = str | os.PathLike[str]


class ModelPool:
    """Owns the loaded models, except a `Model` that was given ready, which it never closes.

    `name` is the main model; None is the catalogue's default.
    """

    def __init__(
        self,
        model: ModelName | Model | None = None,
        options: ModelOptions | None = None,
        on_event: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self._given = model if isinstance(model, Model) else None
        self.name = None if model is None or isinstance(model, Model) else os.fspath(model)
        self.options = options or ModelOptions()
        self._on_event = on_event
        self._loads: dict[str | Adapter | None, asyncio.Task[Model]] = {}

    @property
    def ready(self) -> Model | None:
        """The main model, if it has loaded."""
        return self._given or _opened(self._loads.get(self.name))

    @property
    def lasting_name(self) -> str | None:
        """A name that finds the main model again, from any folder. It holds no credentials."""
        if self.name is None:
            return self.ready.info.name if self.ready and not self._given else None
        if (os.sep in self.name or is_gguf(self.name)) and os.path.exists(self.name):  # noqa: PTH110
            return str(Path(self.name).absolute())
        return public_name(self.name)

    def prefer(self, name: str | None, options: ModelOptions) -> None:
        """Takes a resumed conversation's model, unless one was named or is in use."""
        if self.name is None and not self._given and not self._loads:
            own = self.options
            self.name = name
            self.options = ModelOptions(
                own.engine or options.engine,
                own.device,
                own.context or options.context,
                own.catalogue or options.catalogue,
            )

    async def get(self, model: ModelName | Model | None = None) -> Model:
        if isinstance(model, Model):
            return model
        if model is None and self._given:
            return self._given
        name = self.name if model is None else model if isinstance(model, Adapter) else os.fspath(model)
        if (main := self.ready) and name == main.info.name:
            return main
        for older in [one for one in self._loads if isinstance(name, Adapter) and name.replaces(one)]:
            del self._loads[older]  # it is freed once no hole is using it
        task = self._loads.get(name)
        if task is None or (task.done() and not _opened(task)):
            task = self._loads[name] = asyncio.create_task(self._open(name))
        await asyncio.wait([task])  # a stopped turn leaves the load running
        if task.cancelled():
            raise ModelError(f"Loading {public_name(str(name or 'the model'))} was cancelled.")
        return task.result()

    async def _open(self, name: str | Adapter | None) -> Model:
        model = await open_model(name, self.options, self._on_event)
        if name == self.name:
            self._on_event(ModelReady(model.info))
        elif model.info.notes:
            self._on_event(Notice(" ".join([f"{model.info.name}:", *model.info.notes]), warning=True))
        return model

    def forget(self, chat: str) -> None:
        for model in filter(None, [self._given, *map(_opened, self._loads.values())]):
            model.forget(chat)

    def cancel_loading(self) -> None:
        for task in self._loads.values():
            task.cancel()

    async def switch(self, name: str) -> None:
        """Frees every model first: two seldom fit on one GPU. The next `get` loads the new one."""
        await self.close()
        self._given, self.name = None, name

    async def close(self) -> None:
        self.cancel_loading()
        tasks, self._loads = list(self._loads.values()), {}
        if tasks:
            await asyncio.wait(tasks)
        for task in tasks:
            if model := _opened(task):
                with suppress(ModelError):
                    await model.close()


@asynccontextmanager
async def pool_for(
    model: ModelName | Model | ModelPool | None, options: ModelOptions, on_event: Callable[[Event], None]
) -> AsyncIterator[ModelPool]:
    """A pool that was given is left open. One that is made here is closed."""
    models = model if isinstance(model, ModelPool) else ModelPool(model, options, on_event)
    try:
        yield models
    finally:
        if models is not model:
            await models.close()


def _opened(task: asyncio.Task[Model] | None) -> Model | None:
    return task.result() if task and task.done() and not task.cancelled() and not task.exception() else None
