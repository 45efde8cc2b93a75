"""JSON Schemas as servers take them, and the value inside a `{"value": ...}` reply.

A schema that is sent may allow more than its source, since every value is checked afterwards.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from tuichat.language.shapes import Shape
from tuichat.language.shapes.json_text import ungrouped
from tuichat.language.shapes.schemas import SchemaShape, closed_object
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import Either, Text
from tuichat.masks.json.keywords import subschemas
from tuichat.masks.regex import found_anywhere
from tuichat.models.remote.dialects import Dialect, Json

_LONGEST_PATTERN = 1000
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_LARGEST_COUNT = 999  # llama.cpp refuses a long repeat, and Ollama then crashes
_ESCAPED = '"\\' + "".join(map(chr, range(0x20)))
_KEPT = ("type", "enum", "description", "pattern", "multipleOf", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/([^/]+)")
_WRAPPER = re.compile(r'\s*\{\s*"value"\s*:\s*')
_MOST_OPTIONS = 250  # with a second spelling each, which stays within OpenAI's limit on an enum
_NUMBER = "-?[0-9][0-9,]*([.][0-9]+)?([eE]-?[0-9]+)?"  # in the syntax that Ollama reads

# Takes a `{"value": ...}` reply, and whether it was cut. Gives the same two for the value.
Unwrap = Callable[[str, bool], tuple[str, bool]]


class NotStrict(Exception):
    """The subset cannot say this without forbidding values that fit."""


def schema_for(shape: Shape[object], dialect: Dialect) -> tuple[Json, Unwrap | None] | None:
    """The schema to send, and what takes the value out of the reply. None if no schema would do."""
    if shape.constraint.json_schema is None:
        string = None if shape.is_free_text else _string_schema(shape)
        if string and shape.is_number and not dialect.strict_schemas:
            # Held to a string, a small model writes digits without end, or "null".
            string = {"anyOf": [{"type": "number"}, *[{"type": "null"}] * shape.accepts("null"), string]}
        return (wrapped(string), unwrapped_text) if string else None
    source = for_any_server(shape.constraint.json_schema)
    if not dialect.strict_schemas:
        return source, None
    is_exact = isinstance(shape, SchemaShape) and shape.compiled.is_exact
    try:
        return strict(source, drops_nulls=not is_exact), unwrapped
    except NotStrict:
        return None


def _string_schema(shape: Shape[object]) -> Json | None:
    start = shape.constraint.grammar.start
    options = start.parts if isinstance(start, Either) else (start,)
    texts = [option.text for option in options if isinstance(option, Text)]
    is_listed = len(texts) == len(options)
    if shape.reader and len(texts) <= _MOST_OPTIONS:
        others = [*(text[:1].swapcase() + text[1:] for text in texts), "None", "none", "N/A"]
        fitting = (text for text in others if (reading := shape.reader(text, True)) and reading.fits)
        texts = list(dict.fromkeys([*texts, *fitting]))
    words = [text for text in texts if not re.fullmatch(_NUMBER, text)]
    if shape.is_number and all(re.fullmatch(r"[\w /]+", word) for word in words):
        return {"type": "string", "pattern": f"^({'|'.join([_NUMBER, *words])})$"}
    if is_listed:
        return {"type": "string", "enum": texts}
    pattern = with_pattern(shape.constraint)
    return {"type": "string", **pattern} if pattern else None


def wrapped(schema: Json) -> Json:
    """A schema for `{"value": ...}`."""
    return closed_object({"value": schema})


def for_any_server(text: str) -> Json:
    """A schema that no server fails on, and that does not end an integer for a model that means 4.5."""
    schema: Json = json.loads(text)
    for part in list(subschemas(schema)):
        kinds = part.get("type")
        if isinstance(kinds, list):
            part["type"] = list(dict.fromkeys("number" if kind == "integer" else kind for kind in kinds))
        elif kinds == "integer":
            part["type"] = "number"
        for name in _COUNTS:
            if part.get(name, 0) > _LARGEST_COUNT:
                del part[name]
        if isinstance(written := part.pop("pattern", None), str):
            part |= with_pattern(Constraint.of(found_anywhere(written)[0]))
    return schema


def with_pattern(constraint: Constraint) -> Json:
    """Empty if no pattern would do.

    Ollama lays a pattern over the raw JSON, where one that takes quotes would never let the string end.
    """
    pattern = constraint.as_regex()
    if pattern is None or len(pattern) > _LONGEST_PATTERN or re.search(r"[{,][0-9]{4,}[,}]", pattern):
        return {}
    is_safe = not any(re.search(members, _ESCAPED) for members in re.findall(r"\[[^\]]+\]", pattern))
    return {"pattern": f"^{pattern}$"} if is_safe else {}


def strict(source: Json, drops_nulls: bool = True) -> Json:
    """`source` in OpenAI's strict subset: wrapped, since the root must be an object.

    Every property is required there, so an optional one becomes nullable, if the shape `drops_nulls` again.
    """
    definitions = {**source.get("definitions", {}), **source.get("$defs", {})}
    converted = {name: _strict(part, drops_nulls) for name, part in definitions.items()}
    return wrapped(_strict(source, drops_nulls)) | ({"$defs": converted} if converted else {})


def _strict(source: Any, drops_nulls: bool) -> Json:
    if not isinstance(source, dict):
        raise NotStrict
    if "$ref" in source:
        if not (match := _DEFINITION.fullmatch(source["$ref"])):
            raise NotStrict
        return {"$ref": f"#/$defs/{match[1]}"}
    options = source.get("anyOf") or source.get("oneOf")
    if options and "properties" not in source:
        return {"anyOf": [_strict(option, drops_nulls) for option in options]}
    schema = {key: source[key] for key in (*_KEPT, *_BOUNDS) if key in source}
    if source.get("format") in _FORMATS:
        schema["format"] = source["format"]
    if "const" in source:
        schema["enum"] = [source["const"]]
    kinds = _kinds(source, schema.get("enum", ()))
    if "object" in kinds:
        schema |= _strict_object(source, drops_nulls)
    if "array" in kinds:
        schema["items"] = _strict(None if "prefixItems" in source else source.get("items"), drops_nulls)
    return schema | {"type": kinds[0] if len(kinds) == 1 else kinds}


def _strict_object(source: Json, drops_nulls: bool) -> Json:
    properties, required = source.get("properties", {}), source.get("required", ())
    if not set(required) <= set(properties) or not (
        properties or source.get("additionalProperties") is False
    ):
        raise NotStrict
    converted = {name: _strict(part, drops_nulls) for name, part in properties.items()}
    for name, part in converted.items():
        if name not in required and "const" not in properties[name] and not _takes_null(part):
            if not drops_nulls:
                raise NotStrict
            converted[name] = {"anyOf": [part, {"type": "null"}]}
    return closed_object(converted)


def _kinds(source: Json, listed: Any) -> list[str]:
    kinds = source.get("type") or [_TYPES.get(type(value)) for value in listed]
    kinds = [kinds] if isinstance(kinds, str) else kinds or ["object"] * ("properties" in source)
    if not kinds or None in kinds:
        raise NotStrict
    return list(dict.fromkeys(kinds))


def _takes_null(schema: Json) -> bool:
    return "null" in schema.get("type", ()) or any(map(_takes_null, schema.get("anyOf", ())))


def unwrapped(text: str, is_cut: bool) -> tuple[str, bool]:
    """The JSON inside `{"value": ...}` as it was written, or as much of it as there is."""
    if not (start := _WRAPPER.match(text)):
        return text, is_cut
    with suppress(ValueError, RecursionError):
        json.loads(ungrouped(text))
        return text[start.end() : text.rindex("}")].rstrip(), False
    return text[start.end() :], is_cut


def unwrapped_text(text: str, is_cut: bool) -> tuple[str, bool]:
    """The string inside `{"value": "..."}`, or as much of it as there is before a cut."""
    inner, is_cut = unwrapped(text, is_cut)
    with suppress(ValueError):
        if inner.startswith('"'):
            return from_json(inner, allow_partial="trailing-strings" if is_cut else False), is_cut
    return inner, is_cut
