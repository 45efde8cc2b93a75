"""Numbers, dates and fixed values, which are written bare."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.base import MOST_OPTIONS, REMEMBERED, Shape, listed_texts
from tuichat.language.shapes.dates import read_date
from tuichat.language.shapes.errors import refusing
from tuichat.language.shapes.spellings import NO_VALUE, Reader, Reading, Words, first_of, read_number
from tuichat.language.shapes.worked_numbers import read_bare_number
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import Expression, Text, either, literal
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.numbers import Bound, decimals, integers
from tuichat.masks.regex import whole_match

T = TypeVar("T")

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


@dataclass(frozen=True, repr=False, eq=False)
class Scalar(Shape[T]):
    """`expression` has the standard spellings, which `convert` takes. `words` and `synonyms` are those of its
    values that are no numbers."""

    expression: Expression
    convert: Callable[[str], T]
    source: str
    wording: str
    is_number: bool = False
    words: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)
    follows: str = ""  # the script's own text after a number
    is_date: bool = False

    @cached_property
    def constraint(self) -> Constraint:
        return Constraint.of(self.expression)

    @cached_property
    def reader(self) -> Reader | None:
        return self._reader_with(partial(read_bare_number, follows=self.follows))

    def _reader_with(self, read: Callable[..., Reading | None]) -> Reader | None:
        readers: list[Reader] = [partial(read, fits=self.constraint.matches)] if self.is_number else []
        readers += [read_date] if self.is_date else []
        readers += [self._words] if self._words else []
        return first_of(*readers) if readers else None

    @cached_property
    def _words(self) -> Words | None:
        return Words(self.words, self.synonyms) if self.words or self.synonyms else None

    @cached_property
    def options(self) -> Mapping[str, str]:
        texts = listed_texts(self.expression)
        return {**{text: text for text in texts}, **self.synonyms} if 0 < len(texts) <= MOST_OPTIONS else {}

    def is_shared(self, start: str) -> bool:
        return self._words is not None and self._words.is_shared(start)

    def before(self, text: str) -> "Scalar[T]":
        return replace(self, follows=text) if self.is_number and text.strip() else self

    def normalize(self, text: str) -> str:
        if not self.constraint.matches(text) and (read := self._reader_with(read_number)):
            reading = read(text, True)
            text = reading.text if reading and reading.fits and not text[reading.end :].strip() else text
        return self.synonyms.get(text, text)

    def parse(self, text: str) -> T:
        return self.convert(self._require_match(self.normalize(text)))

    def accepts(self, text: str) -> bool:
        return super().accepts(self.normalize(text))

    def describe(self) -> str:
        return f"{self.wording}."

    def or_none(self) -> "Scalar[T | None]":
        taken = {word.lower() for word in (*self.words, *self.synonyms)}
        return Scalar(
            either(self.expression, Text("null")),
            lambda text: None if text == "null" else self.convert(text),
            f"{self.source} | None",
            f"{self.wording}; or null",
            self.is_number,
            (*self.words, "null"),
            {**self.synonyms, **{word: "null" for word in NO_VALUE if word not in taken}},
            is_date=self.is_date,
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
    shape = Scalar(expression, kind, source, f"A {noun}{span}, in digits", is_number=True)
    with refusing(source):
        shape.constraint.check()
    return shape


@cache
def iso_date() -> Scalar[date]:
    wording = "A date, written as YYYY-MM-DD"
    return Scalar(whole_match(FORMATS["date"]), date.fromisoformat, "date", wording, is_date=True)


def fixed(values: Mapping[str, T], source: str, synonyms: Mapping[str, str] = {}) -> Scalar[T]:
    """One of `values`, each written as its key or as one of the `synonyms` for that."""
    expression = either(*map(literal, [*values, *synonyms]))
    words = tuple(text for text in values if not _PLAIN_NUMBER.fullmatch(text))
    wording = f"One of: {', '.join(values)}"
    shape = Scalar(expression, values.__getitem__, source, wording, len(words) < len(values), words, synonyms)
    with refusing(source):
        shape.constraint.check()
    return shape
