"""What a JSON string may hold, under the keywords of one variant."""

from tuichat.masks.expressions import ANY, NOTHING, Expression, both, either, literal, negated, repeat
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.json.keywords import CONTENTS
from tuichat.masks.json.scalars import counts
from tuichat.masks.json.variants import Variant, values_of
from tuichat.masks.regex import found_anywhere, whole_match


def string_content(variant: Variant) -> Expression:
    """What the string may hold, before it is escaped."""
    rules = [repeat(ANY, *counts(variant, "Length"))]
    rules += [found_anywhere(pattern)[0] for pattern in values_of(variant, "pattern")]
    rules += [whole_match(FORMATS[name]) for name in values_of(variant, "format") if name in FORMATS]
    rules += [content.expression for contents in values_of(variant, CONTENTS) for content in contents]
    for banned in values_of(variant, "not"):
        if isinstance(banned, dict):
            rules.append(negated(_strings_surely_matching(banned)))
    return both(*rules)


def _strings_surely_matching(schema: dict[str, object]) -> Expression:
    match list(schema.items()):
        case [("const", str(text))]:
            return literal(text)
        case [("enum", list(values))]:
            return either(*(literal(value) for value in values if isinstance(value, str)))
        case [("pattern", str(pattern))] if found_anywhere(pattern)[1]:
            return found_anywhere(pattern)[0]
    return NOTHING
