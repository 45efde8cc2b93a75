"""Writes the JSON Schema of a single value, with a note wherever that says less than Pydantic holds."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum
from functools import partial
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.text import MappedChoice, TextShape
from tuichat.language.shapes.typed import decimals, stock, times
from tuichat.language.shapes.typed.patterns import matching
from tuichat.language.shapes.writing import written_as
from tuichat.masks.expressions import Expression
from tuichat.masks.json.keywords import NOTES
from tuichat.masks.regex import whole_match

_LONG_URL = 2_000  # characters; counting so far slows every step of a mask
_READ_OTHERWISE = re.compile(r"\\[^dsSnt\W]|\(\?[^:]|\[.*(?:\[|&&|--|~~)")  # by JavaScript, as servers do
_RULES = {*decimals.BOUNDS, "multiple_of", "max_digits", "decimal_places"}
_FORMS = {"date": "YYYY-MM-DD", "time": "HH:MM", "datetime": "YYYY-MM-DDTHH:MM"}


@dataclass(frozen=True)
class SchemaNote:
    content: Callable[[], Expression] | None = None  # what a string may hold
    read: Callable[[Any], Any] | None = None  # from the JSON value to what Pydantic is given
    write: Callable[[Any], Any] | None = None  # from a value, or a case's form of it, to the JSON value
    is_exact: bool = False  # a number that Pydantic is given with the digits as written
    noun: str = ""  # for a description, in place of the type
    phrases: Sequence[str] = ()
    tells_all: bool = False  # the wording stands for the schema's keywords


class ValueWriter(GenerateJsonSchema):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.notes: dict[str, SchemaNote] = {}
        self.reads_python = False  # some value is one that Pydantic cannot read from JSON
        self._prefix = prefix

    def _noted(self, written: JsonSchemaValue, note: SchemaNote) -> JsonSchemaValue:
        key = f"{self._prefix}{len(self.notes)}"
        self.notes[key] = note
        return written | {NOTES: [*written.get(NOTES, ()), key]}

    def _stocked(self, written: JsonSchemaValue, kind: stock.Stock) -> JsonSchemaValue:
        return self._noted(written, SchemaNote(kind.build, noun=kind.wording, tells_all=True))

    def _resolved(self, written: JsonSchemaValue) -> JsonSchemaValue:
        """A copy of what it refers to. A type that is still being written stays a reference."""
        found = self.definitions.get(self.json_to_defs_refs.get(written.get("$ref")))  # type: ignore[arg-type]
        return written if found is None else found | {k: v for k, v in written.items() if k != "$ref"}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        written = super().generate_inner(_with_rules_inside(schema))
        # Pydantic leaves a constraint under its own name where it stands after a validator, or on a union.
        for side, keyword in (decimals.BOUNDS | {"multiple_of": "multipleOf"}).items():
            if isinstance(written.get(side), int | float):
                written[keyword] = written.pop(side)
        function = schema.get("function")
        owner = getattr(function.get("function"), "__self__", None) if isinstance(function, dict) else None
        if isinstance(owner, type) and (kind := stock.BY_CLASS.get(owner.__name__)):
            return _each_string(written, lambda part: self._stocked(without(part, "pattern"), kind))
        return _each_string(written, self._by_format)

    def _by_format(self, written: JsonSchemaValue) -> JsonSchemaValue:
        kind = stock.BY_FORMAT.get(written.get("format", ""))
        return self._stocked(without(written, "format"), kind) if kind else written

    def shaped(self, shape: Shape[Any], written: JsonSchemaValue) -> JsonSchemaValue:
        """A field with `shape` in its annotation."""
        if not isinstance(shape, TextShape):
            raise ShapeError(
                f"{shape!r} cannot shape a field: only text shapes can. For bounds, use Field(ge=, le=)"
            )
        written = self._resolved(written)
        note = SchemaNote(lambda: shape.expression, phrases=(shape.wording,))
        if isinstance(shape, MappedChoice):
            self.reads_python = True
            note = replace(note, read=shape.parse, write=partial(written_as, list(shape.values.items())))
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
            written = self._noted(
                written, SchemaNote(lambda: whole_match(r"[\x00-\x7f]*"), phrases=("is ASCII",))
            )
        if (pattern := schema.get("pattern")) is None:
            return written
        engine = schema.get("regex_engine") or self._config.regex_engine
        flags = "".join(sign for sign in "imsx" if getattr(pattern, "flags", 0) & re.RegexFlag[sign.upper()])
        shown = f"(?{flags})" * bool(flags) + written["pattern"]
        written = without(written, "pattern") if _READ_OTHERWISE.search(shown) else written
        return self._noted(
            written, SchemaNote(lambda: matching(pattern, engine), phrases=(f"pattern {shown}",))
        )

    def chain_schema(self, schema: Any) -> JsonSchemaValue:
        """The later steps hold any pattern that stands after a validator."""
        written = super().chain_schema(schema)
        for step in schema["steps"][1:]:
            if step.get("schema", step)["type"] == "str":
                for key in self.generate_inner(step).get(NOTES, ()):
                    written = _each_string(written, partial(self._noted, note=self.notes[key]))
        return written

    def uuid_schema(self, schema: Any) -> JsonSchemaValue:
        version = schema.get("version")
        written = super().uuid_schema(schema)
        return self._stocked(written, stock.BY_FORMAT[f"uuid{version}"]) if version else written

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        most = schema.get("max_length") or _LONG_URL
        limit = {"maxLength": most} if most < _LONG_URL else {}
        kind = stock.url(schema)
        return self._noted({"type": "string", **limit}, SchemaNote(kind.build, noun=kind.wording))

    multi_host_url_schema = url_schema

    def complex_schema(self, schema: Any) -> JsonSchemaValue:
        return self._noted({"type": "string"}, SchemaNote(noun="complex number as a+bj in quotes"))

    def _moment_schema(self, schema: Any) -> JsonSchemaValue:
        """JSON Schema's times must have a zone, which a model would then invent. Python's need none."""
        kind = schema["type"]
        is_iso = kind != "date" and schema.get("tz_constraint") != "aware"
        form = "iso-" * is_iso + kind.replace("datetime", "date-time")
        schema = {"strict": self._config.strict} | schema
        note = SchemaNote(
            lambda: times.moments(schema, date.today()),
            write=partial(times.written, kind),
            noun=_FORMS[kind],
            phrases=times.wording(schema),
        )
        return self._noted({"type": "string", "format": form}, note)

    date_schema = time_schema = datetime_schema = _moment_schema

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        # No sample value, since a small model would copy it.
        noun = "ISO 8601 duration: PTnM is n minutes, PTnH n hours, PnD n days"
        write = partial(times.written, "timedelta")
        note = SchemaNote(
            lambda: times.durations(schema), write=write, noun=noun, phrases=times.wording(schema)
        )
        return self._noted({"type": "string", "format": "duration"}, note)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        note = SchemaNote(
            write=decimals.written,
            is_exact=True,
            noun="number",
            phrases=decimals.wording(schema),
            tells_all=True,
        )
        return self._noted(decimals.decimal_schema(schema), note)

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        members = schema["members"]
        try:
            written = super().enum_schema(schema)
        except PydanticSerializationError:  # its values are objects, so it has only its names
            self.reads_python = True
            names = {"type": "string", "enum": [one.name for one in members]}
            write = partial(written_as, [(one.name, one) for one in members])
            return self._noted(names, SchemaNote(read=schema["cls"].__getitem__, write=write))
        return self._named(written, members, written.get("type") != "string")

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        values = schema["expected"]
        self.reads_python |= any(isinstance(one, Enum) and not isinstance(one, str | int) for one in values)
        has_members = any(isinstance(one, Enum) and not isinstance(one, str) for one in values)
        return self._named(super().literal_schema(schema), values, has_members)

    def _named(self, written: JsonSchemaValue, values: list[Any], is_needed: bool) -> JsonSchemaValue:
        """A member whose value is no text may be written by its name: a model cannot know that RED is 1."""
        if not any(isinstance(one, Enum) for one in values):
            return written
        plain = [to_jsonable_python(one) for one in values]
        write = partial(written_as, list(zip(plain, values, strict=True)))
        if not is_needed:
            return self._noted(written, SchemaNote(write=write))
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

        return self._noted(
            written, SchemaNote(read=read, write=write, noun=" or ".join(shown), tells_all=True)
        )


def _with_rules_inside(schema: Any, rules: Any = None) -> Any:
    """A bound that stands after a validator is given to the date or the `Decimal` that is validated."""
    rules = (rules or {}) | schema.get("metadata", {}).get("pydantic_js_updates", {})
    rules = {key: rules[key] for key in rules.keys() & _RULES}
    if rules and schema["type"] in ("function-before", "function-after", "function-wrap", "nullable"):
        return schema | {"schema": _with_rules_inside(schema["schema"], rules)}
    return schema | rules if schema["type"] in (*_FORMS, "timedelta", "decimal") else schema


def without(written: JsonSchemaValue, keyword: str) -> JsonSchemaValue:
    return {key: value for key, value in written.items() if key != keyword}


def _each_string(
    written: JsonSchemaValue, change: Callable[[JsonSchemaValue], JsonSchemaValue]
) -> JsonSchemaValue:
    if "anyOf" in written:
        return written | {"anyOf": [_each_string(option, change) for option in written["anyOf"]]}
    return change(written) if written.get("type") == "string" else written
