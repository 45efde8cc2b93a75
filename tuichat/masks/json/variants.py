"""Takes the logic out of a schema: what is left is a list of variants, each a list of plain subschemas.

Every value that the schema allows satisfies all the subschemas of some variant. The reverse need not hold:
`oneOf` is read as `anyOf`, and what cannot be negated, or would multiply too far, is left to the final check.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tuichat.masks.errors import MaskError
from tuichat.masks.json.document import Document
from tuichat.masks.json.drafts import RULES
from tuichat.masks.json.keywords import CONTENTS, Schema, Subschema
from tuichat.masks.limits import MAX_JSON_NESTING, check_limit

Variant = tuple[Schema, ...]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_MAX_PRODUCT = 32
_MAX_VARIANTS = 2_000
_HINTS = {
    "object": {"properties", "required", "patternProperties", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "string": {"pattern", "minLength", "maxLength", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}


class Variants:
    def __init__(self, document: Document) -> None:
        self._document = document
        # By id. Each entry keeps its subschema alive, so that no id is ever used twice.
        self._known: dict[int, tuple[Subschema, list[Variant]]] = {}
        self._open: set[int] = set()

    def of(self, parts: Iterable[Subschema]) -> list[Variant]:
        found: list[Variant] = [()]
        for part in parts:
            found = _product(found, self._of_one(part))
        return found

    def listed(self, variant: Variant) -> list[Any] | None:
        """The values that fit, if `const` or `enum` names them."""
        lists = [[value] for value in values_of(variant, "const")] + values_of(variant, "enum")
        if not lists:
            return None
        shortest = min(lists, key=len)
        values: list[Any] = shortest
        for part in variant:
            # Testing each value against the very list that it came from would take quadratic time.
            rest = {key: value for key, value in part.items() if value is not shortest}
            if rest.keys() & RULES or CONTENTS in rest:
                values = [one for one in values if self._document.allows([rest], one)]
        return values

    def item(self, variant: Variant, index: int) -> list[Subschema]:
        """The subschemas of an array's item."""
        rows = ((part.get("prefixItems", ()), part.get("items", True)) for part in variant)
        return [firsts[index] if index < len(firsts) else rest for firsts, rest in rows]

    def member(self, variant: Variant, name: str) -> list[Subschema]:
        """The subschemas of an object's property."""
        if not self._document.allows(values_of(variant, "propertyNames"), name):
            return [False]
        found = []
        for part in variant:
            own = [part["properties"][name]] if name in part.get("properties", ()) else []
            patterns = part.get("patternProperties", {}).items()
            own += [one for pattern, one in patterns if re.search(pattern, name)]
            found += own or [part.get("additionalProperties", True)]
        return found

    def _of_one(self, part: Subschema) -> list[Variant]:
        if not isinstance(part, dict):
            return [()] if part else []
        key = id(part)
        if key in self._open:
            raise MaskError("its $refs go round in a circle without ever describing a value")
        if key not in self._known:
            self._open.add(key)
            check_limit("the nesting of $ref, allOf and anyOf", len(self._open), 2 * MAX_JSON_NESTING)
            found: list[Variant] = [(part,)]
            for options in self._choices(part):
                found = _product(found, [variant for option in options for variant in self._of_one(option)])
            self._open.remove(key)
            self._known[key] = (part, found)
        return self._known[key][1]

    def _choices(self, schema: Schema) -> Iterator[Iterable[Subschema]]:
        """Lists of subschemas; a value satisfies at least one of each list."""
        if "$ref" in schema:
            yield [self._document.follow(schema)]
        yield from ([one] for one in schema.get("allOf", ()))
        yield from (schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema)
        if "not" in schema:
            yield _failures(schema["not"])
        if "if" in schema and ("then" in schema or "else" in schema):
            met = [schema["if"], schema.get("then", True)]
            yield [{"allOf": met}, {"allOf": [{"not": schema["if"]}, schema.get("else", True)]}]
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needs in schema.get(keyword, {}).items():
                then = {"required": needs} if isinstance(needs, list) else needs
                yield [{"required": [name], "allOf": [then]}, {"properties": {name: False}}]


def _failures(schema: Subschema) -> Iterator[Subschema]:
    """The ways to break `schema`. True stands for a way that cannot be described."""
    if not isinstance(schema, dict):
        yield not schema
        return
    for keyword, value in schema.items():
        if keyword == "required":
            yield from ({"type": "object", "properties": {name: False}} for name in value)
        elif keyword == "properties":
            for name, inner in value.items():
                yield {"type": "object", "required": [name], "properties": {name: {"not": inner}}}
        elif keyword == "type":
            yield {"type": [kind for kind in TYPES if kind not in _types_named(value)]}
        elif keyword in _OPPOSITES:
            yield {"type": "number", _OPPOSITES[keyword]: value}
        elif keyword == "anyOf":
            yield {"allOf": [{"not": option} for option in value]}
        elif keyword in RULES:
            yield True


def _product(left: list[Variant], right: list[Variant]) -> list[Variant]:
    too_many = _MAX_VARIANTS if min(len(left), len(right)) == 1 else _MAX_PRODUCT
    if len(left) * len(right) > too_many:
        # These variants are given up, but the names of their properties must still count as listed.
        names = listed_names(tuple(part for variant in right for part in variant), ["properties"])
        right = [({"properties": dict.fromkeys(names, True)},)]
    return [tuple({id(part): part for part in one + other}.values()) for one in left for other in right]


def values_of(variant: Variant, keyword: str) -> list[Any]:
    return [part[keyword] for part in variant if keyword in part]


def listed_names(variant: Variant, keywords: Iterable[str] = ("properties", "required")) -> dict[str, None]:
    """The names of its properties, in order."""
    return {name: None for keyword in keywords for names in values_of(variant, keyword) for name in names}


def types_of(variant: Variant, guess: bool) -> set[str]:
    """With `guess`, a schema that has `properties` but no `type` is taken to want an object, and so on."""
    named = values_of(variant, "type")
    if guess and not named:
        keywords = {keyword for part in variant for keyword in part}
        named = [[kind for kind, hints in _HINTS.items() if hints & keywords] or TYPES]
    return set(TYPES).intersection(*map(_types_named, named))


def _types_named(kinds: str | Iterable[str]) -> set[str]:
    named = {kinds} if isinstance(kinds, str) else set(kinds)
    return named | {"integer"} if "number" in named else named
