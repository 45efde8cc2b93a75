"""Shapes of plain text, which combine with `&`, `|` and `~`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, overload

from pydantic_core import core_schema

from tuichat.language.errors import ShapeError
from tuichat.language.fingerprints import fingerprint
from tuichat.language.shapes.base import MOST_OPTIONS, REMEMBERED, Shape, listed_texts
from tuichat.language.shapes.errors import brief, not_text, refusing
from tuichat.language.shapes.spellings import Reader, Words
from tuichat.language.shapes.writing import written_as
from tuichat.masks import prose
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    Expression,
    both,
    chain,
    containing,
    either,
    literal,
    negated,
    repeat,
)
from tuichat.masks.limits import MAX_NESTING, MAX_REPEAT, MAX_SOURCE, check_limit
from tuichat.masks.regex import whole_match

_OR, _AND, _ATOM = range(3)


@dataclass(frozen=True, repr=False)
class TextShape(Shape[str]):
    expression: Expression
    source: str
    wording: str  # what follows "text that"
    binding: int = _ATOM
    nesting: int = 0

    takes_stops = True

    @cached_property
    def constraint(self) -> Constraint:
        return Constraint.of(self.expression)

    @cached_property
    def reader(self) -> Reader | None:
        options = listed_texts(self.expression)
        return Words(options) if options else None

    @cached_property
    def options(self) -> Mapping[str, str]:
        texts = listed_texts(self.expression)
        return {text: text for text in texts} if len(texts) <= MOST_OPTIONS else {}

    def is_shared(self, start: str) -> bool:
        return isinstance(self.reader, Words) and self.reader.is_shared(start)

    @property
    def is_text(self) -> bool:  # type: ignore[override]
        """A choice is not: cut short, one option could pass for another."""
        return self.reader is None

    def parse(self, text: str) -> str:
        return self._require_match(text)

    def write(self, value: Any) -> str:
        return self._write_text(value)

    def describe(self) -> str:
        return f"Text that {self.wording}."

    def __and__(self, other: "TextShape") -> "TextShape":
        return _combined(self, _operand(other, "&"), _AND)

    def __or__(self, other: "TextShape") -> "TextShape":
        return _combined(self, _operand(other, "|"), _OR)

    def __invert__(self) -> "TextShape":
        source, wording = _bracketed(self, _ATOM)
        opposite = wording.replace("contains", "does not contain", 1)
        wording = opposite if wording.startswith("contains ") else f"is not text that {wording}"
        return _checked(TextShape(negated(self.expression), f"~{source}", wording, _ATOM, self.nesting + 1))


@dataclass(frozen=True, repr=False, eq=False)
class MappedChoice(TextShape):
    """A text that is one of the keys stands for its value; any other that fits stands for itself."""

    values: Mapping[str, Any] = field(default_factory=dict, compare=False)

    __eq__, __hash__ = object.__eq__, object.__hash__  # or a cache would mix up two with the same keys

    @property
    def fingerprint(self) -> bytes:
        return fingerprint(super().fingerprint, self.values, strict=False)  # they may be any objects

    def parse(self, text: str) -> Any:
        key = super().parse(text)
        return self.values.get(key, key)

    def write(self, value: Any) -> str:
        return super().write(written_as(list(self.values.items()), value))

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        """On a field, its values pass as they are, whatever type is declared."""

        def validate(value: Any, as_declared: Any) -> Any:
            return value if any(value is own for own in self.values.values()) else as_declared(value)

        return core_schema.no_info_wrap_validator_function(
            validate, super().__get_pydantic_core_schema__(source, handler)
        )


def _mapped(keys: TextShape, values: Mapping[str, Any], source: str) -> MappedChoice:
    shape = MappedChoice(keys.expression, source, keys.wording, keys.binding, keys.nesting, values)
    vars(shape)["constraint"] = keys.constraint  # which is compiled already
    return shape


def _combined(left: TextShape, right: TextShape, binding: int) -> TextShape:
    joined = _joined(left, right, binding)
    firsts, seconds = (side.values if isinstance(side, MappedChoice) else {} for side in (left, right))
    for key in firsts.keys() & seconds.keys():
        if firsts[key] is not seconds[key] and firsts[key] != seconds[key]:
            raise ShapeError(f"{joined}: {brief(key)} stands for two different values")
    values = {key: value for key, value in {**firsts, **seconds}.items() if joined.accepts(key)}
    return _mapped(joined, values, joined.source) if values else joined


class FreeText(TextShape):
    is_free_text = True

    def parse(self, text: str) -> str:
        return text

    def describe(self) -> str:
        return "Any text."


FREE_TEXT = FreeText(ANYTHING, "str", "is anything")


def _operand(other: object, sign: str) -> TextShape:
    if other is str:
        return FREE_TEXT
    if not isinstance(other, TextShape):
        raise not_text(sign, other)
    return other


def _bracketed(shape: TextShape, binding: int) -> tuple[str, str]:
    loose = shape.binding < binding
    return (f"({shape.source})", f"({shape.wording})") if loose else (shape.source, shape.wording)


@lru_cache(maxsize=REMEMBERED)
def _checked(shape: TextShape) -> TextShape:
    """Of equal shapes it gives the first, whose mask is compiled already."""
    with refusing(shape):
        check_limit("the nesting of &, | and ~", shape.nesting, MAX_NESTING)
        shape.constraint.check()
    return shape


@lru_cache(maxsize=REMEMBERED)
def _joined(left: TextShape, right: TextShape, binding: int) -> TextShape:
    join, sign, word = (both, " & ", " and ") if binding == _AND else (either, " | ", " or ")
    sources, wordings = zip(_bracketed(left, binding), _bracketed(right, binding), strict=True)
    nesting = max(side.nesting + (side.binding != binding) for side in (left, right))
    expression = join(left.expression, right.expression)
    return _checked(TextShape(expression, sign.join(sources), word.join(wordings), binding, nesting))


def _texts(maker: str, *texts: object) -> None:
    for text in texts:
        if not isinstance(text, str):
            hint = ": put * before a list" if maker == "choice" and isinstance(text, list | tuple) else ""
            raise ShapeError(f"{maker}() takes text, not {brief(text)}{hint}")


@overload
def choice(options: Mapping[str, Any], /) -> MappedChoice: ...
@overload
def choice(*options: str) -> TextShape: ...
def choice(*options: Any) -> TextShape:
    """Exactly one of `options`. Given a mapping, the model writes a key and the script gets its value."""
    if len(options) == 1 and isinstance(options[0], Mapping):
        keys = choice(*options[0])
        pairs = [f"{brief(key)}: {brief(value)}" for key, value in islice(options[0].items(), 8)]
        source = f"choice({{{', '.join([*pairs, *['...'] * (len(options[0]) > 8)])}}})"
        return _mapped(keys, dict(options[0]), source)
    _texts("choice", *options)
    return _choice(options)


@lru_cache(maxsize=REMEMBERED)
def _choice(options: tuple[str, ...]) -> TextShape:
    if not options:
        raise ShapeError("choice() needs at least one option")
    source = f"choice({', '.join([*map(brief, options[:8]), *['...'] * (len(options) > 8)])})"
    with refusing(source):
        check_limit("the length of the options", sum(map(len, options)), MAX_SOURCE)
    wording = "is exactly one of: " + ", ".join(f'"{option}"' for option in options)
    return _checked(TextShape(either(*map(literal, options)), source, wording))


def regex(pattern: str | re.Pattern[str], flags: int = 0) -> TextShape:
    """Text that `re.fullmatch` takes."""
    if isinstance(pattern, re.Pattern):
        return regex(pattern.pattern, flags | pattern.flags & ~re.UNICODE)
    _texts("regex", pattern)
    source = f"regex({brief(pattern)}{f', {re.RegexFlag(flags)!r}' if flags else ''})"
    with refusing(source):
        expression = whole_match(pattern, int(flags))
    return _checked(TextShape(expression, source, f"matches the regular expression {pattern}"))


def contains(text: str) -> TextShape:
    """Text with `text` somewhere in it."""
    _texts("contains", text)
    return _checked(TextShape(containing(literal(text)), f"contains({brief(text)})", f'contains "{text}"'))


def starts_with(text: str) -> TextShape:
    """Text that begins with `text`."""
    _texts("starts_with", text)
    expression = chain(literal(text), ANYTHING)
    return _checked(TextShape(expression, f"starts_with({brief(text)})", f'starts with "{text}"'))


def length(low: int = 0, high: int | None = None) -> TextShape:
    """From `low` to `high` characters."""
    return _counted("length", *_counts("length", low, high))


def words(low: int = 0, high: int | None = None) -> TextShape:
    """From `low` to `high` words, as `str.split` counts them."""
    return _counted("words", *_counts("words", low, high))


def sentences(low: int = 0, high: int | None = None) -> TextShape:
    """From `low` to `high` finished sentences."""
    return _counted("sentences", *_counts("sentences", low, high))


def _counts(maker: str, low: int, high: int | None) -> tuple[int, int | None]:
    source = f"{maker}({low!r}, {high!r})"
    if not isinstance(low, int) or not isinstance(high, int | None) or low < 0:
        raise ShapeError(f"{source}: the bounds must be whole numbers from 0")
    if high is not None and low > high:
        raise ShapeError(f"{source}: no text fits it, since low is above high")
    with refusing(source):
        check_limit("the count", high or low, MAX_REPEAT)
    return low, high


@lru_cache(maxsize=REMEMBERED)
def _counted(maker: str, low: int, high: int | None) -> TextShape:
    if maker == "length":
        expression, unit = repeat(ANY, low, high), "characters"
    else:
        expression, unit = (prose.word_count if maker == "words" else prose.sentence_count)(low, high), maker
    amount = f"at least {low}" if high is None else f"exactly {low}" if low == high else f"{low} to {high}"
    wording = f"has {amount} {unit[:-1] if (high or low) == 1 else unit}"
    return _checked(TextShape(expression, f"{maker}({low}, {high})", wording))


def quote(source: str) -> TextShape:
    """A verbatim run of whole words from `source`."""
    _texts("quote", source)
    name = f"quote({brief(source)})"
    with refusing(name):
        expression = prose.quotation(source)
    return _checked(TextShape(expression, name, "is copied word for word from the source"))
