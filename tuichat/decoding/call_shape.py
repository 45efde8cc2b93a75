"""The shape of one call in a model's own format."""

import json
import re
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
from tuichat.masks.json.punctuation import CallSyntax

if TYPE_CHECKING:
    from tuichat.masks.json.schema import CompiledCalls, CompiledSchema

_ENDS_IN_NUMBER = re.compile(r"(?<![\w.])[0-9][0-9.]*\Z")
_MORE_DIGITS = re.compile(r"(?!\.0*(?![0-9]))(?:[.,]|[eE][-+]?)?[0-9]")  # `.0` changes no number
_MAY_BE_MORE = re.compile(r"\.0*|,|[eE][-+]?")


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

    # With no escapes, a string ends at a tag that it may have meant to hold. And no `Layout` follows such a
    # syntax, to keep a number from being cut short.

    def is_shared(self, start: str) -> bool:
        return bool(self.syntax.punctuation.tag) and bool(
            _ENDS_IN_NUMBER.search(start[-64:]) or self._is_closing(start)
        )

    def overrun(self, start: str) -> Reader | None:
        return partial(self._overrun, start) if self.syntax.punctuation.tag else None

    def _overrun(self, start: str, more: str, is_final: bool) -> Reading | None:
        if self._is_closing(start) or self._has_closed(start, more):
            if self._is_closing(start + more):
                return None if is_final else UNDECIDED
            if self._after_tag(start + more).startswith(self._followers):
                return None
            return Reading(self.holds_tag, 0, False)
        if not _ENDS_IN_NUMBER.search(start[-64:]):
            return None
        if _MORE_DIGITS.match(more):
            return Reading(
                f"the model wrote a number that does not fit {self!r}: {(start + more)[-24:]!r}", 0, False
            )
        return UNDECIDED if _MAY_BE_MORE.fullmatch(more) and not is_final else None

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
