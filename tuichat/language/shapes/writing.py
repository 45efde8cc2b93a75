"""From a value, as Python or a case file holds it, to the JSON data that a model would write for it."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from tuichat.masks.json.keywords import Members


class Formatted(str):
    """The text of an object such as a URL or a UUID, which other texts may stand for too."""


def unpacked(value: Any) -> Any:
    """A dict, a list or a single JSON value. What it holds is left as it is."""
    match value:
        case Enum():
            return unpacked(value.value)
        case RootModel():
            return unpacked(value.root)
        case BaseModel():
            return dict(value)
        case _ if is_dataclass(value) and not isinstance(value, type):
            return {one.name: getattr(value, one.name) for one in fields(value)}
        case None | str() | int() | float() | Decimal():
            return value
        case _ if hasattr(value, "get_secret_value"):
            return unpacked(value.get_secret_value())
        case Mapping():
            return dict(value)
        case Set():
            return Members(value)
        case list():
            return value
        case bytes():
            return Formatted(
                value.decode(errors="surrogateescape")
            )  # which no mask takes, unless it is UTF-8
        case Sequence():
            return list(value)
    return Formatted(to_jsonable_python(value, fallback=str))


def stands_for(given: Any, own: Any) -> bool:
    """Is `given` the value `own`, or its JSON? True is not 1."""
    given, own = unpacked(given), unpacked(own)
    if isinstance(given, dict) and isinstance(own, dict):
        return given.keys() == own.keys() and all(stands_for(given[key], own[key]) for key in own)
    if isinstance(given, list) and isinstance(own, list):
        return len(given) == len(own) and all(map(stands_for, given, own))
    return isinstance(given, bool) == isinstance(own, bool) and bool(given == own)


def written_as(options: Sequence[tuple[Any, Any]], value: Any) -> Any:
    """How `value` is written, given pairs of what is written and what that means. Else `value` itself."""
    found = [written for written, own in options if own is value]
    found = found or [written for written, own in options if stands_for(value, own)]
    found = found or [written for written, own in options if isinstance(own, Enum) and own.name == value]
    return found[0] if found else value


def is_kept(given: Any, read: Any) -> bool:
    """Did the data `given` come through being read? Reading may add defaults."""
    if isinstance(given, dict) and isinstance(read, dict):
        return all(key in read and is_kept(one, read[key]) for key, one in given.items())
    if isinstance(given, list) and isinstance(read, list):
        return len(given) == len(read) and all(map(is_kept, given, read))
    if isinstance(read, Formatted) and type(given) is str:
        return True
    return stands_for(*(Decimal(repr(one)) if isinstance(one, float) else one for one in (given, read)))
