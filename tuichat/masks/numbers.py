"""Numbers in a range, as JSON writes them."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal

from tuichat.masks.expressions import (
    EMPTY,
    NOTHING,
    Expression,
    Text,
    chain,
    chars,
    either,
    one_of,
    optional,
    repeat,
)
from tuichat.masks.limits import MAX_DIGITS, check_limit
from tuichat.text import common_prefix

Bound = int | float | None

DIGIT = one_of("0123456789")
_DIGITS = repeat(DIGIT)
_ZEROS = repeat(Text("0"))
POINT_ZERO = optional(chain(Text(".0"), _ZEROS))
_FRACTION = optional(chain(Text("."), DIGIT, _DIGITS))
EXPONENT = chain(one_of("eE"), optional(one_of("+-")), repeat(DIGIT, 1, 2))
FLOAT_DIGITS = 200  # with an exponent of two digits, this stays finite


def integers(low: Bound, high: Bound) -> Expression:
    first = None if low is None else math.ceil(low)
    last = None if high is None else math.floor(high)
    if first is not None and last is not None and first > last:
        return NOTHING
    positive = _naturals(max(first or 0, 0), last, MAX_DIGITS)
    negative = _naturals(max(-(last or 0), 1), None if first is None else -first, MAX_DIGITS)
    return either(positive, chain(Text("-"), negative))


def decimals(low: Bound, high: Bound) -> Expression:
    """With a bound there is no exponent. Floats round monotonically, so what is written stays in range."""
    if low is None and high is None:
        whole = _naturals(0, None, FLOAT_DIGITS)
        return chain(optional(Text("-")), whole, _FRACTION, optional(EXPONENT))
    if low is not None and high is not None and low > high:
        return NOTHING
    positive = NOTHING if high is not None and high < 0 else _magnitudes(max(low or 0, 0), high)
    if low is not None and low >= 0:
        return positive
    return either(positive, chain(Text("-"), _magnitudes(max(-(high or 0), 0), low and -low)))


def equal_to(value: int | float) -> Expression:
    """The ways to write `value` without an exponent."""
    whole, fraction = _split(value)
    sign = Text("-") if value < 0 else EMPTY if value else optional(Text("-"))
    return chain(sign, Text(str(whole)), chain(Text(f".{fraction}"), _ZEROS) if fraction else POINT_ZERO)


def _split(value: int | float) -> tuple[int, str]:
    exact = Decimal(repr(value) if isinstance(value, float) else value)
    whole, _, fraction = format(exact, "f").partition(".")
    check_limit("the number of digits in a bound", len(whole), MAX_DIGITS)
    return abs(int(whole)), fraction.rstrip("0")


def _magnitudes(low: int | float, high: Bound) -> Expression:
    first, above = _split(low)
    last, below = (None, None) if high is None else _split(high)
    if first == last:
        return chain(Text(str(first)), _fractions(above, below))
    return either(
        chain(Text(str(first)), _fractions(above, None)),
        chain(_naturals(first + 1, last and last - 1, FLOAT_DIGITS), _FRACTION),
        NOTHING if last is None else chain(Text(str(last)), _fractions("", below)),
    )


def _naturals(low: int, high: int | None, most_digits: int) -> Expression:
    if high is not None and high < low:
        return NOTHING
    check_limit("the number of digits in a bound", math.log10(max(low, high or 0, 1)), MAX_DIGITS)
    first = str(low)
    last = "9" * max(most_digits, len(first) + 1) if high is None else str(high)
    if len(first) == len(last):
        return _same_length(first, last)
    between = chain(_digit(1, 9), repeat(DIGIT, len(first), len(last) - (1 if high is None else 2)))
    longest = NOTHING if high is None else _same_length("1".ljust(len(last), "0"), last)
    return either(_same_length(first, "9" * len(first)), between, longest)


def _same_length(low: str, high: str) -> Expression:
    if len(low) == 1:
        return _digit(int(low), int(high))
    return either(Text(low), *_between(low, high, lambda left: repeat(DIGIT, left, left)), Text(high))


def _fractions(low: str, high: str | None) -> Expression:
    """What may follow the whole part, for a fraction from 0.`low` to 0.`high`; None stands for below 1."""
    if not low and high is None:
        return _FRACTION
    size = max(len(low), len(high or ""), 1)
    first, last = low.ljust(size, "0"), "9" * size if high is None else high.ljust(size, "0")
    options = [chain(Text(low or "0"), _ZEROS), chain(Text(last), _DIGITS if high is None else _ZEROS)]
    if first != last:
        options += [chain(Text(first), _DIGITS), *_between(first, last, lambda left: _DIGITS)]
        options += [Text(last[:end]) for end in range(common_prefix(first, last) + 1, size)]
    return either(NOTHING if low else EMPTY, chain(Text("."), either(*options)))


def _between(low: str, high: str, tail: Callable[[int], Expression]) -> Iterator[Expression]:
    """The strings of digits strictly between two of one length, by where they first part from those."""
    shared = common_prefix(low, high)
    for at in range(shared, len(low)):
        rest = tail(len(low) - at - 1)
        if at == shared:
            yield chain(Text(low[:at]), _digit(int(low[at]) + 1, int(high[at]) - 1), rest)
        else:
            yield chain(Text(low[:at]), _digit(int(low[at]) + 1, 9), rest)
            yield chain(Text(high[:at]), _digit(0, int(high[at]) - 1), rest)


def _digit(low: int, high: int) -> Expression:
    return chars([(ord("0") + low, ord("0") + high)])
