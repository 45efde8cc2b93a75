"""Compares a value that a bot gave with one that a person wrote down, as JSON or in a cell."""

import json
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tuichat.evaluation.cells import is_number, is_time
from tuichat.language.tools import Call

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_NOTHING = ("", "null", "none", "n/a")
_EMPTY = object()  # stands for the default of a field that has a factory


def plain(value: object) -> Any:
    """As JSON."""
    if isinstance(value, Call):
        value = {"name": value.name, "arguments": value.arguments}
    elif isinstance(value, set | frozenset):
        value = sorted(map(plain, value), key=json.dumps)
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def same(expected: Any, got: Any) -> bool:
    """Is `expected` a way to write `got`? The type of `got` says how it is read."""
    text = tidy(expected) if isinstance(expected, str) else None
    if got is None:
        return expected is None or (text is not None and text.casefold() in _NOTHING)
    if isinstance(got, Enum):
        return (text or "").casefold() == got.name.casefold() or same(expected, got.value)
    if isinstance(got, bool):
        return (expected if text is None else _TRUTHS.get(text.casefold())) is got
    if isinstance(got, int | float | Decimal):
        return _same_number(expected, got) if text is None else is_number(expected, got)
    if isinstance(got, str):
        return tidy(got) == text if text is not None else _same_as_text(expected, tidy(got))
    if isinstance(got, date | time):
        return text is not None and is_time(expected, got)
    if isinstance(got, Call):
        return _same_call(_from_json(expected), got)
    if isinstance(expected, dict | list) and json.dumps(expected) == json.dumps(plain(got)):
        return True  # as a row prints it, whatever its type's own serializer does
    if isinstance(got, Mapping):
        return _same_members(_from_json(expected), {_key(key): one for key, one in got.items()}, {})
    if record := members_of(got):
        return _same_members(_from_json(expected), *record)
    if isinstance(got, list | tuple | set | frozenset):
        return _same_items(_from_json(expected), got)
    return bool(plain(got) == (expected if text is None else text))


def members_of(record: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """A record's values and defaults, by the keys that its JSON has."""
    if isinstance(record, BaseModel):
        declared = {
            info.serialization_alias or name: (name, _EMPTY if info.default_factory else info.default)
            for name, info in type(record).model_fields.items()
        }
    elif is_dataclass(record):
        declared = {
            one.name: (one.name, one.default if one.default_factory is MISSING else _EMPTY)
            for one in fields(record)
        }
    else:
        return None
    values = {key: getattr(record, name) for key, (name, _) in declared.items()}
    return values, {key: default for key, (_, default) in declared.items()}


def same_arguments(expected: Mapping[str, Any], got: Mapping[str, Any]) -> bool:
    """Arguments that `expected` leaves out may be anything."""
    return all(same(value, got.get(name)) for name, value in expected.items())


def _from_json(expected: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(expected)
    return expected


def _key(key: Any) -> str:
    written = plain(key)
    return written if isinstance(written, str) else json.dumps(written)


def _same_number(expected: Any, got: float | Decimal) -> bool:
    return type(expected) in (int, float) and Decimal(str(expected)) == Decimal(str(got))


def _same_as_text(expected: Any, got: str) -> bool:
    """For a text that holds JSON, such as an order number that a regex wrote."""
    value = _from_json(got)
    return not isinstance(value, str) and same(expected, value)


def _same_call(expected: Any, got: Call) -> bool:
    if not isinstance(expected, dict):
        return isinstance(expected, str) and expected.strip() == got.name
    arguments = expected.get("arguments", {})
    defaults = {name: got.tool.parameter(name).default for name in got.tool.parameter_names}
    return (
        expected.get("name", expected.get("function")) == got.name
        and isinstance(arguments, dict)
        and same_arguments(arguments, defaults | got.arguments)
    )


def _same_members(expected: Any, got: dict[str, Any], defaults: dict[str, Any]) -> bool:
    """A field that is left out must be None, or its default."""

    def is_unset(key: str) -> bool:
        value, default = got[key], defaults.get(key, MISSING)
        return value is None or (not value if default is _EMPTY else value == default)

    return (
        isinstance(expected, dict)
        and all(key in got or value is None for key, value in expected.items())
        and all(same(expected[key], got[key]) if key in expected else is_unset(key) for key in got)
    )


def _same_items(expected: Any, got: Any) -> bool:
    if not isinstance(expected, list | dict | None):  # a cell such as "tea, milk"
        text = str(expected)
        expected = text.split(";" if ";" in text else ",")
    if not isinstance(expected, list) or len(expected) != len(got):
        return False
    if isinstance(got, list | tuple):
        return all(map(same, expected, got))
    return all(any(same(one, other) for one in expected) for other in got)
