"""How many tokens a hole may still take, and where it is cut when they run out.

Invariant: the budget never steers the model. It remembers the last place at which the value could be cut,
and the loop goes back there only if the model does not finish in time by itself.
"""

from typing import NamedTuple

from tuichat.decoding.context import Context
from tuichat.decoding.writing import Writing
from tuichat.language.errors import ConstraintError
from tuichat.language.request import Request

_PROSE = 64  # tokens; a shorter text may well be a name or a title, and end on a word


class Cut(NamedTuple):
    """A place to cut the value at, and its ending from there."""

    written: int  # tokens of the value
    read: int  # tokens of the context
    ending: list[int]


class Budget:
    def __init__(self, request: Request, writing: Writing, context: Context) -> None:
        self._request, self._writing, self._context = request, writing, context
        self._may_cut = request.may_cut
        self._cut: Cut | None = None

    @property
    def left(self) -> int:
        return min(self._request.max_tokens - self._writing.spent, self._context.room)

    def fits(self, tokens: list[int]) -> bool:
        return len(tokens) <= self._context.room and self._writing.cost(tokens) <= self.left

    @property
    def is_spent_in_prose(self) -> bool:
        """A spent budget gets one more pass, to see if the model was done. Prose in mid-sentence skips it."""
        is_prose = self._request.shape.is_free_text and len(self._writing.tokens) >= _PROSE
        return is_prose and self._may_cut and self.left == 0 and self._writing.data[-1:].isalpha()

    def secure(self) -> bool:
        """Notes a cut here, if the value can end within the budget. False if a cut may yet take text back."""
        if not self._may_cut:
            return True
        matcher = self._writing.matcher
        ending: list[int] | None = [] if matcher.can_end else None
        if ending is None and self._request.may_close:
            ending = matcher.ending(self.left + max(0, -self._writing.place))
        if ending is None or not self.fits(ending):
            return False
        self._cut = Cut(len(self._writing.tokens), len(self._context.tokens), ending)
        return True

    def take_back(self) -> None:
        """Forgets a cut that lay in tokens which the value no longer has."""
        if self._cut and self._cut.written > len(self._writing.tokens):
            self._cut = None

    def cut(self) -> Cut:
        if self._cut:
            return self._cut
        request, limit = self._request, self._writing.spent + self.left
        cure = "Raise max_tokens" if limit >= request.max_tokens else "The context is full: raise --context"
        problem = "has no valid ending that fits" if request.may_close else "was not finished"
        raise ConstraintError(f"The hole {request.name!r} {problem} in {limit} tokens. {cure}.")
