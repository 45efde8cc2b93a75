"""JSON's numbers, strings and counts, under the keywords of one variant."""

import math
from fractions import Fraction

from tuichat.masks import numbers
from tuichat.masks.expressions import (
    ANY,
    NOTHING,
    Expression,
    Text,
    both,
    chain,
    either,
    literal,
    negated,
    repeat,
)
from tuichat.masks.json.escapes import is_possible
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.json.keywords import CONTENTS
from tuichat.masks.json.variants import Variant, values_of
from tuichat.masks.limits import MAX_REPEAT, check_limit
from tuichat.masks.regex import found_anywhere, whole_match

_MAX_LISTED = 1_000  # multiples in a range
_MANTISSA = whole_match(r"-?[1-9](?:\.[0-9]+)?")
_HUGE = whole_match(r"[1-9](?:\.[0-9]+)?[eE]\+?[23][0-9]{2}")  # too many digits to write out


def counts(variant: Variant, noun: str) -> tuple[int, int | None]:
    """The tightest of minItems and maxItems, or of another such pair. A huge maximum is left to the check."""
    low = int(max(values_of(variant, f"min{noun}"), default=0))
    check_limit(f"min{noun}", low, MAX_REPEAT)
    high = min(values_of(variant, f"max{noun}"), default=math.inf)
    return low, int(high) if high <= MAX_REPEAT else None


def number(variant: Variant, whole: bool, exact: bool) -> Expression:
    low, low_open = _bound(variant, "Minimum", 1)
    high, high_open = _bound(variant, "Maximum", -1)
    steps = [Fraction(str(step)) for step in values_of(variant, "multipleOf")]
    if whole or any(step.denominator == 1 for step in steps):
        first = None if low is None else math.floor(low) + 1 if low_open else math.ceil(low)
        last = None if high is None else math.ceil(high) - 1 if high_open else math.floor(high)
        found = _multiples(first, last, math.lcm(*(step.numerator for step in steps)))
        if exact:
            zero = Text("-0") if (first or 0) <= 0 <= (last or 0) else NOTHING
            found = chain(either(found, zero), numbers.POINT_ZERO)
    else:
        found = both(numbers.decimals(low, high), *map(_places, steps))
        for bound in [low] * low_open + [high] * high_open:
            found = both(found, negated(numbers.equal_to(bound or 0)))
        if not steps and {low, high} == {0, None}:  # no exponent can take it out of such a range
            found = either(found, chain(both(found, _MANTISSA), numbers.EXPONENT))
    if not is_possible(found):
        return NOTHING
    signs = [Text(sign) for sign, end in (("", high), ("-", low)) if exact and end is None]
    return either(found, chain(either(*signs), _HUGE))


def _bound(variant: Variant, side: str, sign: int) -> tuple[numbers.Bound, bool]:
    """The tightest bound on one side, and whether it is itself excluded."""
    bounds = [(sign * bound, False) for bound in values_of(variant, side.lower())]
    bounds += [(sign * bound, True) for bound in values_of(variant, f"exclusive{side}")]
    return (sign * max(bounds)[0], max(bounds)[1]) if bounds else (None, False)


def _multiples(low: int | None, high: int | None, step: int) -> Expression:
    if step > 1 and low is not None and high is not None and (high - low) // step <= _MAX_LISTED:
        return either(*(Text(str(value)) for value in range(low + -low % step, high + 1, step)))
    decimal_step = math.gcd(step, 10**9)  # the part of the step that shows in the last digits
    digits = next(count for count in range(10) if 10**count % decimal_step == 0)
    if decimal_step == 1 or 10**digits // decimal_step > _MAX_LISTED:
        return numbers.integers(low, high)
    ends = range(0, 10**digits, decimal_step)
    pattern = f"-?(?:{'|'.join(map(str, ends))}|[0-9]+(?:{'|'.join(f'{end:0{digits}}' for end in ends)}))"
    return both(numbers.integers(low, high), whole_match(pattern))


def _places(step: Fraction) -> Expression:
    """Numbers with no more decimal places than `step`, and where that decides it, the right last ones."""
    places = next(count for count in range(1, 400) if 10**count % step.denominator == 0)
    if step.numerator > 1 or step.denominator == 10**places or step.denominator > _MAX_LISTED:
        return whole_match(rf"-?[0-9]+(?:\.[0-9]{{1,{places}}}0?)?")
    ends = (f"{end:0{places}}".rstrip("0") for end in range(0, 10**places, 10**places // step.denominator))
    return whole_match(rf"-?[0-9]+(?:\.(?:{'|'.join(ends)})0*)?")


def string_content(variant: Variant) -> Expression:
    """What the string may hold, before it is escaped."""
    rules = [repeat(ANY, *counts(variant, "Length"))]
    rules += [found_anywhere(pattern)[0] for pattern in values_of(variant, "pattern")]
    rules += [whole_match(FORMATS[name]) for name in values_of(variant, "format") if name in FORMATS]
    rules += [content.expression for contents in values_of(variant, CONTENTS) for content in contents]
    for banned in values_of(variant, "not"):
        if isinstance(banned, dict):
            rules.append(negated(_strings_surely_matching(banned)))
    return both(*rules)


def _strings_surely_matching(schema: dict[str, object]) -> Expression:
    match list(schema.items()):
        case [("const", str(text))]:
            return literal(text)
        case [("enum", list(values))]:
            return either(*(literal(value) for value in values if isinstance(value, str)))
        case [("pattern", str(pattern))] if found_anywhere(pattern)[1]:
            return found_anywhere(pattern)[0]
    return NOTHING
