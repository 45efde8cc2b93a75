"""The one language that regexes, grammars and schemas are all translated into.

Invariants:
- An expression is immutable, and its hash is computed once.
- It is built by the functions below, which keep it simplified. That keeps the set of its derivatives finite.
- `Both`, `Not` and `Lexeme` hold no `Ref`: they are regular.
- `Look`, `Irregular` and `LazyRepeat` stand only in a regex that has been read and is not yet translated.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import inf
from typing import NamedTuple

from tuichat.masks.charsets import EVERY, Ranges, normalized, ranges_of


class Span(NamedTuple):
    """In characters: bounds on what a match holds, and how far its assertions may look past either end."""

    least: float = 0
    most: float = 0
    behind: float = 0
    ahead: float = 0

    def then(self, other: "Span") -> "Span":
        behind = max(self.behind, other.behind - self.least)
        ahead = max(other.ahead, self.ahead - other.least)
        return Span(self.least + other.least, self.most + other.most, behind, ahead)


@dataclass(frozen=True, eq=False)
class Expression:
    def __post_init__(self) -> None:
        key = (type(self), self._identity())
        vars(self).update(_key=key, _hash=hash(key))

    def _identity(self) -> object:
        return tuple(vars(self).values())

    def __hash__(self) -> int:
        return int(self.__dict__["_hash"])

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Expression)
            and self.__dict__["_hash"] == other.__dict__["_hash"]
            and self.__dict__["_key"] == other.__dict__["_key"]
        )

    @property
    def children(self) -> tuple["Expression", ...]:
        match self:
            case Chain(parts) | Either(parts) | Both(parts):
                return parts
            case Repeat(body) | Not(body) | Lexeme(body):
                return (body,)
            case Unordered(required, optional, extra, separator):
                return (*required, *optional, extra, separator)
        return ()

    @cached_property
    def nullable(self) -> bool:
        """Does the empty text match, with a `Ref` counted as one symbol?"""
        match self:
            case Text(text):
                return not text
            case Chain(parts) | Both(parts):
                return all(part.nullable for part in parts)
            case Either(parts):
                return any(part.nullable for part in parts)
            case Repeat(_, low):
                return low == 0
            case Not(body):
                return not body.nullable
            case Unordered(required):
                return not required and (self.started or self.may_be_empty)
            case Excerpt(_, cuts, places):
                return places is None or any(cuts[place] for place in places)
        return False

    @cached_property
    def span(self) -> Span:
        spans = [child.span for child in self.children]
        match self:
            case Text(text):
                return Span(len(text), len(text))
            case Chars():
                return Span(1, 1)
            case Chain():
                return reduce(Span.then, spans)
            case Either() if spans:
                leasts, *others = zip(*spans, strict=True)
                return Span(min(leasts), *map(max, others))
            case Both():
                return Span(max(one.least for one in spans), min(one.most for one in spans))
            case Repeat(body, low, high):
                most = body.span.most and body.span.most * (high or inf)
                return body.span._replace(least=min(body.span.least * low, 1e15), most=most)
            case Look(body, ahead):
                _, most, before, after = body.span
                return Span(0, 0, before, after + most) if ahead else Span(0, 0, before + most, after)
        return Span(0, inf)

    @cached_property
    def refs(self) -> frozenset[str]:
        if isinstance(self, Ref):
            return frozenset([self.name])
        return frozenset().union(*(child.refs for child in self.children))

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def kinds(self) -> frozenset[type["Expression"]]:
        return frozenset([type(self)]).union(*(child.kinds for child in self.children))


@dataclass(frozen=True, eq=False)
class Text(Expression):
    text: str


@dataclass(frozen=True, eq=False)
class Chars(Expression):
    ranges: Ranges


@dataclass(frozen=True, eq=False)
class Chain(Expression):
    parts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Either(Expression):
    parts: tuple[Expression, ...]

    def _identity(self) -> object:
        return frozenset(self.parts)


@dataclass(frozen=True, eq=False)
class Both(Expression):
    parts: tuple[Expression, ...]

    def _identity(self) -> object:
        return frozenset(self.parts)


@dataclass(frozen=True, eq=False)
class Not(Expression):
    body: Expression


@dataclass(frozen=True, eq=False)
class Repeat(Expression):
    body: Expression
    low: int
    high: int | None


@dataclass(frozen=True, eq=False)
class Ref(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class Lexeme(Expression):
    """A promise that `body` is never empty and may be read greedily, as a token of JSON may."""

    body: Expression


@dataclass(frozen=True, eq=False)
class Unordered(Expression):
    """Separated members in any order: each required one once, each optional one at most once, any extras."""

    required: tuple[Expression, ...]
    optional: tuple[Expression, ...]
    extra: Expression
    separator: Expression
    started: bool = False  # a member came before, so the next one needs a separator
    in_order: bool = False  # the required ones keep their order, with the others anywhere among them
    may_be_empty: bool = True


@dataclass(frozen=True, eq=False)
class Excerpt(Expression):
    """A part of `source` that starts and ends at places where `cuts` is set."""

    source: str
    cuts: bytes
    places: tuple[int, ...] | None = None  # once it has begun, where it may have got to


@dataclass(frozen=True, eq=False)
class Look(Expression):
    """An assertion about the text after its place, or before it."""

    body: Expression
    ahead: bool
    negative: bool
    name: str  # of what was written, for errors


@dataclass(frozen=True, eq=False)
class Irregular(Expression):
    """What no automaton can follow, such as a backreference."""

    name: str


class LazyRepeat(Repeat):
    """`*?` and the like, which matter only to where a Lark terminal ends."""


EMPTY = Text("")
NOTHING = Either(())
ANY = Chars(EVERY)
ANYTHING = Repeat(ANY, 0, None)


def chars(ranges: Iterable[tuple[int, int]]) -> Expression:
    kept = normalized(ranges)
    if len(kept) == 1 and kept[0][0] == kept[0][1]:
        return Text(chr(kept[0][0]))
    return Chars(kept) if kept else NOTHING


def one_of(characters: str) -> Expression:
    return chars(ranges_of(characters))


def literal(text: str) -> Expression:
    """`Text` for words from outside, where a lone surrogate, which UTF-8 cannot carry, matches nothing."""
    return Text(text) if text.encode(errors="ignore").decode() == text else NOTHING


def chain(*parts: Expression) -> Expression:
    flat: list[Expression] = []
    for part in parts:
        if isinstance(part, Chain):
            flat += part.parts
        elif isinstance(part, Either) and not part.parts:
            return NOTHING
        elif not isinstance(part, Text) or part.text:
            flat.append(part)
    return Chain(tuple(flat)) if len(flat) > 1 else flat[0] if flat else EMPTY


def in_a_row(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Chain) else (expression,)


def either(*parts: Expression) -> Expression:
    flat = dict.fromkeys(
        one for part in parts for one in (part.parts if isinstance(part, Either) else [part])
    )
    if ANYTHING in flat:
        return ANYTHING
    return Either(tuple(flat)) if len(flat) > 1 else next(iter(flat), NOTHING)


def both(*parts: Expression) -> Expression:
    flat = dict.fromkeys(one for part in parts for one in (part.parts if isinstance(part, Both) else [part]))
    flat.pop(ANYTHING, None)
    if NOTHING in flat or any(isinstance(part, Not) and part.body in flat for part in flat):
        return NOTHING
    if EMPTY in flat:
        return EMPTY if all(part.nullable for part in flat) else NOTHING
    return Both(tuple(flat)) if len(flat) > 1 else next(iter(flat), ANYTHING)


def negated(body: Expression) -> Expression:
    if isinstance(body, Not):
        return body.body
    return NOTHING if body == ANYTHING else ANYTHING if body == NOTHING else Not(body)


def repeat(body: Expression, low: int = 0, high: int | None = None) -> Expression:
    if high is not None and high < low:
        return NOTHING
    if high == 0 or body == EMPTY or (body == NOTHING and low == 0):
        return EMPTY
    if body == NOTHING or low == high == 1:
        return body
    if isinstance(body, Repeat) and body.low == 0 and body.high is None:
        return body
    return Repeat(body, 0 if body.nullable else low, high)


def optional(body: Expression) -> Expression:
    return repeat(body, 0, 1)


def joined(parts: Iterable[Expression], separator: Expression) -> Expression:
    return chain(*[piece for part in parts for piece in (separator, part)][1:])


def separated(part: Expression, separator: Expression, low: int = 0, high: int | None = None) -> Expression:
    more = repeat(chain(separator, part), max(low - 1, 0), high and high - 1)
    some = NOTHING if high == 0 else chain(part, more)
    return some if low else optional(some)


def containing(body: Expression) -> Expression:
    return chain(ANYTHING, body, ANYTHING)


def lexeme(body: Expression) -> Expression:
    return NOTHING if body == NOTHING else Lexeme(body)


def unordered(
    required: Iterable[Expression],
    others: Iterable[Expression],
    extra: Expression,
    separator: Expression,
    *,
    in_order: bool = False,
    may_be_empty: bool = True,
) -> Expression:
    needed, possible = tuple(required), tuple(other for other in others if other != NOTHING)
    if NOTHING in needed:
        return NOTHING
    if not possible and extra == NOTHING and (in_order or len(needed) < 2):
        return joined(needed, separator) if needed or may_be_empty else NOTHING
    return Unordered(needed, possible, extra, separator, False, in_order, may_be_empty)


def rebuilt(expression: Expression, children: Iterable[Expression]) -> Expression:
    """With other children in place of its own. One that has none stays as it is."""
    match expression:
        case Chain():
            return chain(*children)
        case Either():
            return either(*children)
        case Both():
            return both(*children)
        case Not():
            return negated(*children)
        case Repeat(_, low, high):
            return repeat(next(iter(children)), low, high)
        case Unordered(required, in_order=in_order, may_be_empty=may_be_empty):
            *listed, extra, separator = children
            needed, others = listed[: len(required)], listed[len(required) :]
            return unordered(needed, others, extra, separator, in_order=in_order, may_be_empty=may_be_empty)
    return expression
