"""The shape of a type that is written as JSON: its schema, and the way from JSON text to an instance."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaError, to_json

from tuichat.language.shapes.errors import misfit, refusing
from tuichat.language.shapes.schemas import SchemaShape, compiled
from tuichat.language.shapes.typed.schema_writer import SchemaWriter
from tuichat.language.shapes.typed.sketch import Sketch
from tuichat.language.shapes.typed.value_writer import SchemaNote
from tuichat.language.shapes.writing import unpacked
from tuichat.masks.json.keywords import Content, Omit

if TYPE_CHECKING:
    from tuichat.masks.json.schema import CompiledSchema

# What Pydantic raises for a type that it cannot handle.
UNFIT = (
    PydanticSerializationError,
    PydanticUserError,
    PydanticUndefinedAnnotation,
    SchemaError,
    NameError,
    ImportError,
    TypeError,
)


def reason_of(error: Exception) -> str:
    return " ".join(str(error).split("\n\nFor further")[0].split()).split(". ")[0]


class TypeSchema:
    def __init__(self, kind: Any, prefix: str = "") -> None:
        """`prefix` keeps its notes apart from those of other types in one schema."""
        self.adapter: TypeAdapter[Any] = TypeAdapter(kind)
        self.adapter.rebuild()
        writer = SchemaWriter(prefix)
        self.source = writer.write(self.adapter.core_schema)
        self.notes = writer.notes
        self._reads_python = writer.reads_python
        self._has_iterators = writer.has_iterators
        self._by_name = writer.reads_names or None

    def instance(self, value: Any) -> Any:
        """From what `Noted.read` gives. Raises `ValidationError`."""
        if self._reads_python:  # the schema has checked the types, so nothing is lost by being lax
            found = self.adapter.validate_python(value, strict=False, by_name=self._by_name)
        else:
            found = self.adapter.validate_json(to_json(value), by_name=self._by_name)
        return _with_lists(found) if self._has_iterators else found


def _with_lists(value: Any) -> Any:
    """With a list for each of Pydantic's iterators, which validate late and can be read only once."""
    if type(value).__name__ == "ValidatorIterator":
        return [_with_lists(one) for one in value]
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(map(_with_lists, value))
    if isinstance(value, dict | list | deque):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = _with_lists(value[key])
    elif isinstance(value, BaseModel):
        _with_lists(vars(value))
    elif is_dataclass(value):
        for one in fields(value):
            if hasattr(value, one.name):
                object.__setattr__(value, one.name, _with_lists(getattr(value, one.name)))  # it may be frozen
    return value


class Noted:
    """A schema's text and its notes. The mask is of today, since "in the past" is another one each day."""

    def __init__(self, text: str, notes: Mapping[str, SchemaNote], place: str) -> None:
        self._text, self._place = text, place
        self.notes = notes
        self._latest = date.today(), self._build()

    def compile(self) -> "CompiledSchema":
        if self._latest[0] != date.today():
            self._latest = date.today(), self._build()
        return self._latest[1]

    def _build(self) -> "CompiledSchema":
        with refusing(self._place):
            contents = tuple(
                (key, Content(note.content(), ", ".join(filter(None, [note.noun, *note.phrases]))))
                for key, note in self.notes.items()
                if note.content
            )
        return compiled(self._text, False, self._place, contents)

    def arranged(self, value: Any, omit: Omit) -> Any:
        """The inverse of `read`."""

        def unpack(part: Any, keys: list[str]) -> Any:
            for write in filter(None, (self.notes[key].write for key in keys)):
                part = write(part)
            return unpacked(part)

        return self.compile().arranged(value, unpack, omit)

    def read(self, text: str) -> Any:
        """The value of a text that fits, with each part as its note reads it."""
        digits: dict[int, str] = {}  # by the id of each float

        def noting(written: str) -> float:
            digits[id(number := float(written))] = written
            return number

        def exact(number: float) -> Decimal | float:
            return Decimal(digits[id(number)]) if isinstance(number, float) else number

        value = json.loads(text, parse_float=noting)
        readers = {key: note.read or exact for key, note in self.notes.items() if note.read or note.is_exact}
        return self.compile().converted(value, readers) if readers else value


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TypeShape(SchemaShape):
    typed: TypeSchema = field(compare=False)
    noted: Noted = field(compare=False)

    def parse(self, text: str) -> Any:
        text = self.normalize(text)
        with validating(text, self):
            return self.typed.instance(self.noted.read(text))

    def _arranged(self, value: Any, omit: Omit) -> Any:
        return self.noted.arranged(value, omit)

    def validate(self, value: Any, text: str) -> Any:
        """A Python value that was read from `text` in another way."""
        with validating(text, self):
            return self.typed.adapter.validate_python(value)

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch(self.typed.source, self.typed.notes)

    def describe(self) -> str:
        return "\n".join([f"JSON in this form: {self.sketch.form()}", *self.sketch.definitions()])


@contextmanager
def validating(text: str, shape: object) -> Iterator[None]:
    """Turns Pydantic's error into a `ConstraintError` that names the first problem."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        raise misfit(text, shape, reason) from None
