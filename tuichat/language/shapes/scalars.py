"""Numbers, dates and fixed values, which are written bare."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.building import REMEMBERED, refusing, require_match
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import Expression, Text, either, literal
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.numbers import Bound, decimals, integers
from tuichat.masks.regex import whole_match

T = TypeVar("T")


@dataclass(frozen=True, repr=False, eq=False)
class Scalar(Shape[T]):
    expression: Expression
    convert: Callable[[str], T]
    source: str
    wording: str
    ends_when_left: bool = False

    def __repr__(self) -> str:
        return self.source

    @cached_property
    def constraint(self) -> Constraint:
        return Constraint.of(self.expression)

    def parse(self, text: str) -> T:
        require_match(self.constraint, text, self)
        return self.convert(text)

    def describe(self) -> str:
        return f"{self.wording}."

    def or_none(self) -> "Scalar[T | None]":
        return Scalar(
            either(self.expression, Text("null")),
            lambda text: None if text == "null" else self.convert(text),
            f"{self.source} | None",
            f"{self.wording}; or null",
            self.ends_when_left,
        )


def integer(low: Bound = None, high: Bound = None) -> Scalar[int]:
    """A whole number from `low` to `high`, both included."""
    return _ranged(int, *_bounds("integer", low, high))


def number(low: Bound = None, high: Bound = None) -> Scalar[float]:
    """A number from `low` to `high`, both included."""
    return _ranged(float, *_bounds("number", low, high))


def _bounds(maker: str, low: Bound, high: Bound) -> tuple[Bound, Bound]:
    low, high = None if low == -math.inf else low, None if high == math.inf else high
    for bound in (low, high):
        if not isinstance(bound, int | float | None) or (
            isinstance(bound, float) and not math.isfinite(bound)
        ):
            raise ShapeError(f"{maker}() takes finite numbers or None as bounds, not {bound!r}")
    return low, high


@lru_cache(maxsize=REMEMBERED, typed=True)
def _ranged(kind: type[Any], low: Bound, high: Bound) -> Scalar[Any]:
    maker, numbers, noun = (
        ("integer", integers, "whole number") if kind is int else ("number", decimals, "number")
    )
    with refusing(f"{maker}()"):
        expression = numbers(low, high)
    source = kind.__name__ if low is None and high is None else f"{maker}({low}, {high})"
    span = ("" if low is None else f" from {low}") + ("" if high is None else f" up to {high}")
    shape = Scalar(expression, kind, source, f"A {noun}{span}, in digits", ends_when_left=True)
    with refusing(source):
        shape.constraint.check()
    return shape


@cache
def iso_date() -> Scalar[date]:
    return Scalar(whole_match(FORMATS["date"]), date.fromisoformat, "date", "A date, written as YYYY-MM-DD")


def fixed(values: Mapping[str, T], source: str) -> Scalar[T]:
    """One of `values`, each written as its key."""
    expression = either(*map(literal, values))
    numeric = any(text.isdigit() for text in values)
    shape = Scalar(expression, values.__getitem__, source, f"One of: {', '.join(values)}", numeric)
    with refusing(source):
        shape.constraint.check()
    return shape
