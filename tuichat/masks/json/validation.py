"""jsonschema's validator, made to ignore no keyword and to do exact arithmetic."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators

from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.json.dialects import for_python
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.json.keywords import CONTENTS, Content
from tuichat.masks.regex import found_anywhere, whole_match

MAX_HOSTNAME = 253


_mask = lru_cache(maxsize=256)(Constraint.of)


def validator_of(source: Any) -> Any:
    """For the upgraded form of `source`. Its own draft says what an integer is: to draft 4, 1.0 is none."""
    try:
        return _strict(validators.validator_for(source, default=Draft202012Validator))
    except (ValueError, TypeError, AttributeError):
        raise MaskError(f"$schema {source['$schema']!r} is not a URL") from None


@cache
def _strict(draft: Any) -> Any:
    own = {"format": _format, "pattern": _pattern, "multipleOf": _multiple_of, CONTENTS: _contents}
    own["dependencies"] = Draft7Validator.VALIDATORS["dependencies"]
    return validators.extend(Draft202012Validator, own, type_checker=draft.TYPE_CHECKER)  # type: ignore[no-untyped-call]


def _multiple_of(validator: Any, step: float, instance: Any, schema: Any) -> Iterator[ValidationError]:
    # In floats, 0.07 is no multiple of 0.01.
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError(f"{instance!r} is not a multiple of {step}")


def _contents(
    validator: Any, contents: list[Content], instance: Any, schema: Any
) -> Iterator[ValidationError]:
    for expression, wording in contents if isinstance(instance, str) else ():
        if not _mask(expression).matches(instance):
            yield ValidationError(f"{instance!r} breaks the rule: {wording[:120]}")


def _format(validator: Any, name: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _has_format(instance, name):
        yield ValidationError(f"{instance!r} is not a valid {name}")


def _has_format(text: str, name: str) -> bool:
    if name == "regex":
        try:
            found_anywhere(for_python(text))
        except MaskError:
            return False
    if name.endswith("hostname") and len(text) > MAX_HOSTNAME:
        return False
    return name not in FORMATS or _mask(whole_match(FORMATS[name])).matches(text)


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    # The mask goes first, since `re` can take exponential time to find that there is no match.
    if isinstance(instance, str) and not (
        _mask(found_anywhere(pattern)[0]).matches(instance) and re.search(pattern, instance)
    ):
        yield ValidationError(f"{instance!r} does not match {pattern[:80]!r}")
