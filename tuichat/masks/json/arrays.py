"""JSON's arrays, under the keywords of one variant."""

from typing import Any

from tuichat.masks.expressions import EMPTY, NOTHING, Expression, chain, optional, repeat, unordered
from tuichat.masks.json.builder import COMMA, Builder, item, within
from tuichat.masks.json.document import Subschema
from tuichat.masks.json.scalars import counts
from tuichat.masks.json.variants import Variant, values_of

_MAX_DISTINCT = 32


def array(builder: Builder, variant: Variant) -> Expression:
    low, high = counts(variant, "Items")
    if high is not None and high < low:
        return NOTHING
    placed = max((len(_layout(part.schema)[0]) for part in variant), default=0)
    if any(values_of(variant, "uniqueItems")) and not placed and low <= 1 and high is None:
        distinct = _distinct(builder, parts_at(builder, variant, 0), at_least_one=low == 1)
        if distinct is not None:
            return within("[]", distinct)
    placed = max(placed, 1)  # the first item has no comma, so it always has a place of its own
    placed = placed if high is None else min(placed, high)
    later = chain(COMMA, item(builder.value(parts_at(builder, variant, placed))))
    items = repeat(later, max(low - placed, 0), None if high is None else high - placed)
    for index in reversed(range(placed)):
        one = item(builder.value(parts_at(builder, variant, index)))
        items = chain(COMMA if index else EMPTY, one, items)
        items = builder.named(items) if index < low else optional(builder.named(items))
    return within("[]", items)


def _layout(schema: dict[str, Any]) -> tuple[list[Any], Any]:
    """The schemas of the first items, and that of the rest."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems", True)
    return schema.get("prefixItems", []), schema.get("items", True)


def parts_at(builder: Builder, variant: Variant, index: int) -> list[Subschema]:
    parts = []
    for part in variant:
        firsts, rest = _layout(part.schema)
        parts.append(builder.document.inside(part, firsts[index] if index < len(firsts) else rest))
    return parts


def _distinct(builder: Builder, parts: list[Subschema], at_least_one: bool) -> Expression | None:
    """Items from a short list, each at most once."""
    lists = [builder.listed(variant) for variant in builder.variants.of(parts)]
    if len(lists) != 1 or lists[0] is None or len(lists[0]) > _MAX_DISTINCT:
        return None
    items = list(dict.fromkeys(item(builder.constant(value)) for value in lists[0]))
    return unordered([], items, NOTHING, COMMA, may_be_empty=not at_least_one)
