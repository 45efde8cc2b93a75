"""A schema's text, read and checked, and the final check of a value against it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from jsonschema import ValidationError
from jsonschema.exceptions import best_match

from tuichat.masks.errors import MaskError
from tuichat.masks.json.dialects import as_standard, for_python
from tuichat.masks.json.drafts import upgraded
from tuichat.masks.json.escapes import Numeral
from tuichat.masks.json.keywords import CONTENTS, NOTES, Content, Schema, Subschema, subschemas
from tuichat.masks.json.validation import validator_of
from tuichat.masks.limits import MAX_JSON_NESTING, MAX_SOURCE, check_limit
from tuichat.masks.regex import found_anywhere

_CONDITIONS = ("not", "if", "then", "else", "dependencies", "dependentSchemas")


class Document:
    def __init__(self, text: str, exact: bool, contents: Mapping[str, Content]) -> None:
        check_limit("its length", len(text), MAX_SOURCE)
        self.source = as_standard(read_json(text), exact)
        self.root = upgraded(self.source)
        for part in subschemas(self.root):
            _prepare(part, contents)
        self._unconditional = set(map(id, subschemas(self.root, skipped=_CONDITIONS)))
        self._validator = validator_of(self.source)(self.root)

    def follow(self, part: Schema) -> Any:
        return self.root["$defs"][part["$ref"].removeprefix("#/$defs/")]

    def is_unconditional(self, part: Schema) -> bool:
        """Is it the author's own, and under no keyword such as `if` or `not`?"""
        return id(part) in self._unconditional

    def allows(self, parts: Iterable[Subschema], value: Any) -> bool:
        return not any(_first(self._validator.descend(value, part)) for part in parts)

    def check(self, value: Any) -> None:
        if error := _first(self._validator.iter_errors(value)):
            error = best_match([error])
            raise MaskError(f"at {error.json_path}, {error.message[-200:]}")

    def drop_stray_nulls(self, value: Any) -> bool:
        """Takes out the properties that are null and may not be. Is the value then valid?"""
        with suppress(RecursionError, re.error):
            for *steps, key in _stray_nulls(self._validator.iter_errors(value)):
                del reduce(getitem, steps, value)[key]
        return self.allows([self.root], value)


def _first(errors: Iterator[ValidationError]) -> ValidationError | None:
    try:
        return next(errors, None)
    except RecursionError:
        raise MaskError("its $refs go round in a circle, or the value nests too deeply") from None
    except re.error as error:
        raise MaskError(f"the schema cannot be checked: {error}") from None


def _stray_nulls(errors: Iterable[ValidationError]) -> set[tuple[str | int, ...]]:
    found: set[tuple[str | int, ...]] = set()
    for error in errors:
        path = tuple(error.absolute_path)
        if error.instance is None and path and isinstance(path[-1], str):
            found.add(path)
            continue
        branches: dict[object, list[ValidationError]] = {}  # of an anyOf
        for inner in error.context:
            branches.setdefault(next(iter(inner.relative_schema_path), None), []).append(inner)
        if not (fewest := min(filter(None, map(_stray_nulls, branches.values())), key=len, default=None)):
            return set()
        found |= fewest
    return found


def _prepare(part: Schema, contents: Mapping[str, Content]) -> None:
    if contents and (own := [contents[key] for key in part.get(NOTES, ()) if key in contents]):
        part[CONTENTS] = tuple(own)
        for hint in ("pattern", "format"):
            part.pop(hint, None)
    if "pattern" in part:
        part["pattern"] = _checked(part["pattern"])
    if patterns := part.get("patternProperties"):
        part["patternProperties"] = {_checked(pattern): value for pattern, value in patterns.items()}


def _checked(pattern: str) -> str:
    """As `re` reads it. A broken one is refused now, even where only the final check would meet it."""
    found_anywhere(pattern := for_python(pattern))
    return pattern


def read_json(text: str) -> Any:
    """Strictly: no NaN, no number that overflows, no key twice, no lone surrogate."""
    try:
        value = json.loads(text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
        if not text.isascii() or "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise MaskError(f"line {error.lineno}: this is not JSON ({error.msg})") from None
    except RecursionError:
        raise MaskError(f"its nesting is past the limit of {MAX_JSON_NESTING}") from None
    except ValueError as error:
        raise MaskError(f"this is not JSON ({error})") from None
    level, depth = [value], 0
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth += 1
        check_limit("its nesting", depth, MAX_JSON_NESTING)
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} comes twice")
        found[key] = value
    return found


def _finite(text: str) -> Numeral:
    if not math.isfinite(number := Numeral(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    number.text = text
    return number
