"""The Python types whose values are written bare, without JSON around them."""

import json
import re
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum
from functools import cached_property
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.scalars import Scalar, fixed, integer, iso_date, number
from tuichat.language.shapes.text import TextShape
from tuichat.language.shapes.typed.shape import TypeShape
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import EMPTY, NOTHING, Expression, both, chain, either
from tuichat.masks.json.escapes import quoted
from tuichat.masks.regex import whole_match

if TYPE_CHECKING:
    from tuichat.masks.json.schema import Single

# The mask has these too, since a model that is led to a verdict finds them far likelier than "true".
_TRUTHS = {"yes": "true", "Yes": "true", "True": "true", "no": "false", "No": "false", "False": "false"}
_NONE = r"(?:null|[Nn]one|N/A|n/a)"
_MEANS_NONE = re.compile(rf"(?:{_NONE}\.?)?", re.IGNORECASE)
# A quotation mark starts a JSON string, and `null` ends at punctuation, as in JSON that a script has begun.
_UNQUOTED = r'(?s)[^\s"].*'
_NOT_NULL = r"(?s)[^n].*|n(?:[^u].*|u(?:[^l].*|l(?:[^l].*|l[\w -].*)?)?)?"
# After a label, a line such as "Lisbon" is the whole value. One that ends in punctuation may go on.
_IN_LINE = r"[^\n]*(?:[.!?:,。！？][^\w\n]*\n(?s:.*))?"
_URL_IN_PROSE = re.compile(r"(\S+://\S+?)[.,;]")


def bare(kind: Any, name: str) -> Scalar[Any] | None:
    """For the types that need no Pydantic."""
    if kind is int or kind is float:
        return integer() if kind is int else number()
    if kind is date:
        return iso_date()
    if kind is bool:
        return fixed({"true": True, "false": False}, name, _TRUTHS)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _listed(list(kind), name)
    if get_origin(kind) is Literal:
        return _listed(list(get_args(kind)), name)
    others = [member for member in get_args(kind) if member is not NoneType]
    if get_origin(kind) in (Union, UnionType) and len(others) == 1:
        inner = bare(others[0], getattr(others[0], "__name__", name))
        return inner.or_none() if inner and not inner.accepts("null") else None
    return None


def _listed(values: list[Any], name: str) -> Scalar[Any] | None:
    """None where two of them would read alike when bare, as 1 and "1" do."""
    written = {_written(value): value for value in values}
    if len(written) < len(values):
        return None
    # A model cannot know that RED is 1.
    names = {
        text: value.name
        for text, value in written.items()
        if isinstance(value, Enum) and not isinstance(value.value, str) and value.name not in written
    }
    shape = fixed(written, name, {word: text for text, word in names.items()})
    shown = (f"{names[text]} ({text})" if text in names else text for text in written)
    return replace(shape, wording=f"One of: {', '.join(shown)}") if names else shape


def _written(value: Any) -> str:
    plain = value.value if isinstance(value, Enum) else value
    if isinstance(plain, int | float | None):
        return json.dumps(plain)
    return plain if isinstance(plain, str) else value.name if isinstance(value, Enum) else str(plain)


def unwrapped(kind: Any, typed: TypeShape) -> Shape[Any]:
    """`typed` without its JSON, if its value is one word of a list, one number or one text."""
    plain = _unannotated(kind)
    is_open = any(one in (int, float, date) for one in (plain, *get_args(plain)))  # so it may have bounds
    if not is_open and (listed := bare(plain, typed.source)):
        return replace(listed, convert=lambda text: typed.validate(listed.convert(text), text))
    single = typed.compiled.single()
    if single is None:
        return typed
    form = typed.sketch.form()
    wording = form[0].upper() + form[1:] if form[0].isalpha() else form
    if single.is_number:
        shape = Scalar(single.expression, typed.parse, typed.source, f"{wording}, in digits", is_number=True)
        if not single.takes_null:
            return shape
        return replace(shape.or_none(), convert=typed.parse, source=shape.source, wording=shape.wording)
    return TypedText(_texts(single, False), typed.source, wording, typed=typed, single=single)


def _texts(single: "Single", in_line: bool) -> Expression:
    rules = [_UNQUOTED, *[_NOT_NULL] * single.takes_null, *[_IN_LINE] * in_line]
    plain = both(single.expression, *map(whole_match, rules))
    if single.takes_null:
        plain = either(plain, whole_match(_NONE))
    empty = EMPTY if single.takes_null or single.expression.nullable else NOTHING
    # The decoder ends a value at whitespace that nothing else can follow.
    return either(chain(plain, whole_match(r"\s*")), quoted(single.expression), empty)


def _unannotated(kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        return Union[*map(_unannotated, get_args(kind))]
    return _unannotated(kind.__origin__) if get_origin(kind) is Annotated else kind


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TypedText(TextShape):
    """A value that JSON would put in quotes. The model may write it with them or without."""

    typed: TypeShape
    single: "Single"

    __eq__, __hash__ = object.__eq__, object.__hash__
    is_text = False

    @cached_property
    def _content(self) -> Constraint:
        return Constraint.of(self.single.expression)

    @cached_property
    def in_line(self) -> "TypedText":
        return replace(self, expression=_texts(self.single, True))

    def normalize(self, text: str) -> str:
        trimmed = text.strip()
        if self.single.takes_null and _MEANS_NONE.fullmatch(trimmed):
            return "null"
        if trimmed.startswith('"'):
            return self.typed.normalize(trimmed)
        url = _URL_IN_PROSE.fullmatch(trimmed)
        value = next(filter(self._content.matches, [url[1], trimmed] if url else [trimmed]), text)
        return json.dumps(value, ensure_ascii=False)

    def parse(self, text: str) -> Any:
        return self.typed.parse(self.normalize(text))

    def write(self, value: Any) -> str:
        """Without quotes, unless it would then be read as another value."""
        written = self.typed.write(value)
        text = json.loads(written)
        return text if text and self.accepts(text) and self.normalize(text) == written else written

    def describe(self) -> str:
        return f"{self.wording}."
