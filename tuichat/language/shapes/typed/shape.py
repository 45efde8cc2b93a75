"""The shape of a type that is written as JSON."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from tuichat.language.shapes.building import misfit
from tuichat.language.shapes.schemas import SchemaShape
from tuichat.language.shapes.typed.reader import Noted, TypeSchema, first_problem
from tuichat.language.shapes.typed.sketch import Sketch


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TypeShape(SchemaShape):
    typed: TypeSchema
    noted: Noted

    def parse(self, text: str) -> Any:
        text = self.normalize(text)
        try:
            return self.typed.instance(self.noted.read(text))
        except ValidationError as error:
            raise misfit(text, self, first_problem(error)) from None

    def validate(self, value: Any, text: str) -> Any:
        """A Python value that was read from `text` in another way."""
        try:
            return self.typed.adapter.validate_python(value)
        except ValidationError as error:
            raise misfit(text, self, first_problem(error)) from None

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch(self.typed.source, self.typed.notes)

    def describe(self) -> str:
        return "\n".join([f"JSON in this form: {self.sketch.form()}", *self.sketch.definitions()])
