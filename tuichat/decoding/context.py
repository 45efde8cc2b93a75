"""The tokens that a model has read, and the one way to see what it would write next with no mask."""

from codecs import utf_8_decode
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from tuichat.decoding.sampler import best
from tuichat.decoding.sequence import Reads, Sequence
from tuichat.engines.base import Engine, Logits
from tuichat.language.shapes.spellings import UNDECIDED, Reader, Reading


class Draw(NamedTuple):
    """A token, and the logits that it was drawn from."""

    token: int
    logits: Logits


class Ahead(NamedTuple):
    """What a look ahead saw."""

    reading: Reading | None  # `UNDECIDED` if it stopped at its limit
    draws: list[Draw]  # without an end token
    text: bytes  # as the reader last had it


class Context:
    def __init__(self, engine: Engine, sequence: Sequence, prompt: list[int]) -> None:
        self.tokens = list(prompt)
        self._engine, self._sequence = engine, sequence
        self._latest: tuple[int, Logits] | None = None  # the logits after so many tokens

    @property
    def room(self) -> int:
        return self._engine.context - len(self.tokens)

    def logits(self, guess: Callable[[], Iterable[int]] = tuple) -> Reads[Logits]:
        """For the next token. If that takes a pass, it also reads the tokens that `guess` gives."""
        # A look ahead may have added no token. Asking again would then rewind past the last snapshot.
        if self._latest is None or self._latest[0] != len(self.tokens):
            logits = self._sequence.known(self.tokens)
            if logits is None:
                logits = yield from self._sequence.logits(self.tokens, guess())
            self._latest = len(self.tokens), logits
        return self._latest[1]

    def logits_after(self, further: list[int]) -> Reads[Logits | None]:
        """After tokens that may be taken back. None if the context has no room for them."""
        if len(further) > self.room:
            return None
        if not further:
            return (yield from self.logits())
        tokens = self.tokens + further
        known = self._sequence.known(tokens)
        return (
            (yield from self._sequence.logits(tokens, back_to=len(self.tokens))) if known is None else known
        )

    def look_ahead(
        self,
        reader: Reader,
        limit: int,
        pick: Callable[[Logits], int] = best,
        *,
        first: Draw | None = None,
        before: bytes = b"",
        skip: int = 0,
        is_end: Callable[[int], bool] = lambda token: False,
    ) -> Reads[Ahead]:
        """Lets the model write up to `limit` tokens, until `reader` decides or a token `is_end`.

        The reader gets whole characters: `before`, and then their text without its first `skip` bytes.
        """
        draws: list[Draw] = []
        draw, written, text = first, b"", before
        while len(draws) < limit:
            if draw is None:
                if (logits := (yield from self.logits_after([one.token for one in draws]))) is None:
                    break
                draw = Draw(pick(logits), logits)
            piece = self._engine.vocabulary.tokens[draw.token]
            if not (is_final := is_end(draw.token) or not piece):
                draws.append(draw)
                written += piece
                text = before + written[skip:]
            try:
                whole = utf_8_decode(text, "strict", is_final)[0]
            except UnicodeDecodeError:
                return Ahead(None, draws, text)
            if (reading := reader(whole, is_final)) is not UNDECIDED or is_final:
                return Ahead(reading, draws, text)
            draw = None
        return Ahead(UNDECIDED, draws, text)

    def begins_with(self, signs: Collection[str], pick: Callable[[Logits], int] = best) -> Reads[bool]:
        """Would the model begin with one of `signs`, such as the tag of a thought or of a call?"""

        def read(text: str, is_final: bool) -> Reading | None:
            if text.startswith(tuple(signs)):
                return Reading(text, len(text))
            return UNDECIDED if not is_final and any(sign.startswith(text) for sign in signs) else None

        ahead = yield from self.look_ahead(read, max(len(sign.encode()) for sign in signs), pick)
        return ahead.reading not in (None, UNDECIDED)
