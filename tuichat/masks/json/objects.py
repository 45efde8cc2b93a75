"""JSON's objects, under the keywords of one variant."""

import re

from tuichat.masks.expressions import (
    NOTHING,
    Expression,
    Lexeme,
    Text,
    both,
    either,
    lexeme,
    literal,
    negated,
    separated,
    unordered,
)
from tuichat.masks.json.builder import COMMA, Builder, key_named, member, within
from tuichat.masks.json.document import Subschema
from tuichat.masks.json.escapes import quoted
from tuichat.masks.json.scalars import counts, string_content
from tuichat.masks.json.variants import Variant, values_of
from tuichat.masks.regex import found_anywhere

_NULL = Lexeme(Text("null"))  # for an optional property, read as leaving it out


def object_(builder: Builder, variant: Variant) -> Expression:
    required = {name for names in values_of(variant, "required") for name in names}
    listed = listed_names(variant)
    low, high = counts(variant, "Properties")
    extra = extra_member(builder, variant, listed)
    if (high is not None and high < max(low, len(required))) or (extra == NOTHING and low > len(listed)):
        return NOTHING
    if not listed:
        return within("{}", separated(extra, COMMA, low, high))
    needed, others = [], []
    for name in listed:
        parts = parts_named(builder, variant, name)
        value = builder.value(parts)
        if name in required or (extra == NOTHING and low == len(listed)) or is_always_written(builder, parts):
            needed.append(member(key_named(name), value))
        elif value != NOTHING:
            # A model that has begun a key and has nothing to say would otherwise have to invent a value.
            others.append(member(key_named(name), value if builder.exact else either(value, _NULL)))
    members = unordered(needed, others, extra, COMMA, in_order=not builder.exact, may_be_empty=not low)
    return within("{}", members)


def listed_names(variant: Variant) -> list[str]:
    lists = values_of(variant, "properties") + values_of(variant, "required")
    return list(dict.fromkeys(name for names in lists for name in names))


def parts_named(builder: Builder, variant: Variant, name: str) -> list[Subschema]:
    document, found = builder.document, []
    for part in variant:
        schema = part.schema
        own = [schema["properties"][name]] if name in schema.get("properties", ()) else []
        patterns = schema.get("patternProperties", {}).items()
        own += [one for pattern, one in patterns if re.search(pattern, name)]
        found += [document.inside(part, one) for one in own or [schema.get("additionalProperties", True)]]
    naming = builder.under((part for part in variant if "propertyNames" in part.schema), "propertyNames")
    return found + [part._replace(schema=False) for part in naming if not document.allows(part, name)]


def is_always_written(builder: Builder, parts: list[Subschema]) -> bool:
    """A `const` property is what tells one kind of object from another."""
    variants = [] if builder.exact else builder.variants.of(parts)
    return len(variants) == 1 and bool(values_of(variants[0], "const") and builder.listed(variants[0]))


def extra_member(builder: Builder, variant: Variant, listed: list[str]) -> Expression:
    """A member whose key is not listed."""
    keys = unmatched = both(negated(either(*map(literal, listed))), _keys(builder, variant))
    plain = [part for part in variant if "patternProperties" not in part.schema]
    options = []
    for part in variant:
        for pattern, schema in part.schema.get("patternProperties", {}).items():
            matching, precise = found_anywhere(pattern)
            parts = [builder.document.inside(part, schema), *builder.under(plain, "additionalProperties")]
            options.append((both(keys, matching), builder.value(parts)))
            unmatched = both(unmatched, negated(matching)) if precise else unmatched
    if builder.exact or counts(variant, "Properties")[0] > len(listed) or not _is_silent_on_others(variant):
        options.append((unmatched, builder.value(builder.under(variant, "additionalProperties"))))
    return either(*(member(lexeme(quoted(key)), value) for key, value in options if value != NOTHING))


def _is_silent_on_others(variant: Variant) -> bool:
    """An object that names no property at all is meant to be free."""
    stated = values_of(variant, "additionalProperties") + values_of(variant, "unevaluatedProperties")
    written = (part.schema for part in variant if not part.derived)
    names_some = any(schema.get("properties") or schema.get("patternProperties") for schema in written)
    return (names_some or bool(stated)) and all(others is False for others in stated)


def _keys(builder: Builder, variant: Variant) -> Expression:
    options = []
    for names in builder.variants.of(builder.under(variant, "propertyNames")):
        listed = builder.listed(names)
        texts = (literal(value) for value in listed or () if isinstance(value, str))
        options.append(string_content(names) if listed is None else either(*texts))
    return either(*options)
