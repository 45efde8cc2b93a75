"""What the parts of the schema compiler share: the rules so far, and JSON's punctuation and constants."""

import json
from collections.abc import Iterable
from typing import Any

from tuichat.masks.expressions import (
    NOTHING,
    Expression,
    Lexeme,
    Ref,
    Text,
    chain,
    either,
    joined,
    optional,
    unordered,
)
from tuichat.masks.json.document import Document, Subschema
from tuichat.masks.json.variants import Variant, Variants, values_of
from tuichat.masks.limits import MAX_RULES, check_limit
from tuichat.masks.numbers import equal_to
from tuichat.masks.regex import whole_match

# Room for any usual layout, yet too little for a model to spend its budget on. Each gap between two tokens
# belongs to one of them: were it shared, extra whitespace would commit the model to whatever comes next.
_GAP = whole_match(r"[ \t]{1,8}|[ \t]?(?:\r?\n){1,2}[ \t]{0,64}")
COMMA = Lexeme(chain(Text(","), optional(_GAP)))
_COLON = Lexeme(chain(optional(Text(" ")), Text(":"), optional(_GAP)))


class Builder:
    def __init__(self, document: Document, exact: bool) -> None:
        self.document = document
        self.exact = exact
        self.variants = Variants(document)
        self.rules: dict[str, Expression] = {}
        self.wanted: list[tuple[str, tuple[Subschema, ...]]] = []  # the rules that `value` has promised
        self._refs: dict[tuple[int, ...], Ref] = {}

    def value(self, parts: Iterable[Subschema]) -> Expression:
        """The rule for values that satisfy all of `parts`."""
        kept = {id(part.schema): part for part in parts if part.schema not in (True, {})}
        if id(False) in kept:
            return NOTHING
        key = tuple(kept)
        if key not in self._refs:
            check_limit("the number of its subschemas", len(self._refs), MAX_RULES)
            self._refs[key] = Ref(f"value-{len(self._refs)}")
            self.wanted.append((self._refs[key].name, tuple(kept.values())))
        return self._refs[key]

    def named(self, body: Expression) -> Ref:
        name = f"more-{len(self.rules)}"
        self.rules[name] = body
        return Ref(name)

    def under(self, parts: Iterable[Subschema], keyword: str) -> list[Subschema]:
        """The subschema that each of `parts` has under `keyword`."""
        return [self.document.inside(part, part.schema.get(keyword, True)) for part in parts]

    def listed(self, variant: Variant) -> list[Any] | None:
        """The values that fit, if `const` or `enum` names them."""
        lists = [[value] for value in values_of(variant, "const")] + values_of(variant, "enum")
        if not lists:
            return None
        shortest = min(lists, key=len)
        values: list[Any] = shortest
        for part in variant:
            # Testing each value against the very list that it came from would take quadratic time.
            rest = {key: value for key, value in part.schema.items() if value is not shortest}
            if rest.keys() & self.document.keywords:
                values = [one for one in values if self.document.allows(part._replace(schema=rest), one)]
        return values

    def constant(self, value: Any) -> Expression:
        if isinstance(value, dict):
            members = [member(key_named(key), self.constant(inner)) for key, inner in value.items()]
            content = unordered(members, [], NOTHING, COMMA) if self.exact else joined(members, COMMA)
            return within("{}", content)
        if isinstance(value, list):
            return within("[]", joined((item(self.constant(one)) for one in value), COMMA))
        if self.exact and isinstance(value, int | float) and not isinstance(value, bool):
            return Lexeme(either(_dumped(value), equal_to(value)))
        return Lexeme(_dumped(value))


def key_named(name: str) -> Expression:
    return Lexeme(_dumped(name))


def member(key: Expression, value: Expression) -> Expression:
    return chain(key, _COLON, item(value))


def item(value: Expression) -> Expression:
    return chain(value, optional(Lexeme(_GAP)))


def within(brackets: str, content: Expression) -> Expression:
    return chain(Lexeme(chain(Text(brackets[0]), optional(_GAP))), content, Lexeme(Text(brackets[1])))


def _dumped(value: Any) -> Expression:
    return Text(json.dumps(value, ensure_ascii=False))
