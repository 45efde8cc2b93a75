"""Turns a schema into a grammar whose terminals are JSON's tokens, or those of other punctuation.

With `exact`, the grammar allows every value that the schema does, with its keys in any order. Without, it
allows the useful subset. Either may allow more than the schema: the final check has the last word.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tuichat.masks.expressions import (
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
from tuichat.masks.json.document import Document
from tuichat.masks.json.keywords import Subschema
from tuichat.masks.json.punctuation import JSON, Punctuation
from tuichat.masks.json.scalars import counts, number, string_content
from tuichat.masks.json.variants import Variant, Variants, listed_names, types_of, values_of
from tuichat.masks.limits import MAX_RULES, check_limit
from tuichat.masks.numbers import equal_to
from tuichat.masks.regex import found_anywhere
from tuichat.masks.rules import Grammar

_MAX_DISTINCT = 32


class Compiler:
    def __init__(self, document: Document, exact: bool) -> None:
        self.document = document
        self.variants = Variants(document)
        self._exact = exact
        self._rules: dict[str, Expression] = {}
        self._wanted: list[tuple[str, list[Subschema], Punctuation]] = []  # the rules that `value` promised
        self._refs: dict[tuple[object, ...], Ref] = {}

    def grammar(self, start: Expression | None = None) -> Grammar:
        """Of the whole schema, or of a `start` that is built on `value`."""
        start = start or self.value([self.document.root], JSON)
        for name, parts, style in self._wanted:  # it grows as the rules are written
            options = [
                style.ended(one)
                for variant in self.variants.of(parts)
                for one in self._options(variant, style)
            ]
            tokens = lexeme(either(*(one.body for one in options if isinstance(one, Lexeme))))
            self._rules[name] = either(tokens, *(one for one in options if not isinstance(one, Lexeme)))
        return Grammar.of(start, self._rules)

    def value(self, parts: Iterable[Subschema], style: Punctuation) -> Expression:
        """The rule for values that satisfy all of `parts`."""
        kept = {id(part): part for part in parts if part not in (True, {})}
        if id(False) in kept:
            return NOTHING
        key = (style, *kept)
        if key not in self._refs:
            check_limit("the number of its subschemas", len(self._refs), MAX_RULES)
            self._refs[key] = Ref(f"value-{len(self._refs)}")
            self._wanted.append((self._refs[key].name, list(kept.values()), style))
        return self._refs[key]

    def _options(self, variant: Variant, style: Punctuation) -> list[Expression]:
        if (listed := self.variants.listed(variant)) is not None:
            return [self._constant(value, style) for value in listed]
        types = types_of(variant, guess=not self._exact)
        makers: dict[str, Callable[[], Expression]] = {
            "string": lambda: style.string(string_content(variant)),
            "integer": lambda: lexeme(number(variant, "number" not in types, self._exact)),
            "object": lambda: style.within("{}", self._members(variant, style)),
            "array": lambda: style.within("[]", self._items(variant, style)),
            "boolean": lambda: Lexeme(either(style.word(True).body, style.word(False).body)),
            "null": lambda: style.word(None),
        }
        return [make() for kind, make in makers.items() if kind in types]

    def _constant(self, value: Any, style: Punctuation) -> Expression:
        def inner(one: Any) -> Expression:
            return style.inner.ended(self._constant(one, style.inner))

        if isinstance(value, dict):
            members = [style.member(Text(key), inner(one)) for key, one in value.items()]
            return style.within(
                "{}", unordered(members, [], NOTHING, style.comma, in_order=self._in_order(style))
            )
        if isinstance(value, list):
            return style.within("[]", joined((style.item(inner(one)) for one in value), style.comma))
        if self._exact and isinstance(value, int | float) and not isinstance(value, bool):
            return Lexeme(either(style.word(value).body, equal_to(value)))
        return style.string(Text(value)) if isinstance(value, str) else style.word(value)

    def _items(self, variant: Variant, style: Punctuation) -> Expression:
        low, high = counts(variant, "Items")
        if high is not None and high < low:
            return NOTHING
        placed = max(map(len, values_of(variant, "prefixItems")), default=0)
        if any(values_of(variant, "uniqueItems")) and not placed and low <= 1 and high is None:
            lists = list(map(self.variants.listed, self.variants.of(self.variants.item(variant, 0))))
            if len(lists) == 1 and lists[0] is not None and len(lists[0]) <= _MAX_DISTINCT:
                distinct = dict.fromkeys(style.item(self._constant(value, style.inner)) for value in lists[0])
                return unordered([], distinct, NOTHING, style.comma, may_be_empty=not low)
        placed = max(placed, 1)  # the first item has no comma, so it always has a place of its own
        placed = placed if high is None else min(placed, high)
        later = chain(style.comma, style.item(self.value(self.variants.item(variant, placed), style.inner)))
        items = repeat(later, max(low - placed, 0), None if high is None else high - placed)
        for index in reversed(range(placed)):
            rule = Ref(f"more-{len(self._rules)}")
            one = style.item(self.value(self.variants.item(variant, index), style.inner))
            self._rules[rule.name] = chain(style.comma if index else EMPTY, one, items)
            items = rule if index < low else optional(rule)
        return items

    def _members(self, variant: Variant, style: Punctuation) -> Expression:
        required, listed = listed_names(variant, ["required"]), listed_names(variant)
        low, high = counts(variant, "Properties")
        extra = self.extra_member(variant, style)
        if (high is not None and high < max(low, len(required))) or (extra == NOTHING and low > len(listed)):
            return NOTHING
        if not listed:
            return separated(extra, style.comma, low, high)
        needed, others, null = [], [], style.inner.ended(style.inner.word(None))
        for name in listed:
            parts = self.variants.member(variant, name)
            value = self.value(parts, style.inner)
            if name in required or (extra == NOTHING and low == len(listed)) or self.is_always_written(parts):
                needed.append(style.member(Text(name), value))
            elif value != NOTHING:
                # A model that has begun a key and has nothing to say would otherwise have to invent a value.
                others.append(style.member(Text(name), value if self._exact else either(value, null)))
        return unordered(
            needed, others, extra, style.comma, in_order=self._in_order(style), may_be_empty=not low
        )

    def _in_order(self, style: Punctuation) -> bool:
        """Only JSON is steered so: Gemma's template, for one, sorts the keys."""
        return not self._exact and style == JSON

    def is_always_written(self, parts: list[Subschema]) -> bool:
        """A `const` property is what tells one kind of object from another."""
        found = [] if self._exact else self.variants.of(parts)
        return len(found) == 1 and bool(values_of(found[0], "const") and self.variants.listed(found[0]))

    def extra_member(self, variant: Variant, style: Punctuation = JSON) -> Expression:
        """A member whose key is not listed."""
        listed, others = listed_names(variant), values_of(variant, "additionalProperties")
        names = map(self.texts, self.variants.of(values_of(variant, "propertyNames")))
        keys = unmatched = both(negated(either(*map(literal, listed))), either(*names))
        plain = tuple(part for part in variant if "patternProperties" not in part)
        options = []
        for patterns in values_of(variant, "patternProperties"):
            for pattern, schema in patterns.items():
                matching, precise = found_anywhere(pattern)
                parts = [schema, *values_of(plain, "additionalProperties")]
                options.append((both(keys, matching), self.value(parts, style.inner)))
                unmatched = both(unmatched, negated(matching)) if precise else unmatched
        if self._exact or counts(variant, "Properties")[0] > len(listed) or not self._is_closed(variant):
            options.append((unmatched, self.value(others, style.inner)))
        return either(*(style.member(key, value) for key, value in options if value != NOTHING))

    def texts(self, variant: Variant) -> Expression:
        """What a string may hold, before it is escaped."""
        if (listed := self.variants.listed(variant)) is None:
            return string_content(variant)
        return either(*(literal(value) for value in listed if isinstance(value, str)))

    def _is_closed(self, variant: Variant) -> bool:
        """Does it list its keys, and allow no others by name? One that lists none is meant to be free."""
        stated = values_of(variant, "additionalProperties") + values_of(variant, "unevaluatedProperties")
        written = filter(self.document.is_unconditional, variant)
        names_some = any(part.get("properties") or part.get("patternProperties") for part in written)
        return (names_some or bool(stated)) and all(others is False for others in stated)
