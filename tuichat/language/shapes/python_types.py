"""Python types as shapes. Single values are written bare; all else is JSON, read by Pydantic."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_origin

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.bare import bare
from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.building import REMEMBERED, brief, misfit
from tuichat.language.shapes.schemas import SchemaShape, as_text, compiled
from tuichat.language.shapes.text import FREE_TEXT

# JSON's keys are text, and Pydantic's schema does not say what it will read them as.
_WHOLE = "-?(0|[1-9][0-9]{0,17})"
_KEYS = {"int": f"^{_WHOLE}$", "float": rf"^{_WHOLE}(\.[0-9]+)?$", "bool": "^(true|false)$"}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TypeShape(SchemaShape):
    adapter: TypeAdapter[Any]

    def parse(self, text: str) -> Any:
        super().parse(text)
        try:
            return self.adapter.validate_json(text)
        except ValidationError as error:
            raise misfit(text, self, first_problem(error)) from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")


class _PlainSchemas(GenerateJsonSchema):
    """Keeps fields in their declared order, and leaves out titles that only repeat a name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def time_schema(self, schema: Any) -> JsonSchemaValue:
        return _zone_optional(super().time_schema(schema), schema)

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        return _zone_optional(super().datetime_schema(schema), schema)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """As a number: no mask can follow the pattern that Pydantic gives its string form."""
        options: list[JsonSchemaValue] = super().decimal_schema(schema)["anyOf"]
        return next(option for option in options if option["type"] == "number")

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        pattern = _KEYS.get(schema.get("keys_schema", {}).get("type"))
        return super().dict_schema(schema) | ({"propertyNames": {"pattern": pattern}} if pattern else {})

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _zone_optional(written: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
    """JSON Schema's times must have a zone, which a model would then invent. Python's need none."""
    return (
        written
        if schema.get("tz_constraint") == "aware"
        else written | {"format": f"iso-{written['format']}"}
    )


def schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_PlainSchemas)


def as_shape(kind: Any) -> Shape[Any]:
    """`kind` itself if it is a shape, else the shape of that Python type."""
    if isinstance(kind, Shape):
        return kind
    if kind is str:
        return FREE_TEXT
    if not isinstance(kind, type) and get_origin(kind) is None:
        hints: dict[type, str] = {
            str: "regex(...) or choice(...)",
            dict: "schema(...)",
            list: "choice(*options)",
        }
        hint = hints.get(type(kind), "a type such as int, or a shape such as words(1, 5)")
        raise ShapeError(f"{brief(kind)} is not a shape: use {hint}")
    try:
        hash(kind)
    except TypeError:
        return _shape_of.__wrapped__(kind, repr(kind))
    return _shape_of(kind, repr(kind))


@lru_cache(maxsize=REMEMBERED)
def _shape_of(kind: Any, spelling: str) -> Shape[Any]:
    # The spelling is part of the key because types that differ only in order compare equal.
    name = kind.__name__ if isinstance(kind, type) else spelling.replace("typing.", "")
    if single := bare(kind, name):
        return single
    try:
        adapter = TypeAdapter(kind)
        source = schema_of(adapter)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        reason = error.message.split(". ")[0]
        raise ShapeError(f"{name} cannot be a shape ({reason}): use JSON-like types in it") from None
    return TypeShape(compiled(as_text(source), False, name), name, adapter=adapter)
