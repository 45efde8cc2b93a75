"""A tool's input schema, in the one dialect in which `call` can join it with those of other tools."""

import json
from copy import deepcopy
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.schemas import schema_text
from tuichat.masks.json.keywords import NOTES, subschemas
from tuichat.tools.cleaning import one_line, plain

Schema = dict[str, Any]

MAX_SCHEMA = 50_000  # characters
MAX_NOTE = 300  # of a parameter's description

_DROPPED = ("$schema", "$id", "$anchor", "$defs", "definitions", "title", NOTES)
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
    resolver = Registry().with_resource("", DRAFT202012.create_resource(written)).resolver()
    names: dict[str, str] = {}  # in `$defs`, by the reference as it was written
    definitions: Schema = {}

    def convert(source: Any) -> Any:
        schema = deepcopy(source)
        for part in subschemas(schema):
            _upgrade(part)
            if isinstance(ref := part.get("$ref"), str):
                part["$ref"] = f"#/$defs/{names.get(ref) or define(ref)}"
        return schema

    def define(ref: str) -> str:
        stem = "".join(filter(str.isalnum, ref.rpartition("/")[2])) or "Arguments"
        name = names[ref] = f"{stem}_{len(names)}" if stem in names.values() else stem
        target = convert(resolver.lookup(ref).contents)
        definitions[name] = target if isinstance(target, dict) else {"allOf": [target]}
        return name

    try:
        root = (
            resolver.lookup(written["$ref"]).contents
            if written.keys() & {"$ref", "properties"} == {"$ref"}
            else written
        )
        schema: Schema = convert(root) | {"type": "object"} | ({"$defs": definitions} if definitions else {})
    except (Unresolvable, ValueError, TypeError, AttributeError, RecursionError):
        raise ShapeError("its schema has a $ref that leads to no schema within it") from None
    if error := best_match(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema)):
        raise ShapeError(f"its schema is invalid at {error.json_path}")
    rules = schema.keys() & Draft202012Validator.VALIDATORS
    if rules <= {"type", "properties", "required"} and not schema.get("required"):
        schema["additionalProperties"] = False  # or the model could invent arguments for a tool that has none
    return schema


def without_patterns(schema: Schema) -> Schema:
    loose = deepcopy(schema)
    for part in subschemas(loose):
        part.pop("pattern", None)
    return loose


def _upgrade(part: Schema) -> None:
    for keyword in _DROPPED:
        part.pop(keyword, None)
    if isinstance(part.get("description"), str):
        part["description"] = one_line(part["description"], MAX_NOTE)
    if isinstance(properties := part.get("properties"), dict):
        part["properties"] = {
            key: {} if one is True else one for key, one in properties.items() if one is not False
        }
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
        if "additionalItems" in part:
            part["items"] = part.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
