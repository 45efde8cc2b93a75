"""The shape of one call in a model's own format."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from tuichat.language.errors import ConstraintError
from tuichat.language.generation import NO_CALL
from tuichat.language.shapes.base import REMEMBERED, Shape
from tuichat.language.shapes.calls import CallShape
from tuichat.language.shapes.spellings import UNDECIDED, Reader, Reading
from tuichat.masks.constraint import Constraint
from tuichat.masks.json.punctuation import CallSyntax, OpenValue

if TYPE_CHECKING:
    from tuichat.masks.json.schema import CompiledCalls, CompiledSchema

_LONGEST_OPEN = 256  # bytes of a value that may be spelled anew


@dataclass(frozen=True, repr=False, eq=False)
class FormattedCall(Shape[Any]):
    """Its standard text is the call in tuichat's form."""

    ours: CallShape
    syntax: CallSyntax
    source: str = field(compare=False)

    may_close = False

    @property
    def constraint(self) -> Constraint:
        return _compiled(self.ours.compiled, self.syntax).constraint

    def read(self, text: str) -> str:
        """In tuichat's form, and unchecked."""
        return _compiled(self.ours.compiled, self.syntax).read(text)

    def written(self, ours: str) -> str:
        """The inverse of `read`, for a call that fits."""
        standard = self.ours.normalize(ours)
        call = json.loads(standard, parse_float=Decimal)
        text = self.syntax.write(call["function"], call["arguments"])
        if not self.constraint.matches(text) or json.loads(self.normalize(text)) != json.loads(standard):
            raise ConstraintError(f"the model's call format has no way to write {ours}")
        return text

    def normalize(self, text: str) -> str:
        return self.ours.normalize(text if text == NO_CALL else self.read(text))

    def parse(self, text: str) -> Any:
        return self.ours.parse(self.read(text))

    def describe(self) -> str:
        return self.ours.describe()

    def open_value(self, start: bytes) -> OpenValue | None:
        punctuation = self.syntax.punctuation
        value = punctuation.open_value(start.decode("latin-1")) if punctuation.tag else None
        return value if value and len(value.written) <= _LONGEST_OPEN and "\n" not in value.written else None

    def is_shared(self, start: str) -> bool:
        """Only the model may end a number, or a string that a tag seems to have closed."""
        if value := self.open_value(start.encode()):
            return value.written.removesuffix(",")[-1:].isdigit()
        return bool(self.syntax.punctuation.tag) and self._is_closing(start)

    def overrun(self, start: str) -> Reader | None:
        """With no escapes, a string ends at a tag that it may have meant to hold."""
        return partial(self._overrun, start) if self.syntax.punctuation.tag else None

    def _overrun(self, start: str, more: str, is_final: bool) -> Reading | None:
        if not (self._is_closing(start) or self._has_closed(start, more)):
            return None
        if self._is_closing(start + more):
            return None if is_final else UNDECIDED
        is_followed = self._after_tag(start + more).startswith(self._followers)
        return None if is_followed else Reading(self.holds_tag, 0, False)

    @property
    def holds_tag(self) -> str:
        return f"a string holds {self.syntax.punctuation.tag}, which ends it in this model's call format"

    @property
    def _followers(self) -> tuple[str, ...]:
        """A model may skip to the last line of the call's tail, which the mask then puts right."""
        texts = (*self.syntax.punctuation.followers, self.syntax.tail, self.syntax.tail.rpartition("\n")[2])
        return tuple(filter(None, map(str.strip, texts)))

    def _after_tag(self, text: str) -> str:
        return text.rpartition(self.syntax.punctuation.tag)[2].lstrip()

    def _has_closed(self, start: str, more: str) -> bool:
        punctuation = self.syntax.punctuation
        return punctuation.closed(start + more) > punctuation.closed(start)

    def _is_closing(self, text: str) -> bool:
        """Has a tag ended a value, and what must follow that not come yet?"""
        before, _, _ = text.rpartition(self.syntax.punctuation.tag)
        after = self._after_tag(text)
        is_begun = any(one.startswith(after) and one != after for one in self._followers)
        return is_begun and self._has_closed(before, text[len(before) :])


@lru_cache(maxsize=REMEMBERED)
def _compiled(schema: "CompiledSchema", syntax: CallSyntax) -> "CompiledCalls":
    from tuichat.masks.json.schema import CompiledCalls  # jsonschema is slow to import

    return CompiledCalls(schema, syntax)
