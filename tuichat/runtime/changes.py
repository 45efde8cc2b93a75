"""Tells when a script's values change, in place too, within a bound on the work for each."""

import inspect
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FrameType, SimpleNamespace
from typing import Any
from zlib import crc32

from tuichat.bots.script import Script
from tuichat.language.scope import BOT_PREFIX
from tuichat.language.tools import Tool
from tuichat.runtime.exact import is_record

CALL_BYTES = 1_000_000  # of each value that a tool can reach, compared before and after its call

_COLLECTIONS = (list, tuple, set, frozenset, deque)


def is_data(value: object, script: Script) -> bool:
    """Is it a record, or an object of the bot's own class? A library's objects are not looked into."""
    kind = type(value)
    is_own = BOT_PREFIX.match(kind.__module__) or kind.__module__ == script.function.__module__
    return bool(is_own or is_record(kind) or kind is SimpleNamespace)


class _Digest(pickle.Pickler):
    """Pickle walks plain data far faster than Python can. Nothing is ever unpickled."""

    def __init__(self, script: Script, limit: int, has_cycles: bool) -> None:
        super().__init__(SimpleNamespace(write=self._write))
        self.fast = not has_cycles  # without the memo, equal values give equal bytes
        self.crc = 0
        self._script = script
        self._room = limit

    def _write(self, data: bytes) -> None:
        self.crc = crc32(memoryview(data)[: self._room], self.crc)
        self._room -= len(data)
        if self._room <= 0:
            raise EOFError

    def reducer_override(self, value: Any) -> Any:
        """Stands in for each object's own `__reduce__`, which could fail or do anything."""
        if value is tuple:
            return NotImplemented
        state: Any = id(value)
        if issubclass(type(value), (dict, *_COLLECTIONS)):
            items = dict.items(value) if isinstance(value, dict) else value
            state = len(value), list(islice(items, self._room))
        elif is_data(value, self._script):
            state = type(value).__name__, object.__getstate__(value)
        else:
            with suppress(Exception):
                state = hash(value)
        return tuple, (), state


def fingerprint(value: object, script: Script, limit: int) -> object:
    """Differs once the value's length or its first `limit` bytes do."""
    if value is None or type(value) in (str, int, bool):
        return value
    for has_cycles in (False, True):
        digest = _Digest(script, limit, has_cycles)
        with suppress(Exception):
            with suppress(EOFError):
                digest.dump(value)
            return digest.crc, len(value) if isinstance(value, (dict, *_COLLECTIONS)) else 0
    return id(value)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Without what it shares with an enclosing function, whose variables those are."""
    return {name: value for name, value in frame.f_locals.items() if name not in frame.f_code.co_freevars}


class CallWatch:
    """Finds what a tool changes of its arguments and of the script's variables, which a replay would lose."""

    def __init__(
        self, tool: Tool, arguments: inspect.BoundArguments, script: Script, frames: Iterable[FrameType]
    ) -> None:
        self._script = script
        self._arguments = arguments.arguments
        self._frames = list(frames)
        kept = {id(value) for _, value in (script.namespace.scope.kept or {}).values()}
        reached = set(map(id, _reach(tool.function, set()))) - kept
        self._before = {
            key: fingerprint(value, script, CALL_BYTES)
            for key, value in self._values().items()
            if key[0] is None or id(value) in reached
        }

    def changed(self) -> list[str]:
        now = self._values()
        after = partial(fingerprint, script=self._script, limit=CALL_BYTES)
        keys = (key for key, before in self._before.items() if key in now and after(now[key]) != before)
        return list(dict.fromkeys(name for _, name in keys))

    def _values(self) -> dict[tuple[FrameType | None, str], Any]:
        values: dict[tuple[FrameType | None, str], Any] = {
            (None, name): value for name, value in self._arguments.items()
        }
        for frame in self._frames:
            names = frame.f_code.co_names if self._script.source else ()  # a reload resets a file's globals
            read = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
            values |= {(frame, name): value for name, value in (read | locals_of(frame)).items()}
        return values


def _reach(function: Callable[..., Any], seen: set[int]) -> Iterator[object]:
    """What it captures or names, also through the functions of its own module that it calls."""
    if id(function) in seen:
        return
    seen.add(id(function))
    yield function
    if isinstance(function, partial):
        yield from (*function.args, *function.keywords.values(), *_reach(function.func, seen))
    elif inspect.ismethod(function):
        yield from (function.__self__, *_reach(function.__func__, seen))
    elif inspect.isfunction(function):
        module = function.__globals__
        values = [module[name] for name in function.__code__.co_names if name in module]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                values.append(cell.cell_contents)
        for value in values:
            inner = value.function if isinstance(value, Tool) else value
            is_near = inspect.isfunction(inner) and inner.__globals__ is module
            yield from _reach(inner, seen) if is_near else [value]
