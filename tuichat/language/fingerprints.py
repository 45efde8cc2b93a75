"""A digest of a value that is the same in every process, for the keys of caches."""

import hashlib
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from typing import Any

from tuichat.masks.expressions import Both, Either

_PLAIN = (str, bytes, Number, date, time, timedelta, type(None))


def compared_fields(record: Any) -> dict[str, Any]:
    """All the fields of a dataclass but those that say `compare=False`."""
    return {one.name: getattr(record, one.name) for one in fields(record) if one.compare}


def fingerprint(*values: Any, strict: bool = True) -> bytes:
    """Takes plain values, collections and dataclasses whole, and a function or a class by its name.

    Any other object raises `TypeError`, so that nothing is left out unnoticed. Unless `strict`, it counts as
    the name of its class.
    """
    # By id, since expressions share their parts. Each value is kept, so that its id is not used again.
    known: dict[int, tuple[Any, bytes]] = {}

    def digest(value: Any) -> bytes:
        if id(value) not in known:
            known[id(value)] = value, b"cycle"
            text = ascii((type(value).__qualname__, contents(value)))
            known[id(value)] = value, hashlib.sha256(text.encode()).digest()
        return known[id(value)][1]

    def contents(value: Any) -> Any:
        match value:
            case Enum():
                return value.name
            case _ if isinstance(value, _PLAIN):
                return value
            case Either(parts) | Both(parts) | (Set() as parts):
                return sorted(map(digest, parts))
            case list() | tuple():
                return list(map(digest, value))
            case Mapping():
                return list(map(digest, value.items()))
            case partial():
                return digest((value.func, value.args, value.keywords))
            case _ if callable(value) and hasattr(value, "__qualname__"):
                return value.__qualname__
            case _ if is_dataclass(value):
                return list(map(digest, compared_fields(value).values()))
        if strict:
            raise TypeError(f"A {type(value).__name__} has no fingerprint: make it a dataclass")
        return None

    return digest(values)
