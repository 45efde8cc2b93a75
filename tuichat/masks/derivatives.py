"""What is left of an expression after one symbol: a character, or a whole rule."""

from dataclasses import replace
from functools import lru_cache

from tuichat.masks.charsets import EVERY, Ranges, common, complement, holds, ranges_of
from tuichat.masks.expressions import (
    EMPTY,
    NOTHING,
    Both,
    Chain,
    Chars,
    Either,
    Excerpt,
    Expression,
    Lexeme,
    Not,
    Ref,
    Repeat,
    Text,
    Unordered,
    both,
    chain,
    either,
    negated,
    repeat,
)


@lru_cache(maxsize=50_000)
def derive(expression: Expression, symbol: str | Ref) -> Expression:
    if isinstance(symbol, Ref) and symbol.name not in expression.refs:
        return NOTHING
    match expression:
        case Text(text) if text[:1] == symbol:
            return Text(text[1:])
        case Chars(ranges) if isinstance(symbol, str) and holds(ranges, symbol):
            return EMPTY
        case Ref() if expression == symbol:
            return EMPTY
        case Chain(parts):
            leading = enumerate(_leading(parts), 1)
            return either(*(chain(derive(part, symbol), *parts[after:]) for after, part in leading))
        case Either(parts):
            return either(*(derive(part, symbol) for part in parts))
        case Both(parts):
            return both(*(derive(part, symbol) for part in parts))
        case Not(body):
            return negated(derive(body, symbol))
        case Repeat(body, low, high):
            return chain(derive(body, symbol), repeat(body, max(low - 1, 0), high and high - 1))
        case Lexeme(body):
            return derive(body, symbol)
        case Unordered():
            return derive(_next_member(expression), symbol)
        case Excerpt(source):
            places = tuple(place + 1 for place in _places(expression) if source[place] == symbol)
            return replace(expression, places=places) if places else NOTHING
    return NOTHING


@lru_cache(maxsize=20_000)
def heads(expression: Expression) -> frozenset[Chars | Ref]:
    """Every test that `derive` may put to the next symbol."""
    match expression:
        case Text(text):
            return frozenset(Chars(ranges_of(first)) for first in text[:1])
        case Chars() | Ref():
            return frozenset([expression])
        case Chain(parts):
            return frozenset().union(*map(heads, _leading(parts)))
        case Unordered():
            return heads(_next_member(expression))
        case Excerpt(source):
            return frozenset(Chars(ranges_of(first)) for first in {source[at] for at in _places(expression)})
    return frozenset().union(*map(heads, expression.children))


@lru_cache(maxsize=2_000)
def classes(tests: frozenset[Chars | Ref]) -> tuple[Ranges, ...]:
    """All characters, in groups that none of `tests` tells apart."""
    groups = [EVERY]
    for test in tests:
        if isinstance(test, Chars):
            sides = (test.ranges, complement(test.ranges))
            groups = [part for group in groups for side in sides if (part := common(group, side))]
    return tuple(sorted(groups))


def _leading(parts: tuple[Expression, ...]) -> tuple[Expression, ...]:
    last = next((index for index, part in enumerate(parts) if not part.nullable), len(parts))
    return parts[: last + 1]


def _places(excerpt: Excerpt) -> list[int]:
    if excerpt.places is None:
        return [place for place, cut in enumerate(excerpt.cuts[:-1]) if cut]
    return [place for place in excerpt.places if place < len(excerpt.source)]


def next_members(members: Unordered) -> list[tuple[Expression, Unordered]]:
    """Each member that may come next, with what is left after it."""

    def without(member: Expression) -> Unordered:
        required = tuple(other for other in members.required if other is not member)
        others = tuple(other for other in members.optional if other is not member)
        return replace(members, required=required, optional=others, started=True)

    firsts = (*members.required[: 1 if members.in_order else None], *members.optional, members.extra)
    return [(first, without(first)) for first in firsts if first != NOTHING]


@lru_cache(maxsize=256)
def _next_member(members: Unordered) -> Expression:
    gap = members.separator if members.started else EMPTY
    return chain(gap, either(*(chain(first, rest) for first, rest in next_members(members))))
