"""A `Decimal` field as a JSON number. Where a float cannot hold a bound, Pydantic checks it exactly."""

import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_FLOAT_DIGITS = 15
_MAX_SPLITS = 20  # ways to share the digits between the two sides of the point


def decimal_schema(core: Mapping[str, Any]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "number"}
    digits, places = core.get("max_digits"), core.get("decimal_places")
    long = (digits or 0) > _FLOAT_DIGITS
    for side in BOUNDS:
        if core.get(side) is not None:
            schema |= _bound(side, Decimal(str(core[side])), long)
    if core.get("multiple_of") is not None:
        schema["multipleOf"] = _plain(Decimal(str(core["multiple_of"])))
    if digits is None:
        sizes = [] if places is None else [_size(None, places, long)]
    elif places is not None:
        sizes = [_size(max(digits - places, 0), min(places, digits), long)]
    elif digits <= _MAX_SPLITS:
        sizes = [_size(digits - after, after, long) for after in range(digits + 1)]
    else:
        sizes = [_size(digits, digits, long)]
    if len(sizes) == 1 and not sizes[0].keys() & schema.keys():
        return schema | sizes[0]
    return schema | ({"anyOf": [{"type": "number"} | size for size in sizes]} if sizes else {})


def written(value: Any) -> Any:
    """JSON data holds a `Decimal` as text."""
    with suppress(InvalidOperation):
        return Decimal(value) if isinstance(value, str) else value
    return value


def wording(core: Mapping[str, Any]) -> list[str]:
    names = {"ge": "minimum", "le": "maximum", "gt": "above", "lt": "below", "multiple_of": "multiple of"}
    phrases = [f"{name} {core[key]}" for key, name in names.items() if core.get(key) is not None]
    digits, places = core.get("max_digits"), core.get("decimal_places")
    if digits is not None:
        before = "" if places is None else " before the point"
        phrases.append(f"at most {max(digits - (places or 0), 0)} digits{before}")
    return phrases + ([] if places is None else [f"at most {places} decimal places"])


def _size(before: int | None, after: int, long: bool) -> dict[str, Any]:
    step = {"multipleOf": _plain(Decimal(1).scaleb(-after))}
    if before is None:
        return step
    end = Decimal(1).scaleb(before)
    return step | _bound("gt", -end, long) | _bound("lt", end, long)


def _bound(side: str, bound: Decimal, long: bool) -> dict[str, Any]:
    """The schema's check sees a float, so a value with many digits may seem to lie on the bound."""
    if not bound.is_finite():
        return {}
    if len("".join(map(str, bound.as_tuple().digits)).strip("0")) > _FLOAT_DIGITS:
        return {BOUNDS[f"{side[0]}e"]: math.nextafter(float(bound), math.inf * (1 if side[0] == "l" else -1))}
    return {BOUNDS[f"{side[0]}e" if long and bound else side]: _plain(bound)}


def _plain(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)
