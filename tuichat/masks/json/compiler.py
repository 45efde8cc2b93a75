"""Turns a schema into a grammar whose terminals are JSON's tokens.

With `exact`, the grammar allows every value that the schema does, with its keys in any order. Without, it
allows the useful subset. Either may allow more than the schema: the final check has the last word.
"""

import json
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
from tuichat.masks.json.document import Document, Subschema
from tuichat.masks.json.escapes import quoted
from tuichat.masks.json.scalars import counts, number, string_content
from tuichat.masks.json.variants import Variant, Variants, item_schemas, listed_names, types_of, values_of
from tuichat.masks.limits import MAX_RULES, check_limit
from tuichat.masks.numbers import equal_to
from tuichat.masks.regex import found_anywhere, whole_match
from tuichat.masks.rules import Grammar

_MAX_DISTINCT = 32
# Room for any usual layout, yet too little for a model to spend its budget on. Each gap between two tokens
# belongs to one of them: were it shared, extra whitespace would commit the model to whatever comes next.
_GAP = whole_match(r"[ \t]{1,8}|[ \t]?(?:\r?\n){1,2}[ \t]{0,64}")
_COMMA = Lexeme(chain(Text(","), optional(_GAP)))
_COLON = Lexeme(chain(optional(Text(" ")), Text(":"), optional(_GAP)))


