"""A tool call's arguments and result as JSON, the form in which they are recorded and compared."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tuichat.language.errors import ToolError
from tuichat.language.tools import Tool


def recorded_arguments(arguments: inspect.BoundArguments) -> dict[str, Any]:
    """The same in every process, so that a replay finds the call."""
    # Writing an iterator down would use it up.
    values = {
        name: _type_name(value) if isinstance(value, Iterator) else value
        for name, value in arguments.arguments.items()
    }
    plain: dict[str, Any] = to_jsonable_python(values, bytes_mode="base64", fallback=_type_name)
    _sort_sets(values, plain)
    return plain


def fits_format_1(arguments: inspect.BoundArguments, recorded: dict[str, Any]) -> bool:
    """History format 1 has a set in its process's own order, and a hole's `Decimal` as a float read it."""
    recorded = deepcopy(recorded)
    _sort_sets(arguments.arguments, recorded)
    return _same_as_floats(recorded_arguments(arguments), recorded)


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


def _sort_sets(value: Any, plain: Any) -> None:
    """Sorts each list in `plain` that was a set in `value`: a set's order differs between processes."""
    if isinstance(plain, list) and isinstance(value, list | tuple | set | frozenset):
        pairs = list(zip(value, plain, strict=False))
    elif isinstance(plain, dict) and isinstance(value, Mapping):
        pairs = list(zip(value.values(), plain.values(), strict=False))
    elif isinstance(plain, dict) and (is_dataclass(value) or isinstance(value, BaseModel)):
        fields = type(value).model_fields if isinstance(value, BaseModel) else {}
        names = {field.serialization_alias or name: name for name, field in fields.items()}
        pairs = [(getattr(value, names.get(key) or key, None), inner) for key, inner in plain.items()]
    else:
        return
    for pair in pairs:
        _sort_sets(*pair)
    if isinstance(value, set | frozenset):
        plain.sort(key=json.dumps)


def recorded_result(tool: Tool, value: Any) -> Any:
    try:
        valid = tool.returns.validate_python(value, from_attributes=True)
        recorded = tool.returns.dump_python(valid, mode="json", by_alias=True)
        result_value(tool, recorded)
    except (ValidationError, PydanticSerializationError, UnicodeError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ToolError(f"{tool.name} returned what does not fit its return annotation: {reason}") from None
    return recorded


def result_value(tool: Tool, recorded: Any) -> Any:
    return tool.returns.validate_json(json.dumps(recorded))
