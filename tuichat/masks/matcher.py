"""A constraint, followed token by token through one hole.

Invariants:
- What was consumed is always the start of the healed text and then a text that fits, in valid UTF-8.
- Any failure inside llguidance is raised as `MaskError`, never passed off as a forbidden token.
"""

from collections.abc import Sequence
from copy import copy
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from tuichat.masks.constraint import Constraint
from tuichat.masks.endings import Endings
from tuichat.masks.errors import MaskError
from tuichat.masks.json.layout import Layout
from tuichat.masks.stops import with_stops
from tuichat.masks.vocabulary import Vocabulary


class Matcher:
    """`healed` is text taken off the prompt's end, which the model must write again first.

    The text before a `stop` phrase, or through a `stop_at` phrase, must fit; anything may follow the phrase.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        constraint: Constraint,
        *,
        healed: bytes = b"",
        stop: Sequence[str] = (),
        stop_at: Sequence[str] = (),
    ) -> None:
        grammar = with_stops(constraint, tuple(stop), tuple(stop_at))
        self.vocabulary = vocabulary = vocabulary.with_tags(constraint.tags)
        self._healed = healed
        self._written = self._last = b""
        self._guide = vocabulary.guide(grammar, healed)
        self.layout = None if constraint.json_schema is None else Layout(constraint.guide())
        # Copies share these two, so that work done for a trial token is not lost with the copy.
        self._endings = Endings(grammar)
        self._last_ending: list[int] = []

    @property
    def can_end(self) -> bool:
        return self._guide.can_end

    @property
    def must_end(self) -> bool:
        return self._guide.must_end

    def allows(self, token: int) -> bool:
        if token in self.vocabulary.end:
            return self.can_end
        return token < self.vocabulary.size and self._guide.takes([token])

    def allowed(self) -> NDArray[np.bool_]:
        size = self.vocabulary.size
        bits = (not self.must_end and self._guide.mask()) or b"\0"
        mask = np.unpackbits(np.frombuffer(bits, np.uint8), count=size, bitorder="little").view(np.bool_)
        mask[list(self.vocabulary.end)] = self.can_end
        if not mask.any():
            raise MaskError("the model has no token for the text that must follow")
        return mask

    def consume(self, token: int) -> None:
        if not self.allows(token):
            raise MaskError(f"token {token} is not allowed after {self._written[-40:]!r}")
        if token not in self.vocabulary.end:
            self._guide.consume([token])
            start = max(len(self._written), len(self._healed))
            self._last = self.vocabulary.tokens[token]
            self._written += self._last
            if self.layout:
                self.layout.add(self._written[start:])

    def rewind(self, tokens: Sequence[int]) -> None:
        """Takes back `tokens`, which are the last that this copy consumed."""
        if not tokens:
            return
        self._guide.rewind(len(tokens))
        self._written = self._written[: -sum(len(self.vocabulary.tokens[token]) for token in tokens)]
        if self.layout:
            for _ in tokens:
                self.layout.undo()

    def takes(self, tokens: list[int], instead_of: int = 0) -> bool:
        """Would it allow `tokens`, in place of so many of the last that were consumed?

        For trials only: a failure inside llguidance gives False here, and is raised by the next mask.
        """
        guide = self._guide.copy() if instead_of else self._guide
        if instead_of:
            guide.rewind(instead_of)
        return guide.seems_to_take(tokens)

    def forced(self) -> list[int]:
        """The tokens that must come next, without a tail that could merge with what follows it."""
        if self.layout:
            data, is_last = self._forced_json(self.layout)
            tokens = self.vocabulary.tokenize(data) if is_last else self.vocabulary.settled(data)
        else:
            tokens = self._guide.forced()
        return list(takewhile(lambda token: token < self.vocabulary.size, tokens))

    def forced_tail(self) -> bytes:
        """Once the `forced` tokens are consumed, the text that they left out."""
        return self._forced_json(self.layout)[0] if self.layout else self._guide.forced_bytes()

    def _forced_json(self, layout: Layout) -> tuple[bytes, bool]:
        data, is_last = layout.forced()
        # Whitespace that the model began would be split into tokens that it has never seen together.
        if self._last.isspace() and data[:2].isspace():
            return b"", False
        return self._healed[len(self._written) :] + data, is_last

    def copy(self) -> "Matcher":
        twin = copy(self)
        twin._guide, twin.layout = self._guide.copy(), self.layout and self.layout.copy()
        return twin

    def ending(self, limit: int) -> list[int] | None:
        """At most `limit` tokens that lead from here to a valid end, or None if none were found."""
        if self.can_end:
            return []
        # An old ending may be longer than it needs to be, which matters once the budget is near.
        if 2 * len(self._last_ending) + 2 < limit and self._ends_with(self._last_ending):
            return list(self._last_ending)
        data = self._endings.after(self._written[len(self._healed) :])
        if data is None:
            return None
        tokens = self.vocabulary.tokenize(self._healed[len(self._written) :] + data)
        if len(tokens) > limit or not self._ends_with(tokens):
            return None
        self._last_ending[:] = tokens
        return tokens

    def _ends_with(self, tokens: list[int]) -> bool:
        return self._guide.takes([*tokens, self.vocabulary.guide_end])
