"""Where a text stops before the model ends it: at a stop phrase, or where the model leaves its shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import AnyStr, Generic

import numpy as np

from tuichat.language.request import Request
from tuichat.language.shapes.text import TextShape
from tuichat.masks.expressions import Not
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

_SPACES = [chr(point).encode() for point in range(0x3001) if chr(point).isspace()]
_UNFINISHED_SPACES = {space[:length] for space in _SPACES for length in range(len(space))}


@dataclass(frozen=True)
class Stops(Generic[AnyStr]):
    """Finds stop phrases in a growing text: a local model's bytes, a server's characters, or a thought."""

    stop: Sequence[AnyStr]  # these are left out of the value
    stop_at: Sequence[AnyStr] = ()  # these are kept

    def find(self, text: AnyStr, seen: int = 0) -> int | None:
        """Where the value ends, if a phrase ends after the first `seen` items.

        The phrase that is complete first wins, however the text is split. Of two that end together, the one
        that leaves less text wins.
        """
        found = []
        for phrases, is_kept in ((self.stop, False), (self.stop_at, True)):
            for phrase in phrases:
                if (start := text.find(phrase, max(0, seen - len(phrase) + 1))) >= 0:
                    end = start + len(phrase)
                    found.append((end, end if is_kept else start))
        return min(found)[1] if found else None

    def settled(self, text: AnyStr) -> int:
        """The place before which no text can turn out to be the start of a `stop` phrase."""
        held = (
            size for phrase in self.stop for size in range(1, len(phrase)) if text.endswith(phrase[:size])
        )
        return len(text) - max(held, default=0)


@dataclass(frozen=True)
class StopRule:
    r"""Notices a model that wants to go on past the end of its shape.

    After the last word of `words(1, 5)` the mask still allows whitespace. A model that has more to say would
    spend its whole budget there, or glue its next word to the last. After the digits of `regex(r"\d+")`, a
    model that wants " people" would be made to add more digits.
    """

    request: Request
    matcher: Matcher
    vocabulary: Vocabulary

    def has_left(self, value: bytes, drawn: int, wanted: int) -> bool:
        """`drawn` is the token under the mask, and `wanted` the model's likeliest."""
        if not self.matcher.can_end:
            return False
        shape = self.request.shape
        # A shape with `~` forbids a thing so that the model goes round it.
        is_positive = isinstance(shape, TextShape) and Not not in shape.expression.kinds
        if is_positive and not self.matcher.allows(wanted) and self._moves_on(wanted, value):
            return True
        return any(map(self._trails_off, {drawn, wanted}))

    def _moves_on(self, token: int, value: bytes) -> bool:
        """Does `token` start a new word, line or sentence, with nothing in it that the mask could use?"""
        text = self.vocabulary.tokens[token]
        is_point = text.startswith(b".") and value[-1:].isdigit()
        if not value or is_point or not text.startswith((b" ", b"\n", b"\t", b".", b'"')):
            return False
        firsts = filter(None, {text[:1], text.lstrip()[:1]})
        return not any(self.matcher.takes(self.vocabulary.tokenize(first)) for first in firsts)

    def _trails_off(self, token: int) -> bool:
        """Does `token` start with whitespace, after which the value could only have more of it?"""
        pieces = self.vocabulary.tokens
        if not pieces[token][:1].isspace() or (not _is_blank(pieces[token]) and self.matcher.allows(token)):
            return False
        twin = self.matcher.copy()
        [space] = self.vocabulary.tokenize(pieces[token][:1])
        if not twin.allows(space):
            return False
        twin.consume(space)
        if not twin.can_end or not twin.allows(space):  # then it is the shape's own, as a last line feed is
            return False
        firsts = [stop.encode()[:1] for stop in self.request.stop + self.request.stop_at]
        allowed = map(int, np.flatnonzero(twin.allowed()))
        later = (pieces[other] for other in allowed if other not in self.vocabulary.end)
        return all(_is_blank(piece) or any(first in piece for first in firsts) for piece in later)


def _is_blank(text: bytes) -> bool:
    rest = text.decode(errors="surrogateescape").lstrip()
    return rest.encode(errors="surrogateescape") in _UNFINISHED_SPACES
