"""The text of a hole as its tokens come: where a stop phrase ends it, and how much of it is safe to show.

Places are counted in bytes from the start of the value. The healed text lies before 0.
"""

from bisect import bisect_right
from codecs import utf_8_decode
from collections.abc import Sequence
from itertools import accumulate

from tuichat.decoding.stops import Stops
from tuichat.language.generation import Span
from tuichat.masks.vocabulary import Vocabulary


class Writing:
    def __init__(
        self, vocabulary: Vocabulary, healed: bytes, stop: Sequence[str], stop_at: Sequence[str]
    ) -> None:
        self._spellings = vocabulary.tokens
        self._healed = healed
        self._start = -len(healed)
        self._stops = Stops([phrase.encode() for phrase in stop], [phrase.encode() for phrase in stop_at])
        self._ends: list[int] = []  # the place after each token
        self._forced: list[bool] = []
        self.tokens: list[int] = []
        self.data = b""
        self.stopped_at: int | None = None  # where the value ends, once a phrase has come

    @property
    def place(self) -> int:
        return self._ends[-1] if self._ends else self._start

    @property
    def owed(self) -> bytes:
        """The healed text that is still to be written again."""
        return self._healed[self.place :] if self.place < 0 else b""

    @property
    def spent(self) -> int:
        """Tokens that only write the healed text again are free."""
        return len(self._ends) - bisect_right(self._ends, 0)

    @property
    def value(self) -> bytes:
        return self.data[: self.stopped_at]

    def cost(self, tokens: Sequence[int]) -> int:
        """What `tokens` would add to `spent`."""
        place = self.place
        if place >= 0:
            return len(tokens)
        return sum(place + size > 0 for size in accumulate(len(self._spellings[token]) for token in tokens))

    def data_with(self, token: int) -> bytes:
        return self.data + self._spellings[token][max(0, -self.place) :]

    def add(self, token: int, forced: bool) -> None:
        data = self.data_with(token)
        self.stopped_at = self._find_stop(data)
        self.data = data
        self._ends.append(self.place + len(self._spellings[token]))
        self._forced.append(forced)
        self.tokens.append(token)

    def stop_before(self, token: int) -> bool:
        """Ends the value, if all that `token` would do is to complete a stop phrase."""
        end = self._find_stop(self.data_with(token))
        if end is not None and end <= len(self.data):
            self.stopped_at = end
        return self.stopped_at is not None

    def rewritten(self, keep: int, text: bytes) -> tuple[int, bytes]:
        """How to make the value its first `keep` bytes and then `text`: the count of tokens that can stay,
        and the bytes to write after them."""
        data = self.data[:keep] + text
        count = bisect_right(self._ends, len(data) if self.data.startswith(data) else keep)
        place = self._ends[count - 1] if count else self._start
        return count, (self._healed + data)[place - self._start :]

    def truncate(self, count: int) -> None:
        del self.tokens[count:], self._ends[count:], self._forced[count:]
        self.data = self.data[: max(0, self.place)]

    def length_if_stopped_by(self, token: int) -> int | None:
        """How many tokens the value would span, if `token` completes a stop phrase."""
        end = self._find_stop(self.data_with(token))
        if end is None:
            return None
        starts = [self._start, *self._ends]
        return sum(max(0, start) < end for start in starts[bisect_right(self._ends, 0) :])

    def settled(self) -> int:
        """The place before which no text can turn out to be the start of a `stop` phrase."""
        return self._stops.settled(self.data)

    def spans(self, start: int, end: int) -> list[Span]:
        """The whole characters between two places. Each goes with the token that completes it."""
        spans: list[Span] = []
        last = len(self._ends) - 1
        for index in range(bisect_right(self._ends, start), last + 1):
            if index < last and self._forced[index] == self._forced[index + 1]:
                continue
            text, size = utf_8_decode(self.data[start : min(end, self._ends[index])], "strict", False)
            if text:
                spans.append(Span(text, "forced" if self._forced[index] else "sampled"))
                start += size
        return spans

    def _find_stop(self, data: bytes) -> int | None:
        return self._stops.find(data, len(self.data))
