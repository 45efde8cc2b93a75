"""Arranges data as a schema's mask wants it: keys in their order, with those that it always needs."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import NOTHING
from tuichat.masks.json.compiler import Compiler
from tuichat.masks.json.escapes import standard_json
from tuichat.masks.json.keywords import NOTES, Members, Omit, Subschema
from tuichat.masks.json.variants import Variant, listed_names, types_of, values_of

# Takes a value and the keys of its subschemas' notes, and gives a dict, a list or a single JSON value.
Unpack = Callable[[Any, list[str]], Any]


class JsonWriter:
    """Follows the same variants and names as the compiler, so that the two agree on the order of keys."""

    def __init__(self, compiler: Compiler, unpack: Unpack, omit: Omit) -> None:
        self._compiler = compiler
        self._variants = compiler.variants
        self._unpack = unpack
        self._omit = omit

    def arranged(self, parts: list[Subschema], value: Any) -> Any:
        """What fits no variant is given back all the same, for the schema's check to say why."""
        found, fitting, errors = [], [], []
        variants = self._variants.of(parts) or [()]
        for variant in variants:
            try:
                found.append(data := self._in_variant(variant, value))
            except MaskError as error:
                errors.append(error)
            else:
                fitting += [data] if len(variants) > 1 and self._allows(variant, data) else []
        if fitting:  # the one that changes it least
            return min(fitting, key=lambda data: (type(data) is not type(value), len(standard_json(data))))
        if errors:
            raise errors[0]
        return found[0]

    def _allows(self, parts: Iterable[Subschema], data: Any) -> bool:
        with suppress(ValueError):  # NaN
            data = json.loads(standard_json(data))
        return self._compiler.document.allows(parts, data)

    def _in_variant(self, variant: Variant, value: Any) -> Any:
        data = self._unpack(value, [key for keys in values_of(variant, NOTES) for key in keys])
        if isinstance(data, dict):
            is_wanted = "object" in types_of(variant, guess=False)
            data = self._object(variant if is_wanted else (), data)
        elif isinstance(data, list):
            items = [self.arranged(self._variants.item(variant, at), one) for at, one in enumerate(data)]
            data = _in_order(items) if isinstance(data, Members) else items
        if isinstance(data, dict):  # a constant's keys keep their order
            return next((one for one in self._variants.listed(variant) or () if one == data), data)
        return data

    def _object(self, variant: Variant, members: dict[Any, Any]) -> dict[str, Any]:
        required, listed = listed_names(variant, ["required"]), listed_names(variant)
        keys = (self._unpack(key, []) for key in members)
        names = [key if isinstance(key, str) else standard_json(key) for key in keys]
        given = dict(zip(names, members.values(), strict=True))
        others = [name for name in given if name not in listed]
        if others and self._compiler.extra_member(variant) == NOTHING:
            raise MaskError(f"there is no field {others[0]!r}, only {', '.join(listed) or 'none'}")
        found = {}
        for name in [*listed, *others]:
            parts = self._variants.member(variant, name)
            is_constant = self._compiler.is_always_written(parts)
            is_optional = name not in required and name not in others and not is_constant
            if name not in given and is_constant:
                found[name] = values_of(self._variants.of(parts)[0], "const")[0]
            elif name in given or name in required:
                data = self.arranged(parts, given.get(name))
                is_absent = data is None and name not in others and not self._allows(parts, None)
                if not is_absent and not (is_optional and self._leaves_out(parts, given[name], data)):
                    found[name] = data
        return found

    def _leaves_out(self, parts: list[Subschema], value: Any, data: Any) -> bool:
        if self._omit is Omit.NONE:
            return False
        stated = values_of(tuple(part for part in parts if isinstance(part, dict)), "default")
        if not stated:
            return self._omit is Omit.EMPTY and data in ([], {})
        full = JsonWriter(self._compiler, self._unpack, Omit.NONE)
        with suppress(MaskError):
            given, default = (standard_json(full.arranged(parts, one)) for one in (value, stated[0]))
            return given == default
        return False


def _in_order(members: list[Any]) -> list[Any]:
    distinct = {standard_json(one): one for one in members}
    is_numeric = all(isinstance(one, int | float | Decimal) for one in members)
    return sorted(distinct.values(), key=None if is_numeric else standard_json)
