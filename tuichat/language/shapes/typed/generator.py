"""Writes the JSON Schema of a type, with a `Note` wherever JSON Schema says less than Pydantic holds."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_jsonable_python

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.text import MappedChoice, TextShape
from tuichat.language.shapes.typed import decimals, stock, times
from tuichat.language.shapes.typed.patterns import matching
from tuichat.masks.expressions import Expression
from tuichat.masks.json.keywords import NOTES, subschemas
from tuichat.masks.numbers import decimals as numbers
from tuichat.masks.numbers import integers
from tuichat.masks.regex import whole_match

_LONG_URL = 2_000  # characters; counting so far slows every step of a mask
_MAX_KEYS = 64  # listed keys that a mask can keep from coming twice
_READ_OTHERWISE = re.compile(r"\\[^dsSnt\W]|\(\?[^:]|\[.*(?:\[|&&|--|~~)")  # by JavaScript, as servers do
_FORMS = {"date": "YYYY-MM-DD", "time": "HH:MM", "datetime": "YYYY-MM-DDTHH:MM"}


@dataclass(frozen=True)
class Note:
    content: Callable[[], Expression] | None = None  # what a string may hold
    read: Callable[[Any], Any] | None = None  # from the JSON value to what Pydantic is given
    is_exact: bool = False  # a number that Pydantic is given with the digits as written
    noun: str = ""  # for a description, in place of the type
    phrases: Sequence[str] = ()
    tells_all: bool = False  # the wording stands for the schema's keywords


class SchemaWriter(GenerateJsonSchema):
    """Keeps fields in their declared order, and leaves out titles that only repeat a name."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.notes: dict[str, Note] = {}
        self.reads_python = False  # some value is one that Pydantic cannot read from JSON
        self.reads_names = False  # some alias is a path, so its field is written under its name
        self._prefix = prefix

    def write(self, core: Any) -> JsonSchemaValue:
        whole = self.generate(core)
        definitions = whole.get("$defs", {})
        # In JSON, Pydantic gets a Decimal as a string and a name as its value, which other options may take.
        within = _notes_within([*filter(_is_open_union, subschemas(whole))], definitions)
        self.reads_python |= any(self.notes[key].read or self.notes[key].is_exact for key in within)
        for part in subschemas(whole):
            if isinstance(tag := part.get("discriminator"), dict):
                del part["discriminator"]
                for option in _options(part, definitions):
                    if tag["propertyName"] in option.get("properties", ()):
                        option["required"] = [
                            *dict.fromkeys([*option.get("required", ()), tag["propertyName"]])
                        ]
        return whole

    def _noted(self, written: JsonSchemaValue, note: Note) -> JsonSchemaValue:
        key = f"{self._prefix}{len(self.notes)}"
        self.notes[key] = note
        return written | {NOTES: [*written.get(NOTES, ()), key]}

    def _stocked(self, written: JsonSchemaValue, kind: stock.Stock) -> JsonSchemaValue:
        return self._noted(written, Note(kind.build, noun=kind.wording, tells_all=True))

    def _resolved(self, written: JsonSchemaValue) -> JsonSchemaValue:
        """A copy of what it refers to. A type that is still being written stays a reference."""
        found = self.definitions.get(self.json_to_defs_refs.get(written.get("$ref")))  # type: ignore[arg-type]
        return written if found is None else found | {k: v for k, v in written.items() if k != "$ref"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        alias = schema.get("validation_alias")
        self.reads_names |= isinstance(alias, list) and not any(
            isinstance(path, list) and len(path) == 1 for path in alias
        )
        written = super().generate_inner(schema)
        # Pydantic leaves a constraint under its own name where it stands after a validator, or on a union.
        for side, keyword in (decimals.BOUNDS | {"multiple_of": "multipleOf"}).items():
            if isinstance(written.get(side), int | float):
                written[keyword] = written.pop(side)
        owner = getattr(_validator(schema), "__self__", None)
        if kind := stock.BY_CLASS.get(owner.__name__) if isinstance(owner, type) else None:
            return _each_string(written, lambda part: self._stocked(_without(part, "pattern"), kind))
        if written.get("format") in stock.BY_FORMAT or "anyOf" in written:
            return _each_string(written, self._by_format)
        return written

    def _by_format(self, written: JsonSchemaValue) -> JsonSchemaValue:
        kind = stock.BY_FORMAT.get(written.get("format", ""))
        return self._stocked(_without(written, "format"), kind) if kind else written

    def shaped(self, shape: Shape[Any], written: JsonSchemaValue) -> JsonSchemaValue:
        """A field with `shape` in its annotation."""
        if not isinstance(shape, TextShape):
            raise ShapeError(
                f"{shape!r} cannot shape a field: only text shapes can. For bounds, use Field(ge=, le=)"
            )
        written = self._resolved(written)
        note = Note(lambda: shape.expression, phrases=(shape.wording,))
        if isinstance(shape, MappedChoice):
            self.reads_python = True
            note = replace(note, read=shape.parse)
            text = self._noted({"type": "string"}, note)
            return (
                {"anyOf": [text, {"type": "null"}]} if {"type": "null"} in written.get("anyOf", ()) else text
            )
        shaped = _each_string(written or {"type": "string"}, lambda part: self._noted(part, note))
        if shaped == written:
            raise ShapeError(
                f"{shape!r} is for a str. In a list, it goes on the items: list[Annotated[str, ...]]"
            )
        return shaped

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().str_schema(schema)
        if schema.get("ascii_only"):
            written = self._noted(written, Note(lambda: whole_match(r"[\x00-\x7f]*"), phrases=("is ASCII",)))
        if (pattern := schema.get("pattern")) is None:
            return written
        engine = schema.get("regex_engine") or self._config.regex_engine
        flags = "".join(sign for sign in "imsx" if getattr(pattern, "flags", 0) & re.RegexFlag[sign.upper()])
        shown = f"(?{flags})" * bool(flags) + written["pattern"]
        written = _without(written, "pattern") if _READ_OTHERWISE.search(shown) else written
        return self._noted(written, Note(lambda: matching(pattern, engine), phrases=(f"pattern {shown}",)))

    def chain_schema(self, schema: Any) -> JsonSchemaValue:
        """The later steps hold any pattern that stands after a validator."""
        written = super().chain_schema(schema)
        for step in schema["steps"][1:]:
            if step.get("schema", step)["type"] == "str":
                for key in self.generate_inner(step).get(NOTES, ()):
                    written = _each_string(written, lambda part, key=key: self._noted(part, self.notes[key]))  # type: ignore[misc]
        return written

    def uuid_schema(self, schema: Any) -> JsonSchemaValue:
        version = schema.get("version")
        written = super().uuid_schema(schema)
        return self._stocked(written, stock.BY_FORMAT[f"uuid{version}"]) if version else written

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        most = schema.get("max_length") or _LONG_URL
        limit = {"maxLength": most} if most < _LONG_URL else {}
        kind = stock.url(schema)
        return self._noted({"type": "string", **limit}, Note(kind.build, noun=kind.wording))

    multi_host_url_schema = url_schema

    def complex_schema(self, schema: Any) -> JsonSchemaValue:
        return self._stocked({"type": "string"}, stock.COMPLEX)

    def _moment_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON Schema's times must have a zone, which a model would then invent. Python's need none."""
        kind = schema["type"]
        is_iso = kind != "date" and schema.get("tz_constraint") != "aware"
        form = "iso-" * is_iso + kind.replace("datetime", "date-time")
        schema = {"strict": self._config.strict} | schema
        note = Note(
            lambda: times.moments(schema, date.today()), noun=_FORMS[kind], phrases=times.wording(schema)
        )
        return self._noted({"type": "string", "format": form}, note)

    date_schema = time_schema = datetime_schema = _moment_schema

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        noun = 'duration such as "PT1H30M" or "P2D"'
        note = Note(lambda: times.durations(schema), noun=noun, phrases=times.wording(schema))
        return self._noted({"type": "string", "format": "duration"}, note)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        note = Note(is_exact=True, noun="number", phrases=decimals.wording(schema), tells_all=True)
        return self._noted(decimals.decimal_schema(schema), note)

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """The tag decides, so it does no harm if a value fits two options."""
        written = super().tagged_union_schema(schema)
        return {"anyOf": written.pop("oneOf")} | written

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        written, members = super().enum_schema(schema), schema["members"]
        return (
            written if all(isinstance(one.value, str) for one in members) else self._named(written, members)
        )

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        values = schema["expected"]
        self.reads_python |= any(isinstance(one, Enum) and not isinstance(one, str | int) for one in values)
        return self._named(super().literal_schema(schema), values)

    def _named(self, written: JsonSchemaValue, values: list[Any]) -> JsonSchemaValue:
        """A member whose value is no text may be written by its name: a model cannot know that RED is 1."""
        if all(isinstance(one, str) or not isinstance(one, Enum) for one in values):
            return written
        plain = [to_jsonable_python(one) for one in values]
        meanings = {json.dumps(text): one for text, one in zip(plain, values, strict=True)}
        shown, names = [], []
        for text, one in zip(plain, values, strict=True):
            shown.append(json.dumps(text, ensure_ascii=False))
            if isinstance(one, Enum) and not isinstance(text, str) and json.dumps(one.name) not in meanings:
                meanings[json.dumps(one.name)] = one
                names.append(one.name)
                shown[-1] = f'"{one.name}" ({shown[-1]})'
                self.reads_python |= text != one.value
        if names:
            listed = {key: written.pop(key) for key in ("type", "enum", "const") if key in written}
            written["anyOf"] = [{"type": "string", "enum": names}, listed]

        def read(value: Any) -> Any:
            return meanings.get(json.dumps(value), value)

        return self._noted(written, Note(read=read, noun=" or ".join(shown), tells_all=True))

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().default_schema(schema)
        try:
            json.dumps(written.get("default"), allow_nan=False)
        except ValueError:  # JSON has no inf
            del written["default"]
        return written

    def field_is_present(self, field: Any) -> bool:
        return field.get("init") is not False and super().field_is_present(field)

    def set_schema(self, schema: Any) -> JsonSchemaValue:
        """Pydantic drops an item that comes twice. A mask can prevent that only for listed values."""
        written = super().set_schema(schema)
        is_listed = "enum" in self._resolved(written["items"]) and "maxItems" not in written
        return written if is_listed or written.get("minItems", 0) > 1 else _without(written, "uniqueItems")

    frozenset_schema = set_schema

    def named_tuple_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().named_tuple_schema(schema)
        for item, field in zip(written.get("prefixItems", ()), schema["fields"], strict=True):
            item.setdefault("description", field["name"])
        return written

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON's keys are text, and Pydantic's own schema does not say what it will read them as."""
        keys, values = (
            self.generate_inner(schema[part]) if part in schema else {}
            for part in ("keys_schema", "values_schema")
        )
        keys, written = self._resolved(keys), {"type": "object"}
        self.update_with_validations(written, schema, self.ValidationsMapping.object)
        options = [self._resolved(option) for option in keys.get("anyOf", [keys])]
        notes = [self.notes[key] for part in (keys, *options) for key in part.get(NOTES, ())]
        reads = [note.read for note in notes if note.read]
        listed = [
            one for part in options for one in part.get("enum", [part["const"]] if "const" in part else [])
        ]
        plain = {_as_key(one): one for one in reversed(listed)}
        if reads or any(not isinstance(one, str) for one in listed):
            self.reads_python = True

            def read_key(key: str) -> Any:
                return reads[0](plain.get(key, key)) if reads else plain.get(key, key)

            written = self._noted(
                written, Note(read=lambda found: {read_key(key): found[key] for key in found})
            )
        if (
            all(part.keys() & {"enum", "const"} for part in options)
            and len(listed) <= _MAX_KEYS
            and not reads
        ):
            return written | {
                "properties": dict.fromkeys(map(_as_key, listed), values),
                "additionalProperties": False,
            }
        names = [self._key_schema(option) for option in options]
        naming = names[0] if len(names) == 1 else {"anyOf": names}
        if len(names) > 1 and NOTES in keys:
            naming = self._noted(naming, replace(self.notes[keys[NOTES][0]], read=None))
        is_free = naming in ({}, {"type": "string"})
        return (
            written
            | ({} if is_free else {"propertyNames": naming})
            | {"additionalProperties": values or True}
        )

    counter_schema = frozendict_schema = ordered_dict_schema = dict_schema

    def _key_schema(self, key: JsonSchemaValue) -> JsonSchemaValue:
        kind = key.get("type", "string")
        if key.keys() & {"enum", "const"} or kind == "boolean":
            listed = [True, False] if kind == "boolean" else key.get("enum") or [key["const"]]
            return {"type": "string", "enum": list(map(_as_key, listed))}
        if kind in ("integer", "number"):
            step = kind == "integer"
            low, high = key.get("minimum"), key.get("maximum")
            low = key["exclusiveMinimum"] + step if "exclusiveMinimum" in key else low
            high = key["exclusiveMaximum"] - step if "exclusiveMaximum" in key else high
            ends = [f"{name} {end}" for name, end in (("minimum", low), ("maximum", high)) if end is not None]
            note = Note(
                lambda: (integers if step else numbers)(low, high), noun=f"{kind} in quotes", phrases=ends
            )
            return self._noted({"type": "string"}, note)
        if kind not in ("string", "null"):
            raise ShapeError(
                f"JSON's keys are text, so those of a dict cannot be {kind}s: use a list of pairs"
            )
        return key if kind == "string" else {"enum": []}


def _as_key(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _validator(schema: Any) -> Any:
    function = schema.get("function")
    return function.get("function") if isinstance(function, dict) else None


def _without(written: JsonSchemaValue, keyword: str) -> JsonSchemaValue:
    return {key: value for key, value in written.items() if key != keyword}


def _each_string(
    written: JsonSchemaValue, change: Callable[[JsonSchemaValue], JsonSchemaValue]
) -> JsonSchemaValue:
    if "anyOf" in written:
        return written | {"anyOf": [_each_string(option, change) for option in written["anyOf"]]}
    return change(written) if written.get("type") == "string" else written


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
