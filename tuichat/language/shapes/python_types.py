"""Python types as shapes. Single values are written bare; all else is JSON, read by Pydantic."""

from datetime import date
from functools import lru_cache
from typing import Any, get_origin

from tuichat.language.annotations import is_alias, readable, unaliased
from tuichat.language.errors import ShapeError
from tuichat.language.shapes.bare import bare, unwrapped
from tuichat.language.shapes.base import REMEMBERED, Shape
from tuichat.language.shapes.errors import brief
from tuichat.language.shapes.schemas import schema_text
from tuichat.language.shapes.text import FREE_TEXT
from tuichat.language.shapes.typed.shape import UNFIT, Noted, TypeSchema, TypeShape, reason_of


def as_shape(kind: Any) -> Shape[Any]:
    """`kind` itself if it is a shape, else the shape of that Python type."""
    if isinstance(kind, Shape):
        return kind
    if unaliased(kind) is str:
        return FREE_TEXT
    if not isinstance(kind, type) and get_origin(kind) is None and not is_alias(kind):
        hints: dict[type, str] = {
            str: "regex(...) or choice(...)",
            dict: "schema(...)",
            list: "choice(*options)",
        }
        hint = hints.get(type(kind), "a type such as int, or a shape such as words(1, 5)")
        raise ShapeError(f"{brief(kind)} is not a shape: use {hint}")
    try:
        hash(kind)
    except TypeError:
        return _shape_of.__wrapped__(kind, repr(kind), date.today())
    return _shape_of(kind, repr(kind), date.today())


@lru_cache(maxsize=REMEMBERED)
def _shape_of(kind: Any, written: str, day: date) -> Shape[Any]:
    # How it is `written` is part of the key because types that differ only in order compare equal.
    # So is the day, on which the mask of a past or future date depends.
    name = kind.__name__ if isinstance(kind, type) or is_alias(kind) else written.replace("typing.", "")
    if single := bare(unaliased(kind), name):
        return single
    try:
        typed = TypeSchema(readable(kind))
    except UNFIT as error:
        raise ShapeError(
            f"{name} cannot be a shape ({reason_of(error)}): use JSON-like types in it"
        ) from None
    noted = Noted(schema_text(typed.source), typed.notes, name)
    return unwrapped(unaliased(kind), TypeShape(noted.compile, name, typed=typed, noted=noted))