class Compiler:
    def __init__(self, document: Document, exact: bool) -> None:
        self.document = document
        self.variants = Variants(document)
        self._exact = exact
        self._rules: dict[str, Expression] = {}
        self._wanted: list[tuple[str, tuple[Subschema, ...]]] = []  # the rules that `_value` has promised
        self._refs: dict[tuple[int, ...], Ref] = {}

    def grammar(self) -> Grammar:
        start = self._value([self.document.root])
        for name, parts in self._wanted:  # it grows as the rules are written
            options = [one for variant in self.variants.of(parts) for one in self._options(variant)]
            tokens = lexeme(either(*(one.body for one in options if isinstance(one, Lexeme))))
            self._rules[name] = either(tokens, *(one for one in options if not isinstance(one, Lexeme)))
        return Grammar.of(start, self._rules)

    def _value(self, parts: Iterable[Subschema]) -> Expression:
        """The rule for values that satisfy all of `parts`."""
        kept = {id(part.schema): part for part in parts if part.schema not in (True, {})}
        if id(False) in kept:
            return NOTHING
        key = tuple(kept)
        if key not in self._refs:
            check_limit("the number of its subschemas", len(self._refs), MAX_RULES)
            self._refs[key] = Ref(f"value-{len(self._refs)}")
            self._wanted.append((self._refs[key].name, tuple(kept.values())))
        return self._refs[key]

    def _options(self, variant: Variant) -> list[Expression]:
        if (listed := self.variants.listed(variant)) is not None:
            return list(map(self._constant, listed))
        types = types_of(variant, guess=not self._exact)
        makers: dict[str, Callable[[], Expression]] = {
            "string": lambda: lexeme(quoted(string_content(variant))),
            "integer": lambda: lexeme(number(variant, "number" not in types, self._exact)),
            "object": lambda: _within("{}", self._members(variant)),
            "array": lambda: _within("[]", self._items(variant)),
            "boolean": lambda: lexeme(either(Text("true"), Text("false"))),
            "null": lambda: _token(None),
        }
        return [make() for kind, make in makers.items() if kind in types]

    def _constant(self, value: Any) -> Expression:
        if isinstance(value, dict):
            members = [_member(_token(key), self._constant(inner)) for key, inner in value.items()]
            return _within("{}", unordered(members, [], NOTHING, _COMMA, in_order=not self._exact))
        if isinstance(value, list):
            return _within("[]", joined((_item(self._constant(one)) for one in value), _COMMA))
        if self._exact and isinstance(value, int | float) and not isinstance(value, bool):
            return Lexeme(either(_token(value).body, equal_to(value)))
        return _token(value)

    def _items(self, variant: Variant) -> Expression:
        low, high = counts(variant, "Items")
        if high is not None and high < low:
            return NOTHING
        placed = max((len(item_schemas(part.schema)[0]) for part in variant), default=0)
        if any(values_of(variant, "uniqueItems")) and not placed and low <= 1 and high is None:
            lists = list(map(self.variants.listed, self.variants.of(self.variants.item(variant, 0))))
            if len(lists) == 1 and lists[0] is not None and len(lists[0]) <= _MAX_DISTINCT:
                distinct = dict.fromkeys(_item(self._constant(value)) for value in lists[0])
                return unordered([], distinct, NOTHING, _COMMA, may_be_empty=not low)
        placed = max(placed, 1)  # the first item has no comma, so it always has a place of its own
        placed = placed if high is None else min(placed, high)
        later = chain(_COMMA, _item(self._value(self.variants.item(variant, placed))))
        items = repeat(later, max(low - placed, 0), None if high is None else high - placed)
        for index in reversed(range(placed)):
            rule = Ref(f"more-{len(self._rules)}")
            one = _item(self._value(self.variants.item(variant, index)))
            self._rules[rule.name] = chain(_COMMA if index else EMPTY, one, items)
            items = rule if index < low else optional(rule)
        return items

    def _members(self, variant: Variant) -> Expression:
        required, listed = listed_names(variant, ["required"]), listed_names(variant)
        low, high = counts(variant, "Properties")
        extra = self.extra_member(variant)
        if (high is not None and high < max(low, len(required))) or (extra == NOTHING and low > len(listed)):
            return NOTHING
        if not listed:
            return separated(extra, _COMMA, low, high)
        needed, others = [], []
        for name in listed:
            parts = self.variants.member(variant, name)
            value = self._value(parts)
            if name in required or (extra == NOTHING and low == len(listed)) or self.is_always_written(parts):
                needed.append(_member(_token(name), value))
            elif value != NOTHING:
                # A model that has begun a key and has nothing to say would otherwise have to invent a value.
                others.append(_member(_token(name), value if self._exact else either(value, _token(None))))
        return unordered(needed, others, extra, _COMMA, in_order=not self._exact, may_be_empty=not low)

    def is_always_written(self, parts: list[Subschema]) -> bool:
        """A `const` property is what tells one kind of object from another."""
        found = [] if self._exact else self.variants.of(parts)
        return len(found) == 1 and bool(values_of(found[0], "const") and self.variants.listed(found[0]))

    def extra_member(self, variant: Variant) -> Expression:
        """A member whose key is not listed."""
        document, listed = self.document, listed_names(variant)
        names = map(self.texts, self.variants.of(document.under(variant, "propertyNames")))
        keys = unmatched = both(negated(either(*map(literal, listed))), either(*names))
        plain = [part for part in variant if "patternProperties" not in part.schema]
        options = []
        for part in variant:
            for pattern, schema in part.schema.get("patternProperties", {}).items():
                matching, precise = found_anywhere(pattern)
                parts = [document.inside(part, schema), *document.under(plain, "additionalProperties")]
                options.append((both(keys, matching), self._value(parts)))
                unmatched = both(unmatched, negated(matching)) if precise else unmatched
        if self._exact or counts(variant, "Properties")[0] > len(listed) or not _is_silent_on_others(variant):
            options.append((unmatched, self._value(document.under(variant, "additionalProperties"))))
        return either(*(_member(lexeme(quoted(key)), value) for key, value in options if value != NOTHING))

    def texts(self, variant: Variant) -> Expression:
        """What a string may hold, before it is escaped."""
        if (listed := self.variants.listed(variant)) is None:
            return string_content(variant)
        return either(*(literal(value) for value in listed if isinstance(value, str)))


def _is_silent_on_others(variant: Variant) -> bool:
    """An object that names no property at all is meant to be free."""
    stated = values_of(variant, "additionalProperties") + values_of(variant, "unevaluatedProperties")
    written = (part.schema for part in variant if not part.derived)
    names_some = any(schema.get("properties") or schema.get("patternProperties") for schema in written)
    return (names_some or bool(stated)) and all(others is False for others in stated)


def _token(value: Any) -> Lexeme:
    return Lexeme(Text(json.dumps(value, ensure_ascii=False)))


def _member(key: Expression, value: Expression) -> Expression:
    return chain(key, _COLON, _item(value))


def _item(value: Expression) -> Expression:
    return chain(value, optional(Lexeme(_GAP)))


def _within(brackets: str, content: Expression) -> Expression:
    return chain(Lexeme(chain(Text(brackets[0]), optional(_GAP))), content, Lexeme(Text(brackets[1])))
