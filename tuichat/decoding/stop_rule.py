"""Notices a model that wants to go on past the end of its shape.

After the last word of `words(1, 5)` the mask still allows whitespace. A model that has more to say would
spend its whole budget there, or glue its next word to the last. After the digits of `regex(r"\\d+")`, a model
that wants " people" would be made to add more digits.
"""

from collections.abc import Sequence

import numpy as np

from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

_SPACES = [chr(point).encode() for point in range(0x3001) if chr(point).isspace()]
_UNFINISHED_SPACES = {space[:length] for space in _SPACES for length in range(len(space))}


class StopRule:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._visible = np.array([not _is_blank(text) for text in vocabulary.tokens])
        self._visible[list(vocabulary.end)] = False

    def moves_on(self, token: int, matcher: Matcher, value: bytes) -> bool:
        """Does `token` start a new word, line or sentence, with nothing in it that the mask could use?"""
        text = self._vocabulary.tokens[token]
        is_point = text.startswith(b".") and value[-1:].isdigit()
        if not value or is_point or not text.startswith((b" ", b"\n", b"\t", b".", b'"')):
            return False
        firsts = filter(None, {text[:1], text.lstrip()[:1]})
        return not any(matcher.takes(self._vocabulary.tokenize(first)) for first in firsts)

    def trails_off(self, token: int, matcher: Matcher, stops: Sequence[str]) -> bool:
        """Does `token` start with whitespace, after which the value could only have more of it?"""
        spellings = self._vocabulary.tokens
        if not spellings[token][:1].isspace() or (self._visible[token] and matcher.allows(token)):
            return False
        twin = matcher.copy()
        [space] = self._vocabulary.tokenize(spellings[token][:1])
        if not twin.allows(space):
            return False
        twin.consume(space)
        if not twin.can_end or not twin.allows(space):  # then it is the shape's own, as a last line feed is
            return False
        firsts = [stop.encode()[:1] for stop in stops]
        visible = map(int, np.flatnonzero(twin.allowed() & self._visible))
        return all(any(first in spellings[other] for first in firsts) for other in visible)


def _is_blank(text: bytes) -> bool:
    rest = text.decode(errors="surrogateescape").lstrip()
    return rest.encode(errors="surrogateescape") in _UNFINISHED_SPACES
