"""Where a schema keeps its subschemas, and the keywords that are tuichat's own."""

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from tuichat.masks.expressions import Expression

NOTES = "x-tuichat-notes"  # the keys of what the schema's maker knows about this value, beyond JSON Schema
CONTENTS = "x-tuichat-contents"  # in a `Document`, the `Content`s that those keys stand for

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_DATA = ("const", "enum", "default", "examples", "dependentRequired")

Schema = dict[str, Any]
Subschema = Schema | bool


class Content(NamedTuple):
    """What a string may hold. It replaces any `pattern` and `format` beside it, which only servers see."""

    expression: Expression
    wording: str


class Members(list[Any]):
    """The items of a set, which are written in sorted order."""


class Omit(Enum):
    """Which optional properties a written value leaves out, from the most to the fewest."""

    EMPTY = auto()  # also those with no stated default: that of a `default_factory` is mostly empty
    DEFAULTS = auto()
    NONE = auto()


def children(schema: Schema, skipped: Collection[str] = ()) -> Iterator[Schema]:
    for keyword, value in schema.items():
        if keyword not in _DATA and keyword not in skipped:
            named = keyword in _BY_NAME and isinstance(value, dict)
            found = value.values() if named else value if isinstance(value, list) else [value]
            yield from (child for child in found if isinstance(child, dict))


def subschemas(schema: Any, skipped: Collection[str] = ()) -> Iterator[Schema]:
    """Itself too, but none that is under one of the `skipped` keywords."""
    if isinstance(schema, dict):
        yield schema
        for child in children(schema, skipped):
            yield from subschemas(child, skipped)
