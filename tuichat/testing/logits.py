"""The logits of a model that wants to write a given text.

It prefers the text's next piece, then other tokens that go on with the text. Whitespace is no reason to
give the text up, so JSON may be scripted in any layout. Once the mask has pushed it off the text, it takes
the shortest way to a valid ending. Its preferences are so far apart that no temperature changes them.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from tuichat.engines.base import Logits
from tuichat.testing.toy import ToyEngine

_SPACE = b" \t\r\n"
_STEP = 50
_OFF_SCRIPT = -100_000


class Target:
    """A text, and where its tokens end."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.text = b"".join(pieces)
        self._is_json = self.text.rstrip().endswith((b"}", b"]"))  # where a whole indentation may be forced
        self.ends = list(accumulate(map(len, pieces)))

    def place(self, written: bytes) -> int | None:
        """How far `written` has come, or None if it has left the text."""
        if self.text.startswith(written):
            return len(written)
        place, was_added = 0, False
        for byte in written:
            while place < len(self.text) and self.text[place] != byte and self.text[place] in _SPACE:
                place += 1
            is_added = place == len(self.text) or self.text[place] != byte
            if is_added and (byte not in _SPACE or (was_added and not self._is_json)):
                return None
            place, was_added = place + (not is_added), is_added
        return place if place < len(self.text) else None


class ScriptedLogits:
    def __init__(self, engine: ToyEngine) -> None:
        self._engine = engine
        self._end = min(engine.vocabulary.end)
        order = list(
            dict.fromkeys([self._end, *b' "}]', *range(ord("0"), engine.vocabulary.size), *range(256)])
        )
        self._fallback = np.empty(len(order), np.float32)
        self._fallback[order] = _OFF_SCRIPT - _STEP * np.arange(len(order))
        self._off_script = Target([])

    def only(self, token: int) -> Logits:
        return self._ranked([token])

    def logits(self, target: Target, written: bytes, ending: Callable[[bytes], list[bytes]]) -> Logits:
        place = target.place(written)
        if place is None:
            if not self._off_script.text.startswith(written):
                self._off_script = Target([written, *ending(written)])
            target, place = self._off_script, len(written)
        if place == len(target.text):
            return self.only(self._end)
        piece = target.ends[bisect_right(target.ends, place)] - place
        ahead = target.text[place : place + self._engine.longest]
        lengths = [*range(min(piece, len(ahead)), 0, -1), *range(piece + 1, len(ahead) + 1)]
        wanted = [ahead[:length] for length in lengths]
        if ahead[:1].isspace():
            wanted.append(target.text[place:].lstrip()[:1])
        return self._ranked([self._engine.ids[text] for text in wanted if text in self._engine.ids])

    def _ranked(self, tokens: list[int]) -> Logits:
        logits = self._fallback.copy()
        for rank, token in enumerate(tokens):
            logits[token] = -_STEP * rank
        return logits
