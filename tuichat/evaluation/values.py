"""Compares a value that a bot gave with one that a person wrote down, as JSON or in a cell."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import islice, product
from typing import Any

from pydantic_core import to_jsonable_python

from tuichat.evaluation.cells import Ambiguous, cell_meanings, is_number, is_time
from tuichat.evaluation.rows import folded
from tuichat.language.errors import ConstraintError
from tuichat.language.shapes import Shape
from tuichat.language.tools import Call

MOST_MEANINGS = 256  # that are tried for one written value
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


def alternatives(written: Any) -> list[Any]:
    """Those of a `{"one_of": [...]}`, in a cell too. Any other value is its own."""
    is_cell = isinstance(written, str) and re.match(r"""\s*\{\s*["']one_of""", written)
    value = from_cell(written) if is_cell else written
    options = value.get("one_of") if isinstance(value, dict) and len(value) == 1 else None
    return (
        [one for option in options for one in alternatives(option)]
        if isinstance(options, list) and options
        else [written]
    )


def first_of(written: Any) -> Any:
    """With the first of each `one_of` in its place, however deep."""
    value = alternatives(written)[0]
    if isinstance(value, dict):
        return {key: first_of(one) for key, one in value.items()}
    return list(map(first_of, value)) if isinstance(value, list) else value


def same(expected: Any, got: Any) -> bool:
    """Is `expected` a way to write `got`? The type of `got` says how it is read."""
    return any(_same(one, got) for one in alternatives(expected))


def _same(expected: Any, got: Any) -> bool:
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
        defaults = {name: got.tool.parameter(name).default for name in got.tool.parameter_names}
        return same_call(from_cell(expected), {"name": got.name, "arguments": defaults | got.arguments})
    if isinstance(expected, dict | list) and json.dumps(expected) == json.dumps(plain(got)):
        return True  # as a row prints it, whatever its type's own serializer does
    if (members := members_of(got)) is not None:
        record = from_cell(expected)
        return isinstance(record, dict) and all(passed for *_, passed in paired(record, members))
    if isinstance(got, list | tuple | set | frozenset):
        return _same_items(from_cell(expected), got)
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


def member_named(got: Any, name: str) -> Member | None:
    """A record's field, or a call's argument."""
    members = members_of(got.arguments if isinstance(got, Call) else got) or []
    return next((one for one in members if folded(name) in map(folded, one.names)), None)


def with_field(data: Any, got: Any, path: list[str], value: Any) -> Any:
    """`data`, which is the JSON of `got`, with `value` at the end of `path`."""
    if not path:
        return value
    data = data if isinstance(data, dict) else {}
    if isinstance(got, Call):
        return data | {"arguments": with_field(data["arguments"], got.arguments, path, value)}
    member = member_named(got, path[0]) or Member((path[0],), None, True)
    return data | {member.names[0]: with_field(data.get(member.names[0]), member.value, path[1:], value)}


def _member(names: Iterable[object], value: Any, default: Any, has_factory: bool) -> Member:
    is_unset = value is None or (not value if has_factory else value == default)
    return Member(tuple(name for name in names if isinstance(name, str)), value, is_unset)


def same_arguments(expected: Mapping[str, Any], got: Mapping[str, Any]) -> bool:
    """Arguments that `expected` leaves out may be anything."""
    records = (one for one in alternatives(expected) if isinstance(one, Mapping))
    return any(all(same(value, got.get(name)) for name, value in one.items()) for one in records)


def from_cell(expected: Any) -> Any:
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


def as_call(written: Any) -> dict[str, Any] | None:
    """An expected call, which may be its name alone, or have `function` as a model writes it."""
    if isinstance(written, str):
        return {"name": written.strip()}
    return {"name": written.get("function"), **written} if isinstance(written, dict) else None


def same_call(expected: Any, got: Mapping[str, Any]) -> bool:
    """`got` has a name and arguments."""
    call = as_call(expected) or {}
    return call.get("name") == got["name"] and same_arguments(call.get("arguments", {}), got["arguments"])


def paired(expected: Mapping[str, Any], members: list[Member]) -> Iterator[tuple[str, Any, Any, bool]]:
    """For each field that is expected or set: its name, both values, and whether they are the same."""
    rest = dict(expected)
    for member in members:
        key = next((name for name in member.names if name in rest), None)
        if key is not None:
            written = rest.pop(key)
            if written is not None or member.value is not None:
                yield member.names[0], written, member.value, same(written, member.value)
        elif not member.may_be_left_out:
            yield member.names[0], None, member.value, False
    yield from ((key, one, None, None in alternatives(one)) for key, one in rest.items() if one is not None)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(";" if ";" in text else ",")]


def _same_items(expected: Any, got: Any) -> bool:
    if not isinstance(expected, list | dict | None):  # a cell such as "tea, milk"
        expected = _items(str(expected))
    if not isinstance(expected, list) or len(expected) != len(got):
        return False
    if isinstance(got, list | tuple):
        return all(map(same, expected, got))
    return all(any(same(one, other) for one in expected) for other in got)


def text_of(written: Any, shape: Shape[Any]) -> str:
    """The hole's standard text for a value as a person wrote it, or `ConstraintError` saying why not."""
    try:
        for value in islice(_meanings(written, is_whole=True), MOST_MEANINGS):
            with suppress(ConstraintError):
                if same(written, shape.parse(text := shape.write(value))):
                    return text
    except Ambiguous as error:
        raise ConstraintError(str(error)) from None
    # What only the shape knows: an option in another case, or a choice's key.
    words = (["yes", "true"] if written else ["no", "false"]) if isinstance(written, bool) else [written]
    for word in (one.strip() for one in words if isinstance(one, str)):
        if shape.reader and (reading := shape.reader(word, True)) and reading.end == len(word):
            with suppress(ConstraintError):
                return shape.write(shape.parse(reading.text))
    return shape.write(written)


def _meanings(written: Any, is_whole: bool = False) -> Iterator[Any]:
    """The values that `same` may take it for, itself first."""
    yield written
    if isinstance(written, dict | list):
        values = written.values() if isinstance(written, dict) else written
        for some in islice(product(*(islice(_meanings(one), 8) for one in values)), 1, None):
            yield dict(zip(written, some, strict=True)) if isinstance(written, dict) else list(some)
        return
    word = str(written).strip().casefold()
    yield from [_TRUTHS[word]] if word in _TRUTHS else [None] if word in _NOTHING else []
    if not isinstance(written, str):
        yield json.dumps(written)
        return
    yield from cell_meanings(written)
    if isinstance(value := from_cell(written), dict | list):
        yield from _meanings(value)
    if is_whole or re.search("[,;]", written):
        yield from _meanings(_items(written)) if is_whole else [_items(written)]
