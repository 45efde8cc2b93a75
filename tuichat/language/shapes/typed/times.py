"""Dates, times and durations as Pydantic reads them, within a field's bounds.

ISO text sorts as its values do, so a bound is a bound on the text.
"""

import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from tuichat.masks.expressions import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Expression,
    Text,
    both,
    chain,
    chars,
    either,
    negated,
    one_of,
    optional,
    repeat,
)
from tuichat.masks.json.formats import FORMATS, ISO_CLOCK, ZONE
from tuichat.masks.numbers import integers
from tuichat.masks.regex import whole_match

Bounds = Mapping[str, Any]  # a core schema, with any of gt, ge, lt and le

_DAY = timedelta(days=1)
_DAYS = {"Y": 365 * _DAY, "M": 30 * _DAY, "W": 7 * _DAY, "D": _DAY}
_HOURS = {"H": timedelta(hours=1), "M": timedelta(minutes=1), "S": timedelta(seconds=1)}
_MOST_UNITS = 999_999_999
_SIDES = {"gt": "after", "ge": "not before", "lt": "before", "le": "not after"}
_LENGTHS = {"gt": "longer than", "ge": "at least", "lt": "shorter than", "le": "at most"}


def _given(schema: Bounds) -> dict[str, Any]:
    """Pydantic also takes a bound as text, and a date for a datetime."""
    sides = [side for side in _SIDES if schema.get(side) is not None]
    return {side: SchemaValidator({"type": schema["type"]}).validate_python(schema[side]) for side in sides}


def wording(schema: Bounds) -> list[str]:
    if schema["type"] == "timedelta":
        return [f"{_LENGTHS[side]} {to_jsonable_python(bound)}" for side, bound in _given(schema).items()]
    phrases = [f"{_SIDES[side]} {bound.isoformat()}" for side, bound in _given(schema).items()]
    zones = {"aware": "with a zone such as Z or +01:00", "naive": "with no zone"}
    phrases += [zones[schema["tz_constraint"]]] if schema.get("tz_constraint") in zones else []
    return phrases + ([f"in the {schema['now_op']}"] if "now_op" in schema else [])


def written(kind: Any, value: Any) -> Any:
    """In ISO 8601, with no seconds where they are zero. What is not of that `kind` stays as it is."""
    try:
        value = SchemaValidator({"type": kind}).validate_python(value, strict=not isinstance(value, str))
    except ValidationError:
        return value
    if isinstance(value, datetime | time):
        return value.isoformat(timespec="auto" if value.second or value.microsecond else "minutes")
    return to_jsonable_python(value)


def moments(schema: Bounds, today: date) -> Expression:
    """The text of a date, a time or a datetime. The hour of "now" is left to Pydantic's check."""
    kind, bounds = schema["type"], list(_given(schema).items())
    is_past = schema.get("now_op") == "past"
    if kind == "date":
        bounds += [("lt" if is_past else "gt", today)] if "now_op" in schema else []
        return _within(whole_match(FORMATS["date"]), bounds)
    if "now_op" in schema:
        bounds.append(("le" if is_past else "ge", datetime.combine(today, time.max if is_past else time.min)))
    form = whole_match(ISO_CLOCK if kind == "time" else f"{FORMATS['date']}[T ]{ISO_CLOCK}")
    # A day with no time is its midnight, so that a model need not make up an hour.
    days = NOTHING if kind == "time" or schema.get("strict") else whole_match(FORMATS["date"])
    naive = _within(either(form, days), bounds)
    # Pydantic compares naive bounds by the clock on the wall. Bounds across zones are left to its check.
    by_wall = "now_op" not in schema and all(bound.tzinfo is None for _, bound in bounds)
    aware = chain(_within(form, bounds if by_wall else _widened(bounds)), whole_match(ZONE))
    zone = schema.get("tz_constraint")
    return naive if zone == "naive" else either(naive, aware) if zone is None else aware


def _widened(bounds: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """So that they hold in any zone."""
    margin = timedelta(hours=26)  # between the furthest zones
    return [
        (side, bound - margin if side[0] == "g" else bound + margin)
        for side, bound in bounds
        if isinstance(bound, datetime) and datetime.min.year < bound.year < datetime.max.year
    ]


def _within(form: Expression, bounds: list[tuple[str, Any]]) -> Expression:
    rules = [form]
    for side, bound in bounds:
        # The zeros at its end may be written or not.
        stem = (bound if type(bound) is date else bound.replace(tzinfo=None)).isoformat().rstrip("0:.T")
        same: Expression = EMPTY
        later: Expression = NOTHING
        for sign in stem:
            if sign.isdigit():
                later = either(later, chain(same, chars([(ord(sign) + 1, ord("9"))])))
            same = chain(same, one_of("T ") if sign == "T" else Text(sign))
        beyond = chain(same, repeat(one_of("0:.T ")), one_of("123456789")) if side in ("gt", "le") else same
        above = chain(either(later, beyond), ANYTHING)
        rules.append(above if side[0] == "g" else negated(above))
    return both(*rules)


def durations(schema: Bounds) -> Expression:
    """ISO 8601. One with a single whole number keeps the bounds; Pydantic checks the sum of several."""
    bounds, tick = _given(schema), timedelta.resolution
    low = max(bounds.get("ge", timedelta.min), bounds.get("gt", timedelta.min) + tick)
    high = min(bounds.get("le", timedelta.max), bounds.get("lt", timedelta.max) - tick)
    low = max(low, -_MOST_UNITS * _DAY + _DAY)
    backwards = _lengths(max(-min(high, timedelta()), tick), -low)
    return either(_lengths(low, high), chain(Text("-"), backwards))


def _lengths(low: timedelta, high: timedelta) -> Expression:
    if high < timedelta():
        return NOTHING

    def amounts(units: dict[str, timedelta]) -> Expression:
        counts = {sign: integers(0, min(high // unit, _MOST_UNITS)) for sign, unit in units.items()}
        fraction = whole_match(r"(?:\.[0-9]{1,6})?")
        return chain(*(optional(chain(counts[sign], fraction, Text(sign))) for sign in units))

    form = chain(Text("P"), amounts(_DAYS), optional(chain(Text("T"), amounts(_HOURS))))
    refused = [whole_match(r".*[PT]|.*\.[0-9]+[A-Z].+")]  # only the last amount may have a fraction
    if low > timedelta():
        refused.append(whole_match("[^1-9]*"))
        for start, units in (("P", _DAYS), ("PT", _HOURS)):
            for sign, unit in units.items():
                refused.append(chain(Text(start), integers(0, math.ceil(low / unit) - 1), Text(sign)))
    return both(form, negated(either(*refused)))
