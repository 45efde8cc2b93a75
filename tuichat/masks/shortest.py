"""A short text that matches an expression."""

import string
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count
from math import inf

from tuichat.masks.charsets import Ranges, holds
from tuichat.masks.derivatives import classes, derive, heads
from tuichat.masks.expressions import (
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
    either,
)
from tuichat.masks.limits import MAX_REPEAT
from tuichat.masks.rules import Grammar, cost

# Where any character would do, padding should not pass for something that the model said.
_FILLERS = "".join(dict.fromkeys(".0" + string.ascii_letters + string.digits + " \n" + string.punctuation))
_SEARCH_STEPS = 5_000  # beyond those that the length of the text needs


def shortest_text(expression: Expression, grammar: Grammar) -> str | None:
    """The shortest match, or where that takes a search, a short one. None if none was found."""
    if cost(expression, grammar.costs) > 4 * MAX_REPEAT:
        return None
    pieces = []
    waiting = [expression]
    while waiting:
        part = waiting.pop()
        if part.nullable:
            continue
        if not part.refs and Lexeme not in part.kinds and part.kinds & {Both, Not, Excerpt}:
            if (found := _search(part)) is None:
                return None
            pieces.append(found)
        elif isinstance(part, Text | Chars):
            pieces.append(part.text if isinstance(part, Text) else filler(part.ranges))
        else:
            waiting += reversed(_cheapest_parts(part, grammar))
    return "".join(pieces)


def _cheapest_parts(expression: Expression, grammar: Grammar) -> tuple[Expression, ...]:
    match expression:
        case Ref(name):
            return (grammar.rules[name],)
        case Either(parts):
            return (min(parts, key=lambda part: cost(part, grammar.costs)),)
        case Repeat(body, low):
            return (body,) * low
        case Unordered((), others, extra):
            return (either(*others, extra),)
        case Unordered(required, _, _, separator, started):
            return tuple(part for member in required for part in (separator, member))[not started :]
    return expression.children


@lru_cache(maxsize=2_000)
def filler(ranges: Ranges) -> str:
    """The most harmless character of a set."""
    others = (chr(point) for first, last in ranges for point in range(first, min(first + 64, last) + 1))
    liked = (character for character in _FILLERS if holds(ranges, character))
    return next(liked, None) or next(filter(str.isprintable, others), chr(ranges[0][0]))


@lru_cache(maxsize=2_000)
def _search(start: Expression) -> str | None:
    """Best first through the derivatives, trusting the estimate more than the distance come."""
    order = count()
    queue = [(0.0, 0, next(order), "", start)]
    seen = {start}
    for _ in range(_SEARCH_STEPS + int(min(_estimate(start), MAX_REPEAT))):
        if not queue:
            break
        *_, text, state = heappop(queue)
        if state.nullable:
            return text
        for character, after in _steps(state):
            if after not in seen:
                seen.add(after)
                rank = len((text + character).encode()) + 3 * _estimate(after)
                heappush(queue, (rank, -len(text), next(order), text + character, after))
    return None


@lru_cache(maxsize=20_000)
def _steps(state: Expression) -> tuple[tuple[str, Expression], ...]:
    """A character of each group that can come next, the most harmless first, with what is left after it."""
    characters = sorted(map(filler, classes(heads(state))), key=lambda one: (_FILLERS + one).index(one))
    steps = ((character, derive(state, character)) for character in characters)
    return tuple(step for step in steps if _estimate(step[1]) < inf)


@lru_cache(maxsize=20_000)
def _estimate(state: Expression) -> float:
    """Like `cost`, but the parts of a `Both` add up, so that progress on any of them shows."""
    match state:
        case Both(parts):
            return sum(map(_estimate, parts)) if state.span.least <= state.span.most else inf
        case Chain(parts):
            return sum(map(_estimate, parts))
        case Either(parts):
            return min(map(_estimate, parts), default=inf)
    return cost(state, {})
