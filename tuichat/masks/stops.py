"""A text shape together with its stop phrases, as one grammar.

Of several phrases, the one that is complete first counts; of those that end together, the longest. So where
tokens begin and end never matters. Anything may follow the phrase, since a token may run past it.
"""

from functools import lru_cache

from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    EMPTY,
    Expression,
    both,
    chain,
    containing,
    either,
    literal,
    negated,
)
from tuichat.masks.rules import Grammar


@lru_cache(maxsize=128)
def with_stops(constraint: Constraint, stop: tuple[str, ...], stop_at: tuple[str, ...]) -> Grammar:
    phrases, shape = stop + stop_at, constraint.grammar.start
    if not phrases or shape == ANYTHING:
        return constraint.grammar
    if constraint.grammar.definitions:
        raise MaskError("stop phrases are for text shapes")
    any_phrase = either(*map(literal, phrases))
    # The shape is intersected with as little, and as seldom, as can be: that is the costly part of a mask.
    tails: dict[Expression, list[Expression]] = {ANYTHING: [EMPTY]}
    for phrase in stop:
        tails.setdefault(_not_ending_in(_run_ups(phrase, phrases)), []).append(
            chain(literal(phrase), ANYTHING)
        )
    options = [
        chain(both(shape, negated(containing(any_phrase)), end), either(*after))
        for end, after in tails.items()
    ]
    earlier = negated(chain(ANYTHING, any_phrase, ANY, ANYTHING))
    lasts: dict[Expression, list[Expression]] = {}
    for phrase in stop_at:
        outranking = [other for other in stop if other.endswith(phrase)]
        lasts.setdefault(_not_ending_in(outranking), []).append(literal(phrase))
    for end, last in lasts.items():
        options.append(chain(both(shape, chain(ANYTHING, either(*last)), earlier, end), ANYTHING))
    grammar = Grammar(either(*options))
    if Constraint(grammar).is_impossible():
        raise MaskError(f"every text that fits would be ended early by one of the stops {list(phrases)!r}")
    return grammar


def _run_ups(phrase: str, phrases: tuple[str, ...]) -> list[str]:
    """The endings of a text that, with `phrase` after them, complete a phrase that counts before it."""
    found = [
        other[:cut] for other in phrases for cut in range(1, len(other)) if phrase.startswith(other[cut:])
    ]
    return [*found, ""] if any(other in phrase[:-1] for other in phrases) else found


def _not_ending_in(endings: list[str]) -> Expression:
    return negated(chain(ANYTHING, either(*map(literal, endings))))
