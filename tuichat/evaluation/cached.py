"""Models that answer from the cache, and load their weights only for a hole that is not in it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from tuichat.evaluation import keys
from tuichat.evaluation.cache import HoleCache
from tuichat.evaluation.gate import Gate
from tuichat.journal import encoding
from tuichat.language.errors import ConstraintError, ModelError
from tuichat.language.generation import Fill, FillEvent, FillStarted, ModelInfo, Prompt, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.models.store.identity import identify

T = TypeVar("T")

# A vote that was won early left its last samples unwritten. They wait this long for it to be won again.
SPARE_SECONDS = 0.25

# For models that were handed over ready: nothing tells that two of them are the same.
_tokens: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Profile:
    """What a run needs to know of a model before it is loaded."""

    identity: str
    info: ModelInfo
    concurrency: int
    date: str  # how much of the date its template prints

    @classmethod
    def of(cls, model: Model) -> "Profile":
        identity = model.identity or _tokens.setdefault(model, secrets.token_hex())
        return cls(identity, model.info, model.concurrency, keys.date_format(model))

    def key(self, *parts: object) -> bytes:
        info = self.info
        device = info.device.partition(":")[0]  # which card is the freest changes from run to run
        return keys.digest(keys.code_version(), self.identity, info.engine, device, info.context, parts)


@dataclass(frozen=True)
class Entry:
    """How a fill ended. One that ran out of tokens would do so again, so that is kept too."""

    fill: Fill | None = None
    error: str = ""
    prompt: str | None = None
    inspected: bool = False


class Fills:
    """Owns one run's use of the cache, and of the pool behind it."""

    def __init__(self, pool: ModelPool, cache: HoleCache, gate: Gate, fresh: bool) -> None:
        self.pool = pool
        self.cache = cache
        self.gate = gate
        self.failure: ModelError | None = None  # why the main model did not load
        self._fresh: set[bytes] | None = set() if fresh else None  # the keys that this run has written
        self._profiles: dict[ModelName | Model | None, Profile] = {}
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def profile(self, name: ModelName | Model | None) -> Profile:
        if name not in self._profiles:
            is_loaded = isinstance(name, Model) or (name is None and self.pool.ready)
            known = None if is_loaded else self.read(self._profile_key(name), Profile)
            if known:
                self._profiles[name] = known
            else:
                await self.load(name)
        return self._profiles[name]

    async def load(self, name: ModelName | Model | None) -> Model:
        if name is None and self.failure:
            raise self.failure
        try:
            model = await self.pool.get(name)
        except ModelError as error:
            self.failure = error if name is None else self.failure
            raise
        profile = Profile.of(model)
        if self._profiles.get(name) != profile:
            self._profiles[name] = profile
            if model.identity and model.info.engine != "remote":  # a server is always asked what it runs
                self.write(keys.digest(keys.code_version(), model.identity), profile)
        return model

    def _profile_key(self, name: Any) -> bytes:
        wanted = self.pool.name if name is None else str(name)
        return keys.digest(keys.code_version(), identify(wanted, self.pool.options))

    def read(self, key: bytes, kind: type[T]) -> T | None:
        if (self._fresh is None or key in self._fresh) and (stored := self.cache.get(key)):
            with suppress(ValueError):
                value: T = encoding.decode(kind, stored)
                return value
        return None

    def write(self, key: bytes, value: object) -> None:
        self.cache.put(key, encoding.encode(value).encode())
        if self._fresh is not None:
            self._fresh.add(key)

    async def through(
        self,
        name: ModelName | Model | None,
        key_for: Callable[[Profile], bytes],
        kind: type[T],
        work: Callable[[Model], Coroutine[Any, Any, T]],
        will_do: Callable[[T], bool] = lambda value: True,
        patience: float = 0,
    ) -> tuple[T, bool]:
        """The value, and whether it came from the cache. Equal requests at one time get the same value."""
        profile = await self.profile(name)
        key = key_for(profile)
        async with self._locks.setdefault(key, asyncio.Lock()):
            if (value := self.read(key, kind)) is not None and will_do(value):
                return value, True
            await asyncio.sleep(patience)
            model = await self.load(name)
            value = await self.gate.run(partial(work, model))
            loaded = self._profiles[name]  # it may have got another device this time
            self.write(key if loaded == profile else key_for(loaded), value)
            return value, False


class CasePool(ModelPool):
    """The models as one case sees them. It notes the shape of each hole."""

    def __init__(self, fills: Fills, main: Profile) -> None:
        self.fills = fills
        self.has_cached_sample = False
        self.shapes: dict[str, Shape[Any]] = {}
        super().__init__(CachedModel(self, None, main.info), fills.pool.options)

    @property
    def lasting_name(self) -> str | None:
        return self.fills.pool.lasting_name

    async def get(self, model: ModelName | Model | None = None) -> Model:
        if model is None:
            return await super().get()
        return CachedModel(self, model, (await self.fills.profile(model)).info)


class CachedModel(Model):
    """Gives each fill whole, since one that gives way to a chat starts again."""

    def __init__(self, case: CasePool, name: ModelName | Model | None, info: ModelInfo) -> None:
        self.info = info
        self._case = case
        self._through = partial(case.fills.through, name)

    async def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        self._case.shapes[request.name] = request.shape
        may_be_spare = self._case.has_cached_sample and any(place.is_sample for place in request.places)
        entry, is_cached = await self._through(
            lambda profile: profile.key("fill", keys.request_key(request, profile.date)),
            Entry,
            partial(_entry, request),
            lambda entry: entry.inspected or not request.inspect,
            SPARE_SECONDS if may_be_spare else 0,
        )
        self._case.has_cached_sample |= is_cached and bool(request.places)
        if entry.prompt is not None:
            yield FillStarted(entry.prompt)
        if entry.fill is None:
            raise ConstraintError(entry.error)
        yield _as_used(entry.fill, is_cached)

    async def score(self, prompt: Prompt, name: str, options: Collection[str]) -> Fill:
        fill, is_cached = await self._through(
            lambda profile: profile.key("score", keys.prompt_key(prompt, profile.date), name, list(options)),
            Fill,
            lambda model: model.score(prompt, name, tuple(options)),
        )
        return _as_used(fill, is_cached)

    async def count(self, prompt: Prompt) -> int:
        size: int
        size, _ = await self._through(
            lambda profile: profile.key("count", keys.prompt_key(prompt, profile.date)),
            int,
            lambda model: model.count(prompt),
        )
        return size

    def forget(self, chat: str) -> None:
        if model := self._case.fills.pool.ready:
            model.forget(chat)

    async def close(self) -> None:
        """The model is its pool's to close."""


async def _entry(request: Request, model: Model) -> Entry:
    prompt = None
    try:
        async with aclosing(model.fill(request)) as events:
            async for event in events:
                prompt = event.prompt if isinstance(event, FillStarted) else prompt
    except ConstraintError as error:
        if type(error) is not ConstraintError:
            raise
        return Entry(None, str(error), prompt, inspected=True)
    assert isinstance(event, Fill)  # the last event always is
    return Entry(event, inspected=request.inspect)


def _as_used(fill: Fill, is_cached: bool) -> Fill:
    return replace(fill, usage=Usage(fill.usage.prompt_tokens)) if is_cached else fill
