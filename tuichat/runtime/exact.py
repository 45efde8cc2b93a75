"""A tool's result as JSON that gives the same value back, where its annotation's own JSON would not.

Reading runs neither a record's validators nor its constructor. It builds only the classes that it is given,
since the JSON may come from a file of cases.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import PosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, PydanticUserError, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from tuichat.bots.namespace import local_name

_SCALARS = (float, bytes, date, datetime, time, timedelta, Decimal, UUID, PosixPath)
_COLLECTIONS = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter)
_SECRETS = (SecretStr, SecretBytes)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class UnknownClass(ValueError):
    """The value holds an object that only its annotation can build."""


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, BaseModel | Enum) or is_dataclass(kind) or hasattr(kind, "_make")
    )


def _name(kind: type) -> str:
    if not is_record(kind):
        return kind.__name__
    return f"{local_name(kind.__module__)}:{kind.__qualname__}"


class ExactJson:
    """Writes a plain value or a list as itself, and any other as `{class name: state}`."""

    def __init__(self, classes: list[type]) -> None:
        known = (*_SCALARS, *_COLLECTIONS, *_MAPPINGS, *_SECRETS, *classes)
        self._classes: dict[str, Any] = {_name(kind): kind for kind in known}

    def write(self, value: Any) -> Any:
        kind: type = dict if type(value) is defaultdict else type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.write(item) for item in value]
        if _name(kind) not in self._classes:
            raise UnknownClass(kind.__name__)
        return {_name(kind): self.write(self._state(kind, value))}

    def _state(self, kind: type, value: Any) -> Any:
        if isinstance(value, BaseModel):
            own = {name: one for name, one in vars(value).items() if name in type(value).model_fields}
            return [own, sorted(value.model_fields_set), value.__pydantic_extra__, value.__pydantic_private__]
        if is_dataclass(kind):
            return _attributes(value)
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, _SECRETS):
            return value.get_secret_value()
        if isinstance(value, datetime):
            return [value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)]
        if kind in (float, bytes):
            return value.hex()
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if kind in _MAPPINGS:
            return [list(pair) for pair in value.items()]
        if isinstance(value, _COLLECTIONS):
            return list(value)
        try:
            return _adapter(kind).dump_python(value, mode="json")
        except PydanticUserError:
            raise UnknownClass(kind.__name__) from None

    def read(self, written: Any) -> Any:
        """Raises `ValueError` if it does not fit the classes as they are now."""
        if isinstance(written, list):
            return [self.read(item) for item in written]
        if not isinstance(written, dict):
            return written
        [(name, state)] = written.items()
        try:
            return _built(self._classes[name], self.read(state))
        except Exception as error:  # a class, or an edit of a case, can make it any error
            raise ValueError(f"{name} has changed") from error


def hides(plain: Any, value: Any) -> bool:
    """Does `value` hold anything that its JSON, `plain`, does not?

    That may be a secret, an excluded field, a field of a subclass, or what a serializer masks.
    """
    return not Counter(_leaves(value)) <= Counter(_leaves(plain))


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, BaseModel):
        value = [vars(value), value.__pydantic_extra__ or {}, value.__pydantic_private__ or {}]
    elif is_dataclass(type(value)):
        value = _attributes(value)
    elif isinstance(value, _SECRETS):
        value = value.get_secret_value()
    if not isinstance(value, (dict, list, *_COLLECTIONS)):
        is_binary = isinstance(value, bytes) and not value.isascii()
        value = to_jsonable_python(
            value, bytes_mode="base64" if is_binary else "utf8", inf_nan_mode="null", fallback=id
        )
    if isinstance(value, (dict, list, *_COLLECTIONS)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _attributes(record: Any) -> dict[str, Any]:
    """A dataclass's fields, and any others that it has set."""
    return getattr(record, "__dict__", {}) | {one.name: getattr(record, one.name) for one in fields(record)}


def _built(kind: Any, state: Any) -> Any:
    if issubclass(kind, BaseModel):
        own, given, extra, private = state
        for name, field in kind.model_fields.items():
            if name not in own and not field.is_required():
                own[name] = field.get_default(call_default_factory=True, validated_data=own)
        state = {"__dict__": {name: own[name] for name in kind.model_fields}, "__pydantic_extra__": extra}
        state |= {"__pydantic_fields_set__": set(given), "__pydantic_private__": private}
    elif is_dataclass(kind):
        for one in fields(kind):
            if one.name in state:
                continue
            if one.default is MISSING and one.default_factory is MISSING:
                raise KeyError(one.name)
            state[one.name] = one.default if one.default_factory is MISSING else one.default_factory()
    else:
        return _plain(kind, state)
    made = object.__new__(kind)
    for name, value in state.items():
        object.__setattr__(made, name, value)
    return made


def _plain(kind: Any, state: Any) -> Any:
    if kind is datetime:
        moment = datetime.fromisoformat(state[0]).replace(fold=state[1])
        return moment.replace(tzinfo=ZoneInfo(state[2])) if state[2] else moment
    if kind in (float, bytes):
        return kind.fromhex(state)
    if kind in _MAPPINGS:
        return kind(dict(state))
    if issubclass(kind, (Enum, *_COLLECTIONS)):
        return getattr(kind, "_make", kind)(state)
    return _adapter(kind).validate_python(state)
