"""What every shape can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.fingerprints import compared_fields, fingerprint
from tuichat.language.shapes.errors import brief, misfit, not_text, refusing
from tuichat.language.shapes.spellings import Reader
from tuichat.language.shapes.writing import unpacked, written_as
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import Either, Expression, Text
from tuichat.masks.json.escapes import standard_json
from tuichat.masks.json.punctuation import OpenValue

T = TypeVar("T")

# Scripts build their shapes again on every turn and every replay, so each maker remembers this many.
REMEMBERED = 256
MOST_OPTIONS = 1_000  # that a shape lists; each hole's event carries them

_mask_fingerprint = lru_cache(maxsize=REMEMBERED)(fingerprint)


def listed_texts(expression: Expression) -> list[str]:
    """Empty unless it is a plain list of texts."""
    parts = expression.parts if isinstance(expression, Either) else [expression]
    texts = [part.text for part in parts if isinstance(part, Text)]
    return texts if len(texts) == len(parts) else []


def _bare_text(value: Any) -> str:
    data = unpacked(value)
    return str(data) if isinstance(data, str | dict | list) else standard_json(data)


def _is_same_number(text: str, read: Any) -> bool:
    return isinstance(read, float) and float(text) == read


class Shape(ABC, Generic[T]):
    """The texts that a hole may write, and the value that each stands for. Its repr reads like its source.

    Each kind is a frozen dataclass. A field that the mask or `describe` already covers says `compare=False`.
    """

    source: str
    takes_stops = False  # `stop` and `stop_at` apply
    is_text = False  # the value is the text as written, so it can stream, and be cut where it is whole
    may_close = True  # `on_limit="cut"` may give it an ending that the model did not write
    is_number = False  # it may be a bare number, which only the model can end
    is_free_text = False  # plain `str`: any text fits

    def __repr__(self) -> str:
        return self.source

    @property
    @abstractmethod
    def constraint(self) -> Constraint:
        """What the mask enforces."""

    @property
    def fingerprint(self) -> bytes:
        """A digest of its fields, its mask and its description, which is the same in every process."""
        # A mask may follow the day, so only the fields' part is kept.
        return fingerprint(self._fields_fingerprint, _mask_fingerprint(self.constraint), self.describe())

    @cached_property
    def _fields_fingerprint(self) -> bytes:
        # `source` is only a label, and may show an object's address.
        return fingerprint(type(self), compared_fields(self) | {"source": ""})

    @property
    def reader(self) -> Reader | None:
        """Reads the other spellings of a bare value, which the mask does not know."""
        return None

    @property
    def options(self) -> Mapping[str, str]:
        """For a list of values, such as a choice: from each text to the standard one that it stands for."""
        return {}

    def is_shared(self, start: str) -> bool:
        """May `start` lead to a value in another spelling too? Then no text is forced after it."""
        return False

    def open_value(self, start: bytes) -> OpenValue | None:
        """In a call that is not JSON, the argument that may yet be written in another spelling.

        Each character of it stands for a byte.
        """
        return None

    def overrun(self, start: str) -> Reader | None:
        """Reads what a model goes on with after `start`, against the mask. A reading says why the mask would
        make a false value of that."""
        return None

    @property
    def in_line(self) -> "Shape[T]":
        """The shape for a hole that follows the script's own text on one line."""
        return self

    def before(self, text: str) -> "Shape[T]":
        """The shape for a hole that the script's own `text` follows."""
        return self

    @abstractmethod
    def parse(self, text: str) -> T:
        """The value of `text`, or `ConstraintError` saying why. Trusts no mask: servers may have none."""

    def write(self, value: Any) -> str:
        """The standard text that the mask takes and that parses to `value`, or `ConstraintError` saying why
        there is none. `value` is the Python value, or JSON data as a case holds it.

        This one is for a bare value.
        """
        text = self.normalize(_bare_text(value))
        if not self.accepts(text):  # it may be the name of an Enum's member
            meanings = [(one, self.parse(one)) for one in self.options.values() if self.accepts(one)]
            text = _bare_text(written_as(meanings, value))
        read = self.parse(text)
        standard = _bare_text(read)
        if text not in self.options and text != standard and not _is_same_number(text, read):
            raise misfit(value, self, f"it would be read as {brief(read)}")
        return text if text in self.options else self._require_match(standard)

    def _write_text(self, value: Any) -> str:
        """`write`, for a shape whose value is its text."""
        if not isinstance(text := unpacked(value), str):
            raise misfit(value, self, "it is not text")
        return self._require_match(str(text))

    def normalize(self, text: str) -> str:
        """The standard spelling of a text that fits, which is what the user is shown."""
        return text

    @abstractmethod
    def describe(self) -> str:
        """Explains the shape to a model."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        if source is self:
            raise ShapeError(f"{self!r} is no type. In a record or a list, write Annotated[str, {self!r}]")
        return handler(source)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        """Pydantic calls this for a shape in a field's `Annotated[...]`. Only `SchemaWriter` heeds it."""
        shaped = getattr(getattr(handler, "generate_json_schema", None), "shaped", None)
        return shaped(self, handler(core)) if shaped else handler(core)

    def __and__(self, other: Any) -> "Shape[str]":
        raise not_text("&", self)

    def __or__(self, other: Any) -> "Shape[str]":
        raise not_text("|", self)

    def __invert__(self) -> "Shape[str]":
        raise not_text("~", self)

    def _require_match(self, text: str) -> str:
        with refusing(self):
            if not self.constraint.matches(text):
                raise misfit(text, self)
        return text

    def accepts(self, text: str) -> bool:
        """Would a hole take exactly this text, budget and stops aside?"""
        with refusing(self):
            if not self.constraint.matches(text):
                return False
        try:
            self.parse(text)
        except ConstraintError:
            return False
        return True
