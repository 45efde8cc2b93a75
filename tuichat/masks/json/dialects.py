"""Schemas as people paste them: inside an API's wrapper, or with OpenAPI's `nullable`.

To JSON Schema these keys mean nothing, so a wrapper would let any value pass.
"""

from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

from tuichat.masks.errors import MaskError
from tuichat.masks.json.keywords import subschemas

_WRAPPERS = ("response_format", "format", "json_schema", "function")
_HOLDERS = ("schema", "parameters", "input_schema", "inputSchema", "parametersJsonSchema", "responseSchema")
_KINDS = ("function", "json_schema", "json_object", "custom")  # what a wrapper may call its "type"
_RULES = {*Draft4Validator.VALIDATORS, *Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
_REMARKS = {"id", "title", "description", "default", "examples", "definitions", "nullable", "deprecated"}
_REMARKS |= {"then", "else", "minContains", "maxContains"}  # idle without their partners
_REMARKS |= {"readOnly", "writeOnly", "contentEncoding", "contentMediaType", "contentSchema"}
_STAYING = {"$schema", "$id", "id", "$defs", "definitions", "$anchor", "description"}
_JOINING = {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}


def as_standard(schema: Any, exact: bool) -> Any:
    schema = _unwrapped(schema)
    if not isinstance(schema, dict):
        return schema
    if not exact and not schema.keys() & _RULES:
        for key in schema:
            if key not in _REMARKS and not key.startswith(("$", "x-")):
                raise MaskError(
                    f"{key!r} is no keyword of JSON Schema, so any value would fit: "
                    'fields go in {"type": "object", "properties": {...}}'
                )
    if not (exact and "$schema" in schema):  # it names a draft, and no draft has `nullable`
        for part in list(subschemas(schema)):
            if part.get("nullable") is True:
                _allow_null(part)
    return schema


def _unwrapped(schema: Any) -> Any:
    while isinstance(schema, dict):
        inner = [key for key in (*_HOLDERS, *_WRAPPERS) if isinstance(schema.get(key), dict)]
        kind = schema.get("type")
        if (schema.keys() - inner - ({"type"} if kind in _KINDS else set())) & _RULES:
            break
        if inner:
            schema = schema[inner[0]]
        elif isinstance(text := schema.get("text"), dict) and isinstance(text.get("format"), dict):
            schema = text
        elif kind == "json_object":
            return {"type": "object"}
        else:
            break
    return schema


def _allow_null(part: dict[str, Any]) -> None:
    del part["nullable"]
    if part.keys() & _JOINING or "type" not in part:
        rest = {key: part.pop(key) for key in list(part) if key not in _STAYING}
        part["anyOf"] = [rest, {"type": "null"}]
        return
    kinds = part["type"] if isinstance(part["type"], list) else [part["type"]]
    part["type"] = kinds if "null" in kinds else [*kinds, "null"]
    if isinstance(part.get("enum"), list) and None not in part["enum"]:
        part["enum"].append(None)
