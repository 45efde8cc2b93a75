"""The shape of a type that is written as JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tuichat.language.shapes.schemas import SchemaShape
from tuichat.language.shapes.typed.reader import Noted, TypeSchema, validating
from tuichat.language.shapes.typed.sketch import Sketch
from tuichat.masks.json.keywords import Omit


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
