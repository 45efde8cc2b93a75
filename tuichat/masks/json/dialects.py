"""Schemas as people paste them: inside an API's wrapper, with OpenAPI's `nullable`, or JavaScript's regexes.

To JSON Schema the keys of a wrapper mean nothing, so it would let any value pass.
"""

import re
from contextlib import suppress
from typing import Any

import regex  # type: ignore[import-untyped, unused-ignore]
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

from tuichat.masks.charsets import unicode_set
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
_PIECE = re.compile(r"\\[pP]\{[^}]*\}|\\u\{\w+\}|\\c[A-Za-z]|\\k<\w+>|\\.|\(\?<(?=\w)|\[\^\]|.", re.DOTALL)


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
        allow_nulls(schema)
    return schema


def allow_nulls(schema: Any) -> None:
    """Rewrites OpenAPI's `nullable` in place."""
    for part in list(subschemas(schema)):
        if part.get("nullable") is True:
            _allow_null(part)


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


def for_python(pattern: str) -> str:
    """Rewrites a regex of JavaScript's where Python's `re` cannot read it."""
    pieces, in_class = [], False
    for piece in _PIECE.findall(pattern):
        pieces.append(_rewritten(piece, in_class))
        in_class = piece == "[" or (in_class and not piece.endswith("]")) or (in_class and piece == r"\]")
    return "".join(pieces)


def _rewritten(piece: str, in_class: bool) -> str:
    if len(piece) <= 2:
        return piece
    if piece[:2] in (r"\p", r"\P"):
        members = _members(piece)
        return members if in_class else f"[{members}]"
    if piece.startswith(r"\u"):
        return f"\\U{piece[3:-1]:0>8}"
    if piece.startswith(r"\c"):
        return f"\\x{ord(piece[2]) % 32:02x}"
    if piece.startswith(r"\k"):
        return f"(?P={piece[3:-1]})"
    return piece if in_class else "(?P<" if piece == "(?<" else r"[\s\S]"


def _members(escape: str) -> str:
    with suppress(regex.error):
        if re.fullmatch(r"[\w=]+", escape[3:-1]):
            return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in unicode_set(escape))
    raise MaskError(f"a pattern uses {escape}, which is no property of Unicode")
