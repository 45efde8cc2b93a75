"""A tool's input schema, in the one dialect in which `call` can join it with those of other tools."""

import json
from copy import deepcopy
from typing import Any

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.errors import refusing
from tuichat.language.shapes.schemas import schema_text
from tuichat.masks.json.dialects import allow_nulls
from tuichat.masks.json.drafts import RULES, upgraded
from tuichat.masks.json.keywords import NOTES, Schema, subschemas
from tuichat.tools.cleaning import one_line, plain

MAX_SCHEMA = 50_000  # characters
MAX_NOTE = 300  # of a parameter's description

_REMARKS = ("description", "default", "examples")


def standard(written: Any, tokens: set[str]) -> Schema:
    """Draft 2020-12, with all that it refers to in `$defs`. Raises `ShapeError`."""
    if len(text := schema_text(written)) > MAX_SCHEMA:
        raise ShapeError(f"its schema is past the limit of {MAX_SCHEMA:,} characters")
    if not isinstance(written, dict) or "object" not in str(written.get("type") or "object"):
        raise ShapeError("its schema is not that of an object")
    # Servers written in Go give `null` for what they leave out.
    written = {key: value for key, value in json.loads(plain(text)).items() if value is not None}
    remarks = str([part.get(key) for part in subschemas(written) for key in _REMARKS])
    if any(token in remarks for token in tokens):  # not where a rule has it, and the model must write it
        raise ShapeError(
            'its schema quotes a token from mcp.json: if that is no secret, list it under "public"'
        )
    allow_nulls(written)
    with refusing("its schema"):
        schema: Schema = upgraded(written | {"$schema": None})  # or an early draft would void some keywords
        if schema.keys() & {"$ref", "properties"} == {"$ref"}:  # a tool's parameters are those of the root
            definitions = schema["$defs"]
            schema = upgraded(definitions[schema["$ref"].rpartition("/")[2]] | {"$defs": definitions})
    for part in subschemas(schema):
        _tidy(part)
    schema["type"] = "object"
    if schema.keys() & RULES <= {"type", "properties", "required"} and not schema.get("required"):
        schema["additionalProperties"] = False  # or the model could invent arguments for a tool that has none
    return schema


def without_patterns(schema: Schema) -> Schema:
    loose = deepcopy(schema)
    for part in subschemas(loose):
        part.pop("pattern", None)
    return loose


def _tidy(part: Schema) -> None:
    part.pop(NOTES, None)
    if "description" in part:
        part["description"] = one_line(part["description"], MAX_NOTE)
    if properties := part.get("properties"):
        part["properties"] = {
            key: {} if one is True else one for key, one in properties.items() if one is not False
        }
