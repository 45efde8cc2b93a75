"""A tool call's arguments and result as JSON, the form in which they are recorded and compared."""

import inspect
import json
import marshal
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from typing import Any
from zlib import crc32

from pydantic import BaseModel, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tuichat.language.attachments import UserMessage
from tuichat.language.errors import ToolError
from tuichat.language.images import Picture
from tuichat.language.scope import BOT_PREFIX
from tuichat.language.tools import Tool
from tuichat.runtime.exact import ExactJson, UnknownClass, hides, is_record


def recorded_arguments(arguments: inspect.BoundArguments) -> dict[str, Any]:
    """The same in every process, so that a replay finds the call."""
    # Writing an iterator down would use it up.
    values = {
        name: _type_name(value) if isinstance(value, Iterator) else value
        for name, value in arguments.arguments.items()
    }
    plain: dict[str, Any] = to_jsonable_python(values, bytes_mode="base64", fallback=_type_name)
    _canonical(values, plain)
    return plain


def fits_format_1(arguments: inspect.BoundArguments, recorded: dict[str, Any]) -> bool:
    """History format 1 has a set in its process's own order, and a hole's `Decimal` as a float read it."""
    return _same_as_floats(recorded_arguments(arguments), _canonical(arguments.arguments, deepcopy(recorded)))


def _same_as_floats(new: Any, old: Any) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return new.keys() == old.keys() and all(_same_as_floats(new[key], old[key]) for key in new)
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(_same_as_floats, new, old))
    if new != old and isinstance(new, str) and isinstance(old, str):
        with suppress(ValueError):
            return float(new) == float(old)
    return bool(new == old)


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"  # a repr may hold an address


def _canonical(value: Any, plain: Any) -> Any:
    """Changes `plain`, the JSON of `value`, so that it is equal exactly where values are.

    A set's order differs between processes. A picture is known by its digest, whatever its file was named.
    """
    places: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, Picture):
        return f"[picture {value.digest}]"
    if isinstance(value, UserMessage) and isinstance(plain, str):
        return "".join(_canonical(picture, None) for picture in value.images) + plain
    if isinstance(plain, list) and isinstance(value, list | tuple | set | frozenset):
        places = zip(range(len(plain)), value, strict=False)
    elif isinstance(plain, dict) and isinstance(value, Mapping):
        places = zip(plain, value.values(), strict=False)
    elif isinstance(plain, dict) and (is_dataclass(value) or isinstance(value, BaseModel)):
        declared = type(value).model_fields if isinstance(value, BaseModel) else {}
        names = {field.serialization_alias or name: name for name, field in declared.items()}
        places = [(key, getattr(value, names.get(key) or key, None)) for key in plain]
    for place, inner in places:
        plain[place] = _canonical(inner, plain[place])
    if isinstance(plain, list) and isinstance(value, set | frozenset):
        plain.sort(key=json.dumps)
    return plain


def recorded_result(tool: Tool, value: Any) -> tuple[Any, dict[str, Any] | None]:
    """A `ToolRecord`'s `result` and `exact`."""
    with suppress(Exception):  # most results are plain JSON, and need no walk in Python
        given, result = _marshalled(value), _as_json(tool, value)
        if given == _marshalled(result) == _marshalled(result_value(tool, result)):
            return result, None
    codec = ExactJson(_classes(tool))
    try:
        valid = _conformed(tool, value, codec)
        result = _as_json(tool, valid)
        try:
            written = codec.write(valid)
        except UnknownClass:
            if _as_json(tool, result_value(tool, result)) != result:
                raise ValueError("its validators change what it wrote as JSON") from None
            return result, None
        with suppress(Exception):  # a validator may raise anything at what it has already converted
            if json.dumps(codec.write(result_value(tool, result))) == json.dumps(written):
                return result, None
        is_private = hides(result, valid)
    except Exception as error:  # validators and serializers are the bot's own code
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ToolError(f"{tool.name} returned what does not fit its return annotation: {reason}") from None
    return result, {"value": written, "of": _digest(result), "as": _annotation(tool), "private": is_private}


