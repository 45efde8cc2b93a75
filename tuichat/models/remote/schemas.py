"""JSON Schemas in OpenAI's strict subset, and the conversion of a reply back to the original schema.

A strict schema may allow more than its source, since every value is checked afterwards.
"""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from tuichat.models.remote.connection import Json

_KEPT = ("type", "enum", "description", "pattern", "multipleOf", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/([^/]+)")
_WRAPPER = re.compile(r'\s*\{\s*"value"\s*:\s*')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|[,:]|\s+', re.DOTALL)


class NotStrict(Exception):
    """The subset cannot say this without forbidding values that fit."""


def wrapped(schema: Json) -> Json:
    """A schema for `{"value": ...}`."""
    return _closed({"value": schema})


def _closed(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


class StrictSchema:
    """Always wrapped, since the root must be an object. Optional properties become nullable ones."""

    def __init__(self, source: Json) -> None:
        self._optional: set[str] = set()
        self.schema = wrapped(self._convert(source))
        definitions = {**source.get("definitions", {}), **source.get("$defs", {})}
        if definitions:
            self.schema["$defs"] = {name: self._convert(part) for name, part in definitions.items()}

    def _convert(self, source: Any) -> Json:
        if not isinstance(source, dict):
            raise NotStrict
        if "$ref" in source:
            if not (match := _DEFINITION.fullmatch(source["$ref"])):
                raise NotStrict
            return {"$ref": f"#/$defs/{match[1]}"}
        options = source.get("anyOf") or source.get("oneOf")
        if options and "properties" not in source:
            return {"anyOf": [self._convert(option) for option in options]}
        schema = {key: source[key] for key in (*_KEPT, *_BOUNDS) if key in source}
        if source.get("format") in _FORMATS:
            schema["format"] = source["format"]
        if "const" in source:
            schema["enum"] = [source["const"]]
        kinds = _kinds(source, schema.get("enum", ()))
        if "object" in kinds:
            schema |= self._object(source)
        if "array" in kinds:
            schema["items"] = self._convert(None if "prefixItems" in source else source.get("items"))
        return schema | {"type": kinds[0] if len(kinds) == 1 else kinds}

    def _object(self, source: Json) -> Json:
        properties, required = source.get("properties", {}), source.get("required", ())
        if not set(required) <= set(properties) or not (
            properties or source.get("additionalProperties") is False
        ):
            raise NotStrict
        converted = {name: self._convert(part) for name, part in properties.items()}
        for name, part in converted.items():
            if name not in required and "const" not in properties[name] and not _takes_null(part):
                self._optional.add(name)
                converted[name] = {"anyOf": [part, {"type": "null"}]}
        return _closed(converted)

    def readings(self, text: str) -> list[str]:
        """What `text` may stand for: with the nulls that mean "left out" dropped, or as it is."""
        inner = unwrapped(text)
        with suppress(ValueError):
            return [json.dumps(self._without_nulls(from_json(inner)), ensure_ascii=False), inner]
        return [inner]

    def _without_nulls(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._without_nulls(item) for item in value]
        if isinstance(value, dict):
            kept = (name for name in value if value[name] is not None or name not in self._optional)
            return {name: self._without_nulls(value[name]) for name in kept}
        return value


def _kinds(source: Json, listed: Any) -> list[str]:
    kinds = source.get("type") or [_TYPES.get(type(value)) for value in listed]
    kinds = [kinds] if isinstance(kinds, str) else kinds or ["object"] * ("properties" in source)
    if not kinds or None in kinds:
        raise NotStrict
    return list(dict.fromkeys(kinds))


def _takes_null(schema: Json) -> bool:
    return "null" in schema.get("type", ()) or any(map(_takes_null, schema.get("anyOf", ())))


def unwrapped(text: str) -> str:
    """The JSON inside `{"value": ...}`, or as much of it as there is."""
    start = _WRAPPER.match(text)
    inner = text[start.end() :] if start else text
    with suppress(ValueError, RecursionError):
        return inner[: json.JSONDecoder().raw_decode(inner)[1]]
    return inner


def unwrapped_text(text: str) -> list[str]:
    """The string inside `{"value": "..."}`, or as much of it as there is."""
    with suppress(ValueError):
        value = from_json(unwrapped(text), allow_partial="trailing-strings")
        return [value if isinstance(value, str) else json.dumps(value)]
    return [text]


def respaced(text: str) -> str:
    """JSON, whole or begun, as a local model writes it: a space after `,` and `:`, and nothing escaped."""

    def written(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] != '"':
            return "" if token.isspace() else token + " "
        with suppress(ValueError):
            return json.dumps(from_json(token), ensure_ascii=False)
        return token

    return _JSON_TOKEN.sub(written, text)
