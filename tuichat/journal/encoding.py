"""The journal's values as JSON."""

import json
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from tuichat.language.errors import HistoryError

T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def plain(value: object) -> Any:
    return _adapter(type(value)).dump_python(value)


def encode(value: object) -> str:
    return json.dumps(plain(value))


def decode(kind: type[T], text: str | bytes) -> T:
    try:
        value: T = _adapter(kind).validate_python(json.loads(text))
    except ValueError as error:
        raise HistoryError(f"A stored {kind.__name__.lower()} is damaged: {error}") from error
    return value


def pack(value: object) -> bytes:
    return zlib.compress(encode(value).encode(), 1)


def unpack(kind: type[T], data: bytes) -> T:
    return decode(kind, zlib.decompress(data))