def result_value(tool: Tool, result: Any, exact: dict[str, Any] | None = None) -> Any:
    """What the script gets. Raises `ValueError` if it no longer fits the tool.

    An `exact` value that was made for another result, as after an edit of a case, is ignored.
    """
    if not isinstance(exact, dict) or exact.get("of") != _digest(result):
        return tool.returns.validate_json(json.dumps(result))
    codec = ExactJson(_classes(tool))
    value = codec.read(exact.get("value"))
    return value if exact.get("as") == _annotation(tool) else _conformed(tool, value, codec)


def _marshalled(plain: Any) -> bytes:
    """Equal only for equal values of the same built-in types. Any other class raises. It is never read."""
    return marshal.dumps(plain, 2)  # later versions also write which objects are shared


def _conformed(tool: Tool, value: Any, codec: ExactJson) -> Any:
    """`value`, with only those parts converted that are not yet of the annotated type."""
    if not (is_record(type(value)) and type(value) is tool.hints.get("return")):
        try:
            spare = codec.read(codec.write(value))  # a validator may change an instance in place
        except UnknownClass:
            spare = value
        value = _unconverted(value, tool.returns.validate_python(spare, from_attributes=True))
    if any(map(_is_unchecked, _annotated_classes(tool))):
        try:
            tool.returns.dump_json(value, warnings="error")
        except PydanticSerializationError:  # some field is not of its type, as in `Item(**csv_row)`
            return _unconverted(value, result_value(tool, _as_json(tool, value)))
    return value


def _is_unchecked(kind: type) -> bool:
    """Pydantic takes an instance of it on trust, and nothing checked its fields when it was built."""
    return (is_dataclass(kind) and not is_pydantic_dataclass(kind)) or hasattr(kind, "_make")


def _unconverted(given: Any, valid: Any) -> Any:
    if given is valid:
        return given
    if isinstance(given, type(valid)) and hasattr(valid, "_make"):
        return given._make(map(_unconverted, given, valid))
    if isinstance(given, type(valid)) and (is_dataclass(valid) or isinstance(valid, BaseModel)):
        made = copy(given)
        for name in [one.name for one in fields(valid)] if is_dataclass(valid) else type(valid).model_fields:
            object.__setattr__(made, name, _unconverted(getattr(given, name), getattr(valid, name)))
        return made
    if isinstance(given, dict) and type(valid) is dict:
        return {key: _unconverted(given[key], one) if key in given else one for key, one in valid.items()}
    if isinstance(given, list | tuple) and type(valid) in (list, tuple) and len(given) == len(valid):
        return type(valid)(map(_unconverted, given, valid))
    return given if type(given) is type(valid) and type(given) not in (set, frozenset, deque) else valid


def _as_json(tool: Tool, valid: Any) -> Any:
    try:
        result = tool.returns.dump_python(valid, mode="json", by_alias=True, warnings=False)
    except (PydanticSerializationError, UnicodeDecodeError):  # bytes that are not text
        result = to_jsonable_python(valid, bytes_mode="base64")
    json.dumps(result, ensure_ascii=False).encode()  # no store or prompt takes a lone surrogate
    return result


def _classes(tool: Tool) -> list[type]:
    """`Picture`, those that the return annotation holds, and the records that the tool's module names."""
    found = [one for one in list(getattr(tool.function, "__globals__", {}).values()) if is_record(one)]
    return [*found, *_annotated_classes(tool), Picture]


def _annotated_classes(tool: Tool) -> Iterator[type]:
    waiting: list[Any] = [tool.returns.core_schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict | list | tuple):
            waiting += part.values() if isinstance(part, dict) else part
        elif isinstance(part, type):
            yield part


def _annotation(tool: Tool) -> str:
    return re.sub(rf"{BOT_PREFIX.pattern}| at 0x\w+", "", repr(tool.hints.get("return")))


def _digest(result: Any) -> int:
    return crc32(json.dumps(result, sort_keys=True).encode())
