"""A JSON Schema, ready to mask with and to check against."""

import json
from copy import deepcopy
from typing import Any

from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import NOTHING
from tuichat.masks.json.builder import Builder
from tuichat.masks.json.compiler import compile_schema
from tuichat.masks.json.document import Document, read_json, subschemas

_JOINING = {"allOf", "if", "dependencies", "dependentSchemas"}


class CompiledSchema:
    def __init__(self, text: str, exact: bool) -> None:
        self._document = Document(text)
        self.source = self._document.source
        builder = Builder(self._document, exact)
        grammar = compile_schema(builder)
        if grammar.start == NOTHING and not exact:  # the useful subset is empty, but the schema may not be
            exact, grammar = True, compile_schema(Builder(self._document, True))
        self.constraint = Constraint(grammar, json.dumps(_for_servers(self.source, exact)))
        self.constraint.check()

    def load(self, text: str) -> Any:
        """The value of `text`, or `MaskError` with the reason why the schema does not allow it."""
        value = read_json(text)
        self._document.check(value)
        return value


def _for_servers(source: Any, exact: bool) -> dict[str, Any]:
    """The useful subset as a schema, unless it is put together from parts that closing would set at odds."""
    schema: dict[str, Any] = deepcopy(source) if isinstance(source, dict) else {}
    parts = list(subschemas(schema))
    if exact or any(_is_assembled(part) for part in parts):
        return schema
    for part in parts:
        if isinstance(listed := part.get("properties"), dict) and isinstance(part.get("required", []), list):
            always = [name for name, inner in listed.items() if isinstance(inner, dict) and "const" in inner]
            if required := list(dict.fromkeys(part.get("required", []) + always)):
                part["required"] = required
            if set(required) <= set(listed) and part.get("minProperties", 0) <= len(listed):
                part.setdefault("additionalProperties", False)
    return schema


def _is_assembled(part: dict[str, Any]) -> bool:
    return bool(
        part.keys() & {"not", *_JOINING}
        or ("properties" in part and part.keys() & {"$ref", "anyOf", "oneOf"})
    )
