"""A schema's text, read and checked, with its references. Nothing is ever fetched."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from tuichat.masks.errors import MaskError
from tuichat.masks.json.dialects import as_standard, for_python
from tuichat.masks.json.keywords import CONTENTS, NOTES, Content, children, subschemas
from tuichat.masks.json.validation import strict
from tuichat.masks.limits import MAX_JSON_NESTING, MAX_SOURCE, check_limit
from tuichat.masks.regex import found_anywhere

# These can apply where the metaschema of another draft has let them hold anything.
_SCHEMA = {"type": ["object", "boolean"]}
_BORROWED: dict[str, Any] = {
    **dict.fromkeys(["contains", "propertyNames", "if", "then", "else"], _SCHEMA),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], _SCHEMA),
    **{key: {"type": "integer", "minimum": 0} for key in ("minContains", "maxContains")},
    "prefixItems": {"type": "array", "items": _SCHEMA},
    "dependentSchemas": {"type": "object", "additionalProperties": _SCHEMA},
    "dependentRequired": {
        "type": "object",
        "additionalProperties": {"type": "array", "items": {"type": "string"}},
    },
    "divisibleBy": {"type": "number", "exclusiveMinimum": 0},
    **{key: {"type": "string"} for key in ("$ref", "$dynamicRef")},
}
_BORROWED_VALIDATOR = Draft202012Validator({"properties": _BORROWED})


class Subschema(NamedTuple):
    """A subschema, with the means to follow its references."""

    schema: Any
    resolver: Any
    derived: bool = False  # worked out from another keyword, not written by the author


class Document:
    def __init__(self, text: str, exact: bool, contents: Mapping[str, Content]) -> None:
        check_limit("its length", len(text), MAX_SOURCE)
        self.source = as_standard(read_json(text), exact)
        draft = _draft_of(self.source)
        schema = deepcopy(self.source)
        for subschema in subschemas(schema):
            _prepare(subschema, contents)
        self._specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
        self.ref_stands_alone = (
            "unevaluatedItems" not in draft.VALIDATORS
        )  # until 2019, its siblings are void
        self.keywords = frozenset(strict(draft).VALIDATORS)
        self.root = Subschema(
            schema, REGISTRY.resolver_with_root(self._specification.create_resource(schema))
        )
        self._validator = strict(draft)(schema, registry=REGISTRY)
        self._follow_every_ref(draft)

    def inside(self, part: Subschema, schema: Any) -> Subschema:
        if not isinstance(schema, dict) or not isinstance(schema.get("$id", schema.get("id")), str):
            return Subschema(schema, part.resolver, part.derived)
        try:
            return Subschema(
                schema, part.resolver.in_subresource(self._specification.create_resource(schema))
            )
        except ValueError:
            raise MaskError(f"$id {schema.get('$id', schema.get('id'))!r} is not a URL") from None

    def under(self, parts: Iterable[Subschema], keyword: str) -> list[Subschema]:
        """The subschema that each of `parts` has under `keyword`."""
        return [self.inside(part, part.schema.get(keyword, True)) for part in parts]

    def follow(self, part: Subschema, keyword: str = "$ref") -> Subschema:
        ref = part.schema[keyword]
        try:
            found = part.resolver.lookup(ref)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            fix = (
                "" if str(ref).startswith("#") else "; a remote $ref is never fetched, so copy it into $defs"
            )
            raise MaskError(f"$ref {ref!r} is not in the schema{fix}") from None
        if not isinstance(found.contents, dict | bool):
            raise MaskError(f"$ref {ref!r} leads to something that is not a schema")
        return Subschema(found.contents, found.resolver)

    def allows(self, part: Subschema, value: Any) -> bool:
        return not self._errors(self._validator.descend(value, part.schema, resolver=part.resolver))

    def check(self, value: Any) -> None:
        if errors := self._errors(self._validator.iter_errors(value)):
            error = best_match(errors)
            raise MaskError(f"at {error.json_path}, {error.message[-200:]}")

    def stray_nulls(self, value: Any) -> set[tuple[str | int, ...]]:
        """The paths of the properties that are null and may not be, if nothing else is wrong."""
        with suppress(RecursionError, Unresolvable, re.error):
            return _stray_nulls(self._validator.iter_errors(value))
        return set()

    @staticmethod
    def _errors(found: Iterator[ValidationError]) -> list[ValidationError]:
        try:
            return [error] if (error := next(found, None)) else []
        except RecursionError:
            raise MaskError("its $refs go round in a circle, or the value nests too deeply") from None
        except (Unresolvable, re.error) as error:
            raise MaskError(f"the schema cannot be checked: {error}") from None

    def _follow_every_ref(self, draft: Any) -> None:
        """So that a broken one is refused now, even where only the final check would meet it."""
        waiting, seen = [self.root], set()
        checked = set(map(id, _known_to(draft, self.root.schema)))
        while waiting:
            part = waiting.pop()
            if isinstance(part.schema, dict) and id(part.schema) not in seen:
                seen.add(id(part.schema))
                if id(part.schema) not in checked:  # a $ref may lead anywhere
                    checked.update(map(id, _known_to(_draft_of(part.schema), part.schema)))
                _check_borrowed_keywords(part.schema)
                for pattern in (part.schema.get("pattern", ""), *part.schema.get("patternProperties", ())):
                    found_anywhere(pattern)
                refs = part.schema.keys() & {"$ref", "$dynamicRef"} & self.keywords
                waiting += (self.follow(part, keyword) for keyword in sorted(refs))
                applied = {key: value for key, value in part.schema.items() if key in self.keywords}
                applied |= {key: part.schema.get(key) for key in ("then", "else")}
                waiting += (self.inside(part, child) for child in children(applied))


def _known_to(draft: Any, schema: Any) -> Iterator[Any]:
    """The subschemas that its metaschema has checked."""
    yield schema
    if isinstance(schema, dict):
        for child in specification_with(draft.ID_OF(draft.META_SCHEMA)).subresources_of(schema):
            yield from _known_to(draft, child)


def _check_borrowed_keywords(schema: dict[str, Any]) -> None:
    if schema.keys() & _BORROWED and (error := best_match(_BORROWED_VALIDATOR.iter_errors(schema))):
        raise MaskError(f"at {error.json_path[2:]}, {error.message[-200:]}")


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


def _prepare(schema: dict[str, Any], contents: Mapping[str, Content]) -> None:
    schema.pop(CONTENTS, None)
    if contents and (own := [contents[key] for key in schema.get(NOTES, ()) if key in contents]):
        schema[CONTENTS] = tuple(own)
        for hint in ("pattern", "format"):
            schema.pop(hint, None)
    if isinstance(schema.get("$schema"), str):
        del schema["$schema"]  # or jsonschema would go back to its own validator here
    if isinstance(schema.get("pattern"), str):
        schema["pattern"] = for_python(schema["pattern"])
    if isinstance(patterns := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {for_python(pattern): value for pattern, value in patterns.items()}


def _draft_of(schema: Any) -> Any:
    """The draft that it names, or else the newest one in which it is valid."""
    if not isinstance(schema, dict | bool):
        raise MaskError("a schema is a JSON object")
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        try:
            named = validators.validator_for(schema, default=drafts[0])
        except ValueError:
            raise MaskError(f"$schema {schema['$schema']!r} is not a URL") from None
        if "allOf" not in named.VALIDATORS:
            raise MaskError("draft 3 is not supported: use draft 4 or later")
        drafts.insert(0, named)
    errors: list[Any] = []
    for draft in drafts:
        try:
            errors.append(next(draft(draft.META_SCHEMA, registry=REGISTRY).iter_errors(schema), None))
        except RecursionError:
            raise MaskError(f"its nesting is past the limit of {MAX_JSON_NESTING}") from None
        if errors[-1] is None:
            return draft
    error = best_match(errors[:1])
    raise MaskError(f"at {error.json_path}, {error.message[-200:]}")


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


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return value
