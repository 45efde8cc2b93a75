"""Turns a schema into a grammar whose terminals are JSON's tokens.

With `exact`, the grammar allows every value that the schema does, with its keys in any order. Without, it
allows the useful subset. Either may allow more than the schema: the final check has the last word.
"""

from collections.abc import Callable

from tuichat.masks.expressions import Expression, Lexeme, Text, either, lexeme
from tuichat.masks.json.arrays import array
from tuichat.masks.json.builder import Builder
from tuichat.masks.json.escapes import quoted
from tuichat.masks.json.objects import object_
from tuichat.masks.json.scalars import number, string_content
from tuichat.masks.json.variants import TYPES, Variant, values_of
from tuichat.masks.rules import Grammar

_HINTS = {
    "object": {"properties", "required", "patternProperties", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "string": {"pattern", "minLength", "maxLength", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}


def compile_schema(builder: Builder) -> Grammar:
    start = builder.value([builder.document.root])
    for name, parts in builder.wanted:  # it grows as the rules are written
        options = [one for variant in builder.variants.of(parts) for one in _values(builder, variant)]
        tokens = lexeme(either(*(option.body for option in options if isinstance(option, Lexeme))))
        builder.rules[name] = either(
            tokens, *(option for option in options if not isinstance(option, Lexeme))
        )
    return Grammar.of(start, builder.rules)


def _values(builder: Builder, variant: Variant) -> list[Expression]:
    if (listed := builder.listed(variant)) is not None:
        return [builder.constant(value) for value in listed]
    types = types_of(variant, guess=not builder.exact)
    makers: dict[str, Callable[[], Expression]] = {
        "string": lambda: lexeme(quoted(string_content(variant))),
        "integer": lambda: lexeme(number(variant, "number" not in types, builder.exact)),
        "object": lambda: object_(builder, variant),
        "array": lambda: array(builder, variant),
        "boolean": lambda: lexeme(either(Text("true"), Text("false"))),
        "null": lambda: lexeme(Text("null")),
    }
    return [make() for kind, make in makers.items() if kind in types]


def types_of(variant: Variant, guess: bool) -> set[str]:
    """With `guess`, a schema that has `properties` but no `type` is taken to want an object, and so on."""
    types = set(TYPES)
    named = [{kinds} if isinstance(kinds, str) else set(kinds) for kinds in values_of(variant, "type")]
    if guess and not named:
        keywords = {keyword for part in variant for keyword in part.schema}
        named = [{kind for kind, hints in _HINTS.items() if hints & keywords} or types]
    for kinds in named:
        types &= kinds | ({"integer"} if "number" in kinds else set())
    return types
