"""How JSON's strings and numbers are written, under the keywords of one variant."""

import json
import math
from fractions import Fraction
from functools import lru_cache

from tuichat.masks import numbers
from tuichat.masks.charsets import common, holds, normalized
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    NOTHING,
    Both,
    Chain,
    Chars,
    Either,
    Expression,
    Not,
    Repeat,
    Text,
    both,
    chain,
    chars,
    either,
    negated,
    repeat,
)
from tuichat.masks.json.variants import Variant, values_of
from tuichat.masks.limits import MAX_REPEAT, check_limit
from tuichat.masks.regex import whole_match

_NEED_ESCAPES = '"\\' + "".join(map(chr, range(32)))
_PLAIN = normalized([(0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF)])
_MAX_LISTED = 1_000  # multiples in a range
_PLAIN_FROM, _PLAIN_TO = 1e-4, 1e16  # outside these, programs write a float with an exponent


def counts(variant: Variant, noun: str) -> tuple[int, int | None]:
    """The tightest of minItems and maxItems, or of another such pair. A huge maximum is left to the check."""
    low = int(max(values_of(variant, f"min{noun}"), default=0))
    check_limit(f"min{noun}", low, MAX_REPEAT)
    high = min(values_of(variant, f"max{noun}"), default=math.inf)
    return low, int(high) if high <= MAX_REPEAT else None


def quoted(content: Expression) -> Expression:
    return chain(Text('"'), _escaped(content), Text('"')) if _is_possible(content) else NOTHING


@lru_cache(maxsize=1_024)
def _is_possible(expression: Expression) -> bool:
    # An optional key must not be offered if no value could follow it.
    return Both not in expression.kinds or not Constraint.of(expression).is_impossible()


@lru_cache(maxsize=4_096)
def _escaped(content: Expression) -> Expression:
    parts = map(_escaped, content.children)
    match content:
        case Text(text):
            return Text(json.dumps(text, ensure_ascii=False)[1:-1])
        case Chars(ranges) if all(holds(ranges, character) for character in _NEED_ESCAPES):
            escapes = whole_match(r'\\(?:["\\bfnrt]|u00(?:0[0-7bef]|1[0-9a-f]))')
            return either(chars(common(ranges, _PLAIN)), escapes)
        case Chars(ranges):
            listed = (_escaped(Text(character)) for character in _NEED_ESCAPES if holds(ranges, character))
            return either(chars(common(ranges, _PLAIN)), *listed)
        case Chain():
            return chain(*parts)
        case Either():
            return either(*parts)
        case Both():
            return both(*parts)
        case Not():
            return both(repeat(_escaped(ANY)), negated(*parts))
        case Repeat(_, low, high):
            return repeat(next(parts), low, high)
    raise TypeError(content)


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
            found = numbers.excluding(found, bound or 0)
    found = found if _is_possible(found) else NOTHING
    return either(found, _with_exponent(low, high, whole)) if exact and found != NOTHING else found


def _bound(variant: Variant, side: str, sign: int) -> tuple[numbers.Bound, bool]:
    """The tightest bound on one side, and whether it is itself excluded."""
    bounds = []
    for part in variant:
        closed, exclusive = part.schema.get(side.lower()), part.schema.get(f"exclusive{side}", False)
        bounds += [] if closed is None else [(sign * closed, exclusive is True)]  # draft 4 has a flag
        bounds += [] if isinstance(exclusive, bool) else [(sign * exclusive, True)]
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


def _with_exponent(low: numbers.Bound, high: numbers.Bound, whole: bool) -> Expression:
    """The very small and very large numbers that the range reaches. The final check sees to its ends."""
    first, last = -math.inf if low is None else low, math.inf if high is None else high
    options = []
    for sign, near, far in (("", first, last), ("-", -last, -first)):
        start = rf"{sign}[1-9](?:\.[0-9]+)?[eE]"
        if near < _PLAIN_FROM and far > 0 and not whole:
            options.append(start + "-(?:0?[5-9]|[1-9][0-9]{1,2})")
        if far >= _PLAIN_TO:
            options.append(start + r"\+?(?:1[6-9]|[2-9][0-9]|[1-3][0-9]{2})")
    return either(*map(whole_match, options))
