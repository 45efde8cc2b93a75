"""Turns a schema into a grammar whose terminals are JSON's tokens.

With `exact`, the grammar allows every value that the schema does, with its keys in any order. Without, it
allows the useful subset. Either may allow more than the schema: the final check has the last word.
"""

import json
import re
from typing import Any

from tuichat.masks import numbers
from tuichat.masks.expressions import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Expression,
    Lexeme,
    Ref,
    Text,
    both,
    chain,
    either,
    joined,
    lexeme,
    literal,
    negated,
    optional,
    repeat,
    separated,
    unordered,
)
from tuichat.masks.json import scalars
from tuichat.masks.json.document import Document, Part
from tuichat.masks.json.variants import TYPES, Variant, Variants, values_of
from tuichat.masks.limits import MAX_RULES, check_limit
from tuichat.masks.regex import found_anywhere
from tuichat.masks.rules import Grammar

COMMA, COLON = Lexeme(Text(", ")), Lexeme(Text(": "))
_HINTS = {
    "object": {"properties", "required", "patternProperties", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "string": {"pattern", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}


class Compiler:
    def __init__(self, document: Document, exact: bool) -> None:
        self._document = document
        self._exact = exact
        self._variants = Variants(document)
        self._refs: dict[tuple[int, ...], Ref] = {}
        self._waiting: list[tuple[str, tuple[Part, ...]]] = []
        self._rules: dict[str, Expression] = {}
        self.has_free_keys = False  # which a model could write twice

    def grammar(self) -> Grammar:
        start = self._value([self._document.root])
        for name, parts in self._waiting:  # it grows as the rules are written
            self._rules[name] = either(*map(self._variant, self._variants.of(parts)))
        return Grammar.of(start, self._rules)

    def _value(self, parts: list[Part]) -> Expression:
        """The rule for values that satisfy all of `parts`."""
        if any(part.schema is False for part in parts):
            return NOTHING
        kept = {id(part.schema): part for part in parts if part.schema not in (True, {})}
        key = tuple(kept)
        if key not in self._refs:
            check_limit("the number of its subschemas", len(self._refs), MAX_RULES)
            self._refs[key] = Ref(f"value-{len(self._refs)}")
            self._waiting.append((self._refs[key].name, tuple(kept.values())))
        return self._refs[key]

    def _named(self, body: Expression) -> Ref:
        name = f"more-{len(self._rules)}"
        self._rules[name] = body
        return Ref(name)

    def _variant(self, variant: Variant) -> Expression:
        if (listed := self._listed(variant)) is not None:
            texts = lexeme(either(*(_dumped(value) for value in listed if isinstance(value, str))))
            return either(texts, *(self._constant(value) for value in listed if not isinstance(value, str)))
        types = self._types(variant)
        return either(
            lexeme(scalars.quoted(scalars.string_content(variant))) if "string" in types else NOTHING,
            lexeme(scalars.number(variant, "number" not in types, self._exact))
            if "integer" in types
            else NOTHING,
            self._object(variant) if "object" in types else NOTHING,
            self._array(variant) if "array" in types else NOTHING,
            Lexeme(either(Text("true"), Text("false"))) if "boolean" in types else NOTHING,
            Lexeme(Text("null")) if "null" in types else NOTHING,
        )

    def _listed(self, variant: Variant) -> list[Any] | None:
        """The values that fit, if `const` or `enum` names them."""
        lists = [[value] for value in values_of(variant, "const")] + values_of(variant, "enum")
        if not lists:
            return None
        values: list[Any] = min(lists, key=len)
        for part in variant:
            # Testing each value against the very list that it came from would take quadratic time.
            rest = {key: value for key, value in part.schema.items() if key != "enum" or value is not values}
            if rest.keys() & self._document.keywords:
                values = [
                    value for value in values if self._document.allows(part._replace(schema=rest), value)
                ]
        return values

    def _types(self, variant: Variant) -> set[str]:
        types = set(TYPES)
        named = [{kinds} if isinstance(kinds, str) else set(kinds) for kinds in values_of(variant, "type")]
        if not named and not self._exact:
            keywords = {keyword for part in variant for keyword in part.schema}
            named = [{kind for kind, hints in _HINTS.items() if hints & keywords} or types]
        for kinds in named:
            types &= kinds | ({"integer"} if "number" in kinds else set())
        return types

    def _constant(self, value: Any) -> Expression:
        if isinstance(value, dict):
            members = [
                chain(self._constant(key), COLON, self._constant(inner)) for key, inner in value.items()
            ]
            return _within(
                "{}", unordered(members, [], NOTHING, COMMA) if self._exact else joined(members, COMMA)
            )
        if isinstance(value, list):
            return _within("[]", joined(map(self._constant, value), COMMA))
        if self._exact and isinstance(value, int | float) and not isinstance(value, bool):
            return Lexeme(either(_dumped(value), numbers.spellings(value)))
        return Lexeme(_dumped(value))

    def _array(self, variant: Variant) -> Expression:
        low, high = scalars.counts(variant, "Items")
        layouts = [(part, *_layout(part.schema)) for part in variant]
        fixed = max((len(first) for _, first, _ in layouts), default=0)

        def parts_at(index: int) -> list[Part]:
            inside = self._document.inside
            return [
                inside(part, first[index] if index < len(first) else rest) for part, first, rest in layouts
            ]

        if high is not None and high < low:
            return NOTHING
        if any(values_of(variant, "uniqueItems")) and not fixed and low <= 1 and high is None:
            distinct = self._distinct(parts_at(0), at_least_one=low == 1)
            if distinct is not None:
                return _within("[]", distinct)
        fixed = min(max(fixed, 1), fixed + 1 if high is None else high)
        later = chain(COMMA, self._value(parts_at(fixed)))
        items = repeat(later, max(low - fixed, 0), None if high is None else high - fixed)
        for index in reversed(range(fixed)):
            items = chain(COMMA if index else EMPTY, self._value(parts_at(index)), items)
            items = items if index < low else optional(self._named(items))
        return _within("[]", items)

    def _distinct(self, parts: list[Part], at_least_one: bool) -> Expression | None:
        """Items from a short list, each at most once."""
        lists = [self._listed(variant) for variant in self._variants.of(tuple(parts))]
        if len(lists) != 1 or lists[0] is None or len(lists[0]) > 32:
            return None
        items = list(dict.fromkeys(map(self._constant, lists[0])))
        if not at_least_one:
            return unordered([], items, NOTHING, COMMA)
        return either(*(unordered([one], [o for o in items if o != one], NOTHING, COMMA) for one in items))

    def _object(self, variant: Variant) -> Expression:
        required = dict.fromkeys(name for names in values_of(variant, "required") for name in names)
        listed = (
            dict.fromkeys(name for names in values_of(variant, "properties") for name in names) | required
        )
        low, high = scalars.counts(variant, "Properties")
        if high is not None and high < max(low, len(required)):
            return NOTHING
        members, needed = [], []
        for name in listed:
            parts = self._parts_named(variant, name)
            needed.append(name in required or (not self._exact and self._is_const(parts)))
            members.append(chain(Lexeme(_dumped(name)), COLON, self._value(parts)))
        extra = self._extra_member(variant, list(listed), wanted=low > len(listed))
        if extra == NOTHING and low >= len(listed):
            needed, members = [True] * len(listed), members if low == len(listed) else [NOTHING]
        if not members:
            return _within("{}", separated(extra, COMMA, low, high))
        if self._exact:
            others = [member for member, must in zip(members, needed, strict=False) if not must]
            firsts = [member for member, must in zip(members, needed, strict=False) if must]
            return _within("{}", unordered(firsts + members[len(needed) :], others, extra, COMMA))
        return _within("{}", self._in_order(members, needed + [True] * (len(members) - len(needed)), extra))

    def _parts_named(self, variant: Variant, name: str) -> list[Part]:
        found = []
        for part in variant:
            schema, inside = part.schema, self._document.inside
            own = [schema["properties"][name]] if name in schema.get("properties", ()) else []
            own += [
                one for pattern, one in schema.get("patternProperties", {}).items() if _finds(pattern, name)
            ]
            found += [inside(part, one) for one in own or [schema.get("additionalProperties", True)]]
            if "propertyNames" in schema and not self._document.allows(
                inside(part, schema["propertyNames"]), name
            ):
                found.append(inside(part, False))
        return found

    def _is_const(self, parts: list[Part]) -> bool:
        variants = self._variants.of(tuple(parts))
        return (
            len(variants) == 1 and bool(values_of(variants[0], "const")) and bool(self._listed(variants[0]))
        )

    def _extra_member(self, variant: Variant, listed: list[str], wanted: bool) -> Expression:
        """A member whose key is not listed."""
        inside = self._document.inside
        keys = both(negated(either(*map(literal, listed))), self._keys(variant))
        options, unmatched = [], keys
        for part in variant:
            for pattern, schema in part.schema.get("patternProperties", {}).items():
                matching, precise = found_anywhere(pattern)
                others = [other for other in variant if "patternProperties" not in other.schema]
                options.append((both(keys, matching), [inside(part, schema), *self._additional(others)]))
                unmatched = both(unmatched, negated(matching)) if precise else unmatched
        if self._exact or wanted or not _lists_its_properties(variant):
            options.append((unmatched, self._additional(variant)))
        values = ((key, self._value(parts)) for key, parts in options)
        extra = either(
            *(chain(lexeme(scalars.quoted(key)), COLON, value) for key, value in values if value != NOTHING)
        )
        self.has_free_keys |= extra != NOTHING
        return extra

    def _additional(self, parts: Variant | list[Part]) -> list[Part]:
        return [self._document.inside(part, part.schema.get("additionalProperties", True)) for part in parts]

    def _keys(self, variant: Variant) -> Expression:
        parts = [self._document.inside(part, part.schema.get("propertyNames", True)) for part in variant]
        options = []
        for names in self._variants.of(tuple(parts)):
            listed = self._listed(names)
            texts = (literal(value) for value in listed or () if isinstance(value, str))
            options.append(scalars.string_content(names) if listed is None else either(*texts))
        return either(*options) if parts else ANYTHING

    def _in_order(self, members: list[Expression], needed: list[bool], extra: Expression) -> Expression:
        """Any optional member before the first needed one may be the one that has no comma before it."""
        rest = repeat(chain(COMMA, extra))
        firsts = [EMPTY, chain(extra, rest)]
        for member, must in zip(reversed(members), reversed(needed), strict=True):
            rest = rest if rest == EMPTY else self._named(rest)
            firsts = [chain(member, rest)] if must else [*firsts, chain(member, rest)]
            rest = chain(chain(COMMA, member) if must else optional(chain(COMMA, member)), rest)
        return either(*firsts)


def _lists_its_properties(variant: Variant) -> bool:
    """Does it name its properties, and say nothing of others?"""
    if any(other is not False for other in values_of(variant, "additionalProperties")):
        return False
    naming = (part for part in variant if not part.derived)
    return any("properties" in part.schema or "patternProperties" in part.schema for part in naming)


def _finds(pattern: str, name: str) -> bool:
    found_anywhere(pattern)  # says what is wrong with an invalid one
    return re.search(pattern, name) is not None


def _layout(schema: dict[str, Any]) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and of the rest."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems", True)
    return schema.get("prefixItems", []), schema.get("items", True)


def _dumped(value: Any) -> Expression:
    return Text(json.dumps(value, ensure_ascii=False))


def _within(brackets: str, content: Expression) -> Expression:
    return chain(Lexeme(Text(brackets[0])), content, Lexeme(Text(brackets[1])))
