"""A JSON Schema, ready to mask with and to check against."""

import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import reduce
from itertools import chain, repeat
from operator import getitem
from typing import Any, NamedTuple

from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import NOTHING, Expression, either, literal
from tuichat.masks.json.builder import Builder
from tuichat.masks.json.compiler import compile_schema
from tuichat.masks.json.document import Document, Subschema, read_json
from tuichat.masks.json.keywords import NOTES, Content, Omit, subschemas
from tuichat.masks.json.scalars import number, string_content
from tuichat.masks.json.variants import values_of
from tuichat.masks.json.writer import Unpack, Writer

_JOINING = {"allOf", "if", "dependencies", "dependentSchemas"}


class Single(NamedTuple):
    """All that a schema allows, where that is one number or one string."""

    expression: Expression  # of the number's digits, or of the string's content
    is_number: bool
    takes_null: bool


class CompiledSchema:
    def __init__(self, text: str, exact: bool, contents: Mapping[str, Content]) -> None:
        self._document = Document(text, exact, contents)
        self.source = self._document.source
        builder = Builder(self._document, exact)
        grammar = compile_schema(builder)
        if grammar.start == NOTHING and not exact:  # the useful subset is empty, but the schema may not be
            exact, grammar = True, compile_schema(Builder(self._document, True))
        self.is_exact = exact
        self.constraint = Constraint(grammar, json.dumps(_for_servers(self.source, exact)))
        self.constraint.check()

    def check(self, text: str) -> set[tuple[str | int, ...]]:
        """Raises `MaskError` unless the schema allows `text`, once the properties that it returns are left
        out: those that are `null` where they may be absent but not null."""
        value = read_json(text)
        try:
            self._document.check(value)
        except MaskError as refusal:
            if self.is_exact or not (absent := self._document.stray_nulls(value)):
                raise
            for *steps, key in absent:
                del reduce(getitem, steps, value)[key]
            if not self._document.allows(self._document.root, value):
                raise refusal from None
            return absent
        return set()

    def arranged(self, value: Any, unpack: Unpack, omit: Omit) -> Any:
        """`value` as JSON data, in the order that the mask wants."""
        writer = Writer(Builder(self._document, self.is_exact), unpack, omit)
        return writer.arranged([self._document.root], value)

    def single(self) -> Single | None:
        """For a schema in which each subschema has at most one `type`, as Pydantic writes them."""
        builder, found = Builder(self._document, False), []
        for variant in builder.variants.of([self._document.root]):
            kind, listed = str(next(iter(values_of(variant, "type")), None)), builder.listed(variant)
            if kind == "string":
                found.append(
                    (kind, string_content(variant) if listed is None else either(*map(literal, listed)))
                )
            elif kind in ("integer", "number") and listed is None:
                found.append(("number", number(variant, kind == "integer", False)))
            else:
                found.append((kind if kind == "null" else "other", NOTHING))
        kinds = {kind for kind, _ in found}
        if kinds - {"null"} not in ({"string"}, {"number"}):
            return None
        return Single(either(*(expression for _, expression in found)), "number" in kinds, "null" in kinds)

    def converted(self, value: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Any:
        """A value that fits, with each part passed through the readers that its subschema's notes name."""
        document = self._document

        def convert(part: Subschema, value: Any) -> Any:
            schema = part.schema
            if not isinstance(schema, dict):
                return value
            if "$ref" in schema:
                value = convert(document.follow(part), value)
            elif "anyOf" in schema:
                options = (document.inside(part, option) for option in schema["anyOf"])
                fitting = [option for option in options if document.allows(option, value)]
                value = convert(max(fitting, key=lambda option: known_keys(option, value)), value)
            elif isinstance(value, dict):
                listed, others = schema.get("properties", {}), schema.get("additionalProperties")
                value = {
                    key: convert(document.inside(part, listed.get(key, others)), value[key]) for key in value
                }
            elif isinstance(value, list):
                items = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
                value = [convert(document.inside(part, next(items)), one) for one in value]
            for key in schema.get(NOTES, ()):
                value = readers[key](value) if key in readers else value
            return value

        def known_keys(part: Subschema, value: Any) -> int:
            """Of several records that fit, Pydantic too takes the one that uses the most."""
            schema = (document.follow(part) if "$ref" in part.schema else part).schema
            return len(value.keys() & schema.get("properties", ())) if isinstance(value, dict) else 0

        return convert(document.root, value)


def _for_servers(source: Any, exact: bool) -> dict[str, Any]:
    """The useful subset as a schema, unless it is put together from parts that closing would set at odds."""
    schema: dict[str, Any] = deepcopy(source) if isinstance(source, dict) else {}
    parts = list(subschemas(schema))
    for part in parts:
        part.pop(NOTES, None)
    if exact or any(_is_assembled(part) for part in parts):
        return schema
    for part in parts:
        if isinstance(listed := part.get("properties"), dict) and isinstance(part.get("required", []), list):
            always = [name for name, inner in listed.items() if isinstance(inner, dict) and "const" in inner]
            if required := list(dict.fromkeys(part.get("required", []) + always)):
                part["required"] = required
            if listed and set(required) <= set(listed) and part.get("minProperties", 0) <= len(listed):
                part.setdefault("additionalProperties", False)
    return schema


def _is_assembled(part: dict[str, Any]) -> bool:
    return bool(
        part.keys() & {"not", *_JOINING}
        or ("properties" in part and part.keys() & {"$ref", "anyOf", "oneOf"})
    )
