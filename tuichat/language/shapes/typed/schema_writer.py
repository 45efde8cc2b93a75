"""Writes the JSON Schema of a type: here its records, unions and collections."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic.json_schema import JsonSchemaValue

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.typed.value_writer import SchemaNote, ValueWriter, without
from tuichat.language.shapes.writing import unpacked
from tuichat.masks.json.keywords import NOTES, Members, subschemas
from tuichat.masks.numbers import decimals as numbers
from tuichat.masks.numbers import integers

_MAX_KEYS = 64  # listed keys that a mask can keep from coming twice
_UNWRITTEN = object()  # in place of the key of a field that no model writes, such as a computed one


class SchemaWriter(ValueWriter):
    """Keeps fields in their declared order, and leaves out titles that only repeat a name."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    reads_names = False  # some alias is a path, so its field is written under its name
    has_iterators = False  # Pydantic reads an `Iterable` lazily
    _has_before_validator = False

    def write(self, core: Any) -> JsonSchemaValue:
        whole = self.generate(core)
        definitions = whole.get("$defs", {})
        # In JSON, Pydantic gets a Decimal as a string and a name as its value. Another option of a union
        # might take those, and a validator that sees the input might not expect them.
        exposed = [whole] if self._has_before_validator else [*filter(_is_open_union, subschemas(whole))]
        notes = (self.notes[key] for key in _notes_within(exposed, definitions))
        self.reads_python |= any(note.read or note.is_exact for note in notes)
        for part in list(subschemas(whole)):
            for remark in ("default", "examples"):
                if not _is_json(part.get(remark)):
                    del part[remark]
            if isinstance(part.get("discriminator"), dict):
                tag = part.pop("discriminator")["propertyName"]  # Pydantic needs it, even if it has a default
                for option in _options(part, definitions):
                    if tag in option.get("properties", ()) and tag not in option.get("required", ()):
                        option["required"] = [tag, *option.get("required", ())]
        return whole

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        alias = schema.get("validation_alias")
        self.reads_names |= isinstance(alias, list) and not _single_keys(alias)
        self._has_before_validator |= schema["type"] == "function-before"
        return super().generate_inner(schema)

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """The tag decides, so it does no harm if a value fits two options."""
        written = super().tagged_union_schema(schema)
        return {"anyOf": written.pop("oneOf")} | written

    def field_is_present(self, field: Any) -> bool:
        return field.get("init") is not False and super().field_is_present(field)

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return self._with_names(super().model_fields_schema(schema), schema, schema["fields"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return self._with_names(super().typed_dict_schema(schema), schema, schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = {field["name"]: field for field in schema["fields"]}
        return self._with_names(super().dataclass_args_schema(schema), schema, fields)

    def _with_names(self, written: JsonSchemaValue, record: Any, fields: dict[str, Any]) -> JsonSchemaValue:
        """Notes the key of each name and alias."""
        if not written["properties"]:  # or it would be an object with any keys
            written.setdefault("additionalProperties", False)
        keys: dict[str, object] = {}
        for computed in record.get("computed_fields", ()):
            keys |= dict.fromkeys([computed["property_name"], computed.get("alias", "")], _UNWRITTEN)
        for name, field in fields.items():
            alias = field.get("validation_alias", name)
            aliases = [alias] if isinstance(alias, str) else _single_keys(alias)
            key = next((one for one in [*aliases, name] if one in written["properties"]), _UNWRITTEN)
            keys |= dict.fromkeys([name, field.get("serialization_alias") or name, *aliases], key)
        keys = {name: key for name, key in keys.items() if name not in written["properties"]}
        write = partial(_with_keys_written, lambda name: keys.get(name, name))
        return self._noted(written, SchemaNote(write=write)) if keys else written

    def generator_schema(self, schema: Any) -> JsonSchemaValue:
        self.has_iterators = True
        return super().generator_schema(schema)

    def set_schema(self, schema: Any) -> JsonSchemaValue:
        """Pydantic drops an item that comes twice. A mask can prevent that only for listed values."""
        written = self._noted(super().set_schema(schema), SchemaNote(write=_as_members))
        is_listed = "enum" in self._resolved(written["items"]) and "maxItems" not in written
        return written if is_listed or written.get("minItems", 0) > 1 else without(written, "uniqueItems")

    frozenset_schema = set_schema

    def named_tuple_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().named_tuple_schema(schema)
        for item, field in zip(written.get("prefixItems", ()), schema["fields"], strict=True):
            item.setdefault("description", field["name"])
        return written

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON's keys are text, and Pydantic's own schema does not say what it will read them as."""
        keys = self._resolved(self.generate_inner(schema.get("keys_schema", {"type": "any"})))
        values = self.generate_inner(schema.get("values_schema", {"type": "any"})) or True
        written: JsonSchemaValue = {"type": "object"}
        self.update_with_validations(written, schema, self.ValidationsMapping.object)
        options = [
            self._resolved(option) for option in keys.get("anyOf", [keys]) if option != {"type": "null"}
        ]
        listed = {_as_key(one): one for option in reversed(options) for one in _listed(option)}
        notes = [self.notes[key] for part in (keys, *options) for key in part.get(NOTES, ())]
        read = next((note.read for note in notes if note.read), None)
        if read or [*listed] != [*listed.values()]:
            self.reads_python = True
            written = self._noted(written, SchemaNote(read=partial(_with_keys_read, listed, read)))
        if write := next((note.write for note in notes if note.write), None):
            written = self._noted(written, SchemaNote(write=partial(_with_keys_written, write)))
        if not read and all(map(_listed, options)) and len(listed) <= _MAX_KEYS:
            return written | {"properties": dict.fromkeys(listed, values), "additionalProperties": False}
        names = [self._key_schema(option) for option in options]
        if names not in ([{}], [{"type": "string"}]):
            written["propertyNames"] = names[0] if len(names) == 1 else {"anyOf": names}
        return written | {"additionalProperties": values}

    counter_schema = frozendict_schema = ordered_dict_schema = dict_schema

    def _key_schema(self, key: JsonSchemaValue) -> JsonSchemaValue:
        kind = key.get("type", "string")
        if listed := _listed(key) or [True, False] * (kind == "boolean"):
            return {"type": "string", "enum": list(map(_as_key, listed))}
        if kind in ("integer", "number"):
            step = kind == "integer"
            low, high = key.get("minimum"), key.get("maximum")
            low = key["exclusiveMinimum"] + step if "exclusiveMinimum" in key else low
            high = key["exclusiveMaximum"] - step if "exclusiveMaximum" in key else high
            ends = [f"{name} {end}" for name, end in (("minimum", low), ("maximum", high)) if end is not None]
            note = SchemaNote(
                lambda: (integers if step else numbers)(low, high), noun=f"{kind} in quotes", phrases=ends
            )
            return self._noted({"type": "string"}, note)
        if kind != "string":
            raise ShapeError(
                f"JSON's keys are text, so those of a dict cannot be {kind}s: use a list of pairs"
            )
        return key


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:  # inf
        return False
    return True


def _listed(part: JsonSchemaValue) -> list[Any]:
    return [part["const"]] if "const" in part else list(part.get("enum", ()))


def _with_keys_read(listed: dict[str, Any], read: Callable[[Any], Any] | None, found: Any) -> dict[Any, Any]:
    keys = [listed.get(key, key) for key in found]
    return dict(zip(map(read, keys) if read else keys, found.values(), strict=True))


def _as_members(value: Any) -> Any:
    return Members(value) if isinstance(value, list | tuple) else value


def _single_keys(paths: list[Any]) -> list[str]:
    return [path[0] for path in paths if isinstance(path, list) and len(path) == 1]


def _with_keys_written(write: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(members := unpacked(value), dict):
        return value
    return {key: one for name, one in members.items() if (key := write(name)) is not _UNWRITTEN}


def _as_key(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_open_union(part: JsonSchemaValue) -> bool:
    """Pydantic has to find out which option a value is meant for."""
    options = [option for option in part.get("anyOf", ()) if option.get("type") != "null"]
    return len(options) > 1 and not part.keys() & {"discriminator", NOTES}


def _notes_within(waiting: list[JsonSchemaValue], definitions: dict[str, Any]) -> Iterator[str]:
    unseen = dict(definitions)
    while waiting:
        for part in subschemas(waiting.pop()):
            yield from part.get(NOTES, ())
            waiting.append(unseen.pop(part.get("$ref", "").rpartition("/")[2], None))


def _options(union: JsonSchemaValue, definitions: dict[str, Any]) -> Iterator[JsonSchemaValue]:
    """The records in a union, and in any union within it."""
    for option in union.get("anyOf", ()):
        found = definitions.get(option["$ref"].rpartition("/")[2], {}) if "$ref" in option else option
        yield from _options(found, definitions) if "anyOf" in found else [found]
