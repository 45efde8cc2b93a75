"""JSON that fits a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.shapes.base import REMEMBERED, Shape
from tuichat.language.shapes.errors import brief, misfit, read_source, refusing
from tuichat.language.shapes.json_text import ungrouped, with_plain_tokens
from tuichat.language.shapes.writing import is_kept, unpacked
from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.json.escapes import standard_json
from tuichat.masks.json.keywords import Content, Omit
from tuichat.masks.limits import MAX_JSON_NESTING

if TYPE_CHECKING:
    from tuichat.masks.json.schema import CompiledSchema


@dataclass(frozen=True, repr=False, eq=False)
class SchemaShape(Shape[Any]):
    compile: Callable[[], "CompiledSchema"]
    source: str

    @property
    def compiled(self) -> "CompiledSchema":
        return self.compile()

    @property
    def constraint(self) -> Constraint:
        return self.compiled.constraint

    def parse(self, text: str) -> Any:
        return json.loads(self.normalize(text))

    def write(self, value: Any) -> str:
        try:
            *shorter, given = (self._arranged(value, omit) for omit in Omit)
        except MaskError as error:
            raise misfit(value, self, str(error)) from None
        except RecursionError:
            raise misfit(value, self, f"its nesting is past the limit of {MAX_JSON_NESTING}") from None
        # Defaults are left out, unless the value then comes back as another.
        for data in shorter:
            with suppress(ConstraintError):
                return self._read_back(standard_json(data), given)
        return self._read_back(standard_json(given), given)

    def _read_back(self, text: str, given: Any) -> str:
        read = self.parse(text)
        with suppress(MaskError):
            if is_kept(given, self._arranged(read, Omit.NONE)):
                return self._require_match(text)
        raise misfit(text, self, f"it would be read as {brief(read)}")

    def _arranged(self, value: Any, omit: Omit) -> Any:
        return self.compiled.arranged(value, lambda one, notes: unpacked(one), omit)

    def normalize(self, text: str) -> str:
        """Also checks it against the schema."""
        try:
            return self.compiled.standard(ungrouped(text))
        except MaskError as error:
            raise misfit(text, self, str(error)) from None

    def accepts(self, text: str) -> bool:
        """Only JSON that is valid as it stands, so not `null` for a property that is left out."""
        try:
            self.compiled.check(text)
        except MaskError:
            return False
        plain = with_plain_tokens(text)
        return super().accepts(text) or (plain != text and super().accepts(plain))

    def describe(self) -> str:
        return f"JSON that fits this schema:\n{json.dumps(self.compiled.source, ensure_ascii=False)}"


def schema(source: Mapping[str, Any] | bool | Path, exact: bool = False) -> SchemaShape:
    """JSON that fits a JSON Schema, given as a dict or as the `Path` of a file.

    Unless `exact`, the model writes only the listed properties, the required ones in their order, and
    `const` ones always.
    """
    option = ", exact=True" if exact else ""
    if isinstance(source, Path):
        found, text = read_source(source)
        return _shape(text, exact, f"schema(Path({str(source)!r}){option})", str(found))
    if not isinstance(source, Mapping | bool):
        raise ShapeError(f"schema() takes a JSON Schema as a dict, or a Path, not {brief(source)}")
    return _shape(schema_text(source), exact, f"schema({brief(source)}{option})", "The schema")


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    """The schema of an object with all of these properties and no others."""
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def schema_text(source: Mapping[str, Any] | bool) -> str:
    try:
        return json.dumps(source, allow_nan=False, ensure_ascii=False)
    except RecursionError:
        raise ShapeError(f"The schema: its nesting is past the limit of {MAX_JSON_NESTING}") from None
    except (TypeError, ValueError) as error:
        raise ShapeError(f"The schema is not JSON: {error}") from None


@lru_cache(maxsize=REMEMBERED)
def _shape(text: str, exact: bool, source: str, place: str) -> SchemaShape:
    result = compiled(text, exact, place)
    return SchemaShape(lambda: result, source)


@lru_cache(maxsize=REMEMBERED)
def compiled(
    text: str, exact: bool, place: str, contents: tuple[tuple[str, Content], ...] = ()
) -> "CompiledSchema":
    from tuichat.masks.json.schema import CompiledSchema  # jsonschema is slow to import

    with refusing(place):
        return CompiledSchema(text, exact, dict(contents))
