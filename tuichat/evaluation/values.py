"""Compares a value that a bot gave with one that a person wrote down, as JSON or in a cell."""

import ast
import json
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic_core import to_jsonable_python

from tuichat.evaluation.cells import is_number, is_time
from tuichat.language.tools import Call

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0", "0.0"), False)
_NOTHING = ("", "null", "none", "n/a", "nan")


@dataclass(frozen=True)
class Member:
    """A field of a record, or an item of a mapping."""

    names: tuple[str, ...]  # the one that its JSON has comes first
    value: Any
    may_be_left_out: bool  # it is None, its default, or computed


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
        return _TRUTHS.get(str(expected).strip().casefold()) is got
    if isinstance(got, int | float | Decimal):
        return _same_number(expected, got) if text is None else is_number(expected, got)
    if isinstance(got, str):
        return tidy(got) == text if text is not None else _same_as_text(expected, tidy(got))
    if isinstance(got, date | time):
        return text is not None and is_time(expected, got)
    if isinstance(got, Call):
        return _same_call(_from_cell(expected), got)
    if isinstance(expected, dict | list) and json.dumps(expected) == json.dumps(plain(got)):
        return True  # as a row prints it, whatever its type's own serializer does
    if (members := members_of(got)) is not None:
        return _same_members(_from_cell(expected), members)
    if isinstance(got, list | tuple | set | frozenset):
        return _same_items(_from_cell(expected), got)
    return bool(plain(got) == (expected if text is None else text))


def members_of(got: Any) -> list[Member] | None:
    """None unless it is a record or a mapping."""
    if isinstance(got, Mapping):
        return [Member((_key(key),), value, value is None) for key, value in got.items()]
    if hasattr(kind := type(got), "__pydantic_fields__"):
        members = members_of(getattr(got, "model_extra", None) or {}) or []
        for name, info in kind.__pydantic_fields__.items():
            names = (info.serialization_alias, name, info.validation_alias)
            members.append(_member(names, getattr(got, name), info.default, bool(info.default_factory)))
        for name, computed in kind.__pydantic_decorators__.computed_fields.items():
            members.append(Member((computed.info.alias or name, name), getattr(got, name), True))
        return members
    if is_dataclass(got):
        return [
            _member([one.name], getattr(got, one.name), one.default, one.default_factory is not MISSING)
            for one in fields(got)
        ]
    return None


def _member(names: Iterable[object], value: Any, default: Any, has_factory: bool) -> Member:
    is_unset = value is None or (not value if has_factory else value == default)
    return Member(tuple(name for name in names if isinstance(name, str)), value, is_unset)


def same_arguments(expected: Mapping[str, Any], got: Mapping[str, Any]) -> bool:
    """Arguments that `expected` leaves out may be anything."""
    return all(same(value, got.get(name)) for name, value in expected.items())


def _from_cell(expected: Any) -> Any:
    """A text that holds JSON, or a Python literal as pandas writes one, stands for that value."""
    for read in (json.loads, ast.literal_eval) if isinstance(expected, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain(read(expected.strip()))
    return expected


def _key(key: Any) -> str:
    written = plain(key)
    return written if isinstance(written, str) else json.dumps(written)


def _same_number(expected: Any, got: float | Decimal) -> bool:
    return type(expected) in (int, float) and Decimal(str(expected)) == Decimal(str(got))


def _same_as_text(expected: Any, got: str) -> bool:
    """For a text that holds JSON, such as an order number that a regex wrote."""
    with suppress(ValueError, RecursionError):
        return not isinstance(value := json.loads(got), str) and same(expected, value)
    return False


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


def _same_members(expected: Any, members: list[Member]) -> bool:
    if not isinstance(expected, dict):
        return False
    rest = dict(expected)
    for member in members:
        key = next((name for name in member.names if name in rest), None)
        if not (member.may_be_left_out if key is None else same(rest.pop(key), member.value)):
            return False
    return all(value is None for value in rest.values())


def _same_items(expected: Any, got: Any) -> bool:
    if not isinstance(expected, list | dict | None):  # a cell such as "tea, milk"
        text = str(expected)
        expected = text.split(";" if ";" in text else ",")
    if not isinstance(expected, list) or len(expected) != len(got):
        return False
    if isinstance(got, list | tuple):
        return all(map(same, expected, got))
    return all(any(same(one, other) for one in expected) for other in got)
