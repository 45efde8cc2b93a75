"""A model that answers from the cache, and loads its weights only for a hole that is not in it."""

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from tuichat.evaluation.cache import HoleCache, code_version, digest
from tuichat.evaluation.gate import Gate
from tuichat.language.errors import ConstraintError, ModelError
from tuichat.language.events import Progress
from tuichat.language.generation import Fill, FillEvent, FillStarted, ModelInfo, Prompt, Usage
from tuichat.language.request import Request, prompt_fingerprint
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.models.store.identity import identify

T = TypeVar("T")

# A vote that was won early left its last samples unwritten. They wait this long for it to be won again.
SPARE_SECONDS = 0.25
_CLOCK = re.compile(r"""strftime_now\s*\(\s*(?:"([^"]*)"|'([^']*)'|)""")

# For models that were handed over ready: nothing tells that two of them are the same.
_tokens: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def date_format(model: Model) -> str:
    """How much of a prompt's date the model sees, for `strftime`. A server's template may print the day."""
    if not hasattr(model, "engine"):
        return "%F"
    found = _CLOCK.findall(model.engine.chat_template or "")
    return " ".join(double or single or "%c" for double, single in found)


@dataclass(frozen=True)
class Profile:
    """What a run needs to know of a model before it is loaded."""

    identity: str
    info: ModelInfo
    concurrency: int
    date_format: str

    def key(self, question: Callable[[str], object]) -> bytes:
        info = self.info
        device = info.device.partition(":")[0]  # which card is the freest changes from run to run
        asked = question(self.date_format)
        return digest(code_version(), self.identity, info.engine, device, info.context, asked)


@dataclass(frozen=True)
class CachedFill:
    """How a fill ended. One that ran out of tokens would do so again, so that is kept too."""

    fill: Fill | None = None
    error: str = ""
    prompt: str | None = None


class CachedPool(ModelPool):
    """Gives a `CachedModel` for each model of the `real` pool."""

    def __init__(self, real: ModelPool, cache: HoleCache, gate: Gate) -> None:
        super().__init__(None, real.options)
        self.real, self.cache, self.gate = real, cache, gate
        self._models: dict[ModelName | Model | None, CachedModel] = {}

    @property
    def ready(self) -> Model | None:
        return self._models.get(None)

    @property
    def lasting_name(self) -> str | None:
        return self.real.lasting_name

    def forget(self, chat: str) -> None:
        self.real.forget(chat)

    async def get(self, model: ModelName | Model | None = None) -> "CachedModel":
        if model not in self._models:
            self._models.setdefault(model, await CachedModel(self, model).open())
        return self._models[model]


class CachedModel(Model):
    """Does not stream: a background fill can be cancelled for a live chat, and restarted."""

    def __init__(self, pool: CachedPool, name: ModelName | Model | None) -> None:
        self.failure: ModelError | None = None  # why it did not load
        self._pool = pool
        self._name = name
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._cached_forks: set[str] = set()  # those in which a hole has come from the cache
        self._on_sight: Callable[[Progress], None] | None = None  # set once a prompt has had a picture

    async def open(self) -> "CachedModel":
        """Gets its profile from the cache, or else by loading it."""
        name, real, known = self._name, self._pool.real, None
        if not (isinstance(name, Model) or (name is None and real.ready)):
            identity = identify(real.name if name is None else str(name), real.options)
            known = self._pool.cache.read(digest(code_version(), identity), Profile)
        self._profile = known
        if known:
            self.info, self.concurrency = known.info, known.concurrency
        else:
            await self._load()
        return self

    async def _load(self) -> Model:
        if self.failure:
            raise self.failure
        try:
            model = await self._pool.real.get(self._name)
        except ModelError as error:
            self.failure = error
            raise
        identity = model.identity or _tokens.setdefault(model, secrets.token_hex())
        profile = Profile(identity, model.info, model.concurrency, date_format(model))
        if profile != self._profile and model.identity and model.info.engine != "remote":
            # Not for a server, which is always asked what it runs.
            self._pool.cache.write(digest(code_version(), identity), profile)
        self._profile, self.info, self.concurrency = profile, model.info, model.concurrency
        return model

    async def _through(
        self,
        question: Callable[[str], object],
        kind: type[T],
        work: Callable[[Model], Coroutine[Any, Any, T]],
        patience: float = 0,
    ) -> tuple[T, bool]:
        """The value, and whether it came from the cache. Equal requests at one time get the same value.

        `question` gives what is asked of the model, for a format of the date.
        """
        assert self._profile
        key, cache = self._profile.key(question), self._pool.cache
        async with self._locks.setdefault(key, asyncio.Lock()):
            if (value := cache.read(key, kind)) is not None:
                return value, True
            await asyncio.sleep(patience)
            model = await self._load()
            if self._on_sight:
                await model.prepare_sight(self._on_sight)
            value = await self._pool.gate.run(partial(work, model))
            cache.write(self._profile.key(question), value)  # the load may have got another device
            return value, False

    async def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        forks = {place.fork for place in request.places if place.is_sample}
        patience = SPARE_SECONDS if forks & self._cached_forks else 0
        kept, is_cached = await self._through(
            request.fingerprint, CachedFill, partial(_fill, request), patience
        )
        if is_cached:
            self._cached_forks |= forks
        if kept.prompt is not None:
            yield FillStarted(kept.prompt)
        if kept.fill is None:
            raise ConstraintError(kept.error)
        yield _as_used(kept.fill, is_cached)

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        fill, is_cached = await self._through(
            lambda date: ("score", prompt_fingerprint(prompt, date), name, list(options)),
            Fill,
            lambda model: model.score(prompt, name, options),
        )
        return _as_used(fill, is_cached)

    async def prepare_sight(self, on_progress: Callable[[Progress], None]) -> None:
        """Put off, like the load, until something is not in the cache."""
        self._on_sight = on_progress

    async def count(self, prompt: Prompt) -> int:
        question = partial(prompt_fingerprint, prompt)
        return (await self._through(question, int, lambda model: model.count(prompt)))[0]

    async def close(self) -> None:
        """The model is its pool's to close."""


async def _fill(request: Request, model: Model) -> CachedFill:
    """Always with each token's odds, so that the app can open any cached value in the inspector."""
    prompt = None
    try:
        async with aclosing(model.fill(replace(request, inspect=True))) as events:
            async for event in events:
                prompt = event.prompt if isinstance(event, FillStarted) else prompt
    except ConstraintError as error:
        if type(error) is not ConstraintError:
            raise
        return CachedFill(None, str(error), prompt)
    assert isinstance(event, Fill)  # the last event always is
    return CachedFill(event)


def _as_used(fill: Fill, is_cached: bool) -> Fill:
    return replace(fill, usage=Usage(fill.usage.prompt_tokens)) if is_cached else fill
