"""Rewrites a schema of any draft in the one form that the mask, the final check and `call` read.

That is valid draft 2020-12, with no keyword that means nothing to them, and with each reference leading to
the root's `$defs`. Nothing is ever fetched.
"""

from collections import ChainMap
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from typing import Any
from urllib.parse import urljoin

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT3, DRAFT4, DRAFT6, DRAFT7, DRAFT202012, lookup_recursive_ref
from referencing.jsonschema import specification_with as draft_named

from tuichat.masks.errors import MaskError
from tuichat.masks.json.keywords import NOTES, Schema, children, subschemas
from tuichat.masks.limits import MAX_JSON_NESTING, MAX_RULES, check_limit

RULES = {*Draft202012Validator.VALIDATORS, "dependencies", "$recursiveRef"}
_KEPT = {*RULES, "then", "else", "minContains", "maxContains", "description", "default", "examples", NOTES}
_EARLY = (DRAFT4, DRAFT6, DRAFT7)  # in which the siblings of a $ref are void


@cache
def _metaschema() -> Draft202012Validator:
    """The draft's own, with its seven vocabularies in one schema, which checks several times as fast."""
    whole: Any = Draft202012Validator.META_SCHEMA
    parts = [whole, *(REGISTRY.contents(urljoin(whole["$id"], one["$ref"])) for one in whole["allOf"])]
    joined = {key: dict(ChainMap(*(part.get(key, {}) for part in parts))) for key in ("properties", "$defs")}
    return Draft202012Validator(whole | joined | {"allOf": []}, registry=REGISTRY)


def upgraded(source: Any) -> Any:
    if not isinstance(source, dict | bool):
        raise MaskError("a schema is a JSON object")
    return _Upgrader(source).whole() if isinstance(source, dict) else source


class _Upgrader:
    def __init__(self, source: Schema) -> None:
        self._source, parts = source, list(subschemas(source))
        self._draft = draft_named(str(source.get("$schema")), default=DRAFT202012)
        if self._draft is DRAFT3:
            raise MaskError("draft 3 is not supported: use draft 4 or later")
        if self._draft not in _EARLY and any(map(_has_early_form, parts)):
            self._draft = DRAFT7
        self._is_dynamic = any(part.keys() & {"$dynamicAnchor", "$recursiveAnchor"} for part in parts)
        self._names: dict[object, str] = {}  # in `$defs`
        self._waiting: list[tuple[str, Any]] = []  # each name, with what its reference led to

    def whole(self) -> Schema:
        root = self._copy(self._source, self._resolver(self._source, None))
        # The list grows as they are copied.
        definitions = {name: self._copy(found.contents, found.resolver) for name, found in self._waiting}
        return root | ({"$defs": definitions} if definitions else {})

    def _copy(self, schema: Schema | bool, resolver: Any) -> Schema:
        copy = deepcopy(schema) if isinstance(schema, dict) else {"allOf": [schema]}
        parts = list(self._upgraded_parts(copy, resolver))
        try:
            error = best_match(_metaschema().iter_errors(copy))
        except RecursionError:
            raise MaskError(f"its nesting is past the limit of {MAX_JSON_NESTING}") from None
        if error:
            raise MaskError(f"it is invalid at {error.json_path}: {error.message[-200:]}")
        for part, own in parts:
            for keyword in sorted(part.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}, reverse=True):
                link = {"$ref": f"#/$defs/{self._define(keyword, part.pop(keyword), own)}"}
                part |= {"allOf": [*part.get("allOf", ()), link]} if "$ref" in part else link
        return copy

    def _upgraded_parts(self, part: Schema, resolver: Any) -> Iterator[tuple[Schema, Any]]:
        """Changes it in place. Each subschema comes with what resolves its references."""
        _upgrade(part)
        void = RULES - {"$ref"} if "$ref" in part and self._draft in _EARLY else ()
        for keyword in [keyword for keyword in part if keyword not in _KEPT or keyword in void]:
            del part[keyword]
        yield part, resolver
        for child in children(part):
            yield from self._upgraded_parts(child, self._resolver(child, resolver))

    def _resolver(self, part: Schema, outer: Any) -> Any:
        resource = self._draft.create_resource(part)
        try:
            return outer.in_subresource(resource) if outer else REGISTRY.resolver_with_root(resource)
        except (ValueError, AttributeError):
            raise MaskError(f"$id {part.get('$id', part.get('id'))!r} is not a URL") from None

    def _define(self, keyword: str, ref: str, resolver: Any) -> str:
        try:
            found = lookup_recursive_ref(resolver) if keyword == "$recursiveRef" else resolver.lookup(ref)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            fix = "" if ref.startswith("#") else "; a remote $ref is never fetched, so copy it into $defs"
            raise MaskError(f"$ref {ref!r} is not in the schema{fix}") from None
        if not isinstance(found.contents, dict | bool):
            raise MaskError(f"$ref {ref!r} leads to something that is not a schema")
        # Where a dynamic reference leads depends on the way there, so each way gets a copy of its own.
        way = [uri for uri, _ in found.resolver.dynamic_scope() if self._is_dynamic and uri not in REGISTRY]
        if (key := (id(found.contents), *dict.fromkeys(reversed(way)))) not in self._names:
            check_limit("the number of its subschemas", len(self._names), MAX_RULES)
            stem = "".join(filter(str.isalnum, ref.rpartition("/")[2])) or "Root"
            self._names[key] = f"{stem}_{len(self._names)}" if stem in self._names.values() else stem
            self._waiting.append((self._names[key], found))
        return self._names[key]


def _has_early_form(part: Schema) -> bool:
    return isinstance(part.get("items"), list) or str(part.get("$id")).startswith("#")


def _upgrade(part: Schema) -> None:
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
        if "additionalItems" in part:
            part["items"] = part.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    if "divisibleBy" in part:
        part.setdefault("multipleOf", part["divisibleBy"])
    if not isinstance(part.get("examples", []), list):  # draft 4 lets it be anything
        del part["examples"]
