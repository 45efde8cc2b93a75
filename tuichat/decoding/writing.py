"""A hole's value as its tokens come, with its mask: where a stop phrase ends it, and what is safe to show.

Places are counted in bytes from the start of the value. The healed text lies before 0.
"""

from bisect import bisect_right
from codecs import utf_8_decode
from collections.abc import Sequence
from itertools import accumulate

from tuichat.decoding.stops import Stops
from tuichat.language.generation import Span
from tuichat.masks.constraint import Constraint
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

_NARROW = 8  # a mask that allows under one token in this many is choosing among keys or options


class Writing:
    def __init__(
        self,
        vocabulary: Vocabulary,
        constraint: Constraint,
        healed: bytes = b"",
        stop: Sequence[str] = (),
        stop_at: Sequence[str] = (),
    ) -> None:
        self.matcher = Matcher(vocabulary, constraint, healed=healed, stop=stop, stop_at=stop_at)
        self.vocabulary, self.layout = self.matcher.vocabulary, self.matcher.layout
        self._pieces = vocabulary.tokens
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

    @property
    def is_narrow(self) -> bool:
        return bool(self.matcher.allowed().sum() * _NARROW <= self.vocabulary.size)

    @property
    def ends_in_a_choice(self) -> bool:
        """Could the last character have been the one before or after it in Unicode, as in a range?"""
        last = self.data[-4:].decode(errors="ignore")[-1:]
        others = [chr(point) for one in last for point in (ord(one) - 1, ord(one) + 1) if 0 < point < 0xD800]
        return any(self.takes(len(self.data) - len(last.encode()), other.encode()) for other in others)

    def cost(self, tokens: Sequence[int]) -> int:
        """What `tokens` would add to `spent`."""
        place = self.place
        if place >= 0:
            return len(tokens)
        return sum(place + size > 0 for size in accumulate(len(self._pieces[token]) for token in tokens))

    def data_with(self, token: int) -> bytes:
        return self.data + self._pieces[token][max(0, -self.place) :]

    def add(self, token: int, forced: bool) -> None:
        data = self.data_with(token)
        self.stopped_at = self._find_stop(data)
        self.data = data
        self._ends.append(self.place + len(self._pieces[token]))
        self._forced.append(forced)
        self.tokens.append(token)

    def stop_before(self, token: int) -> bool:
        """Ends the value, if all that `token` would do is to complete a stop phrase."""
        end = self._find_stop(self.data_with(token))
        if end is not None and end <= len(self.data):
            self.stopped_at = end
        return self.stopped_at is not None

    def takes(self, keep: int, text: bytes, to_end: bool = False) -> bool:
        """Would the mask allow `text` after the value's first `keep` bytes?"""
        count, tokens = self._rewritten(keep, text)
        return self.matcher.takes(tokens + [self.vocabulary.guide_end] * to_end, len(self.tokens) - count)

    def take_back(self, keep: int, text: bytes) -> list[int]:
        """Rewinds the value and its mask. Returns the tokens that complete `keep` bytes and then `text`."""
        count, tokens = self._rewritten(keep, text)
        self.matcher.rewind(self.tokens[count:])
        self.truncate(count)
        return tokens

    def _rewritten(self, keep: int, text: bytes) -> tuple[int, list[int]]:
        """The count of tokens that can stay, and those to write after them."""
        data = self.data[:keep] + text
        count = bisect_right(self._ends, len(data) if self.data.startswith(data) else keep)
        place = self._ends[count - 1] if count else self._start
        return count, self.vocabulary.tokenize((self._healed + data)[place - self._start :])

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
