"""Gives each sequence a slot that already holds as much of its prompt as possible, and keeps finished ones.

On a model that cannot simply truncate, it also picks the places to take snapshots at: those from which a
later prompt is likely to differ.
"""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from weakref import WeakKeyDictionary

from tuichat.decoding.sequence import Read, Sequence
from tuichat.engines.base import Engine
from tuichat.engines.cache import Slot
from tuichat.text import common_prefix

_MOST_SLOTS = 24  # idle ones
_MOST_CONTEXTS = 2  # of tokens in idle slots
_TRIFLE = 12  # tokens at a slot's end that are not worth a slot of their own, such as a missed speculation
_SWAP_COST = 1 / 64  # of bringing a token back from main memory, against reading it again
_PROMPT_STRIDE = 1024  # tokens between snapshots of a long prompt
_REPLY_STRIDE = 64  # and between passing ones, which bound the cost of a short rewind
_LEAST_GAP = 8  # tokens; reading so few again costs no more than a snapshot


def distinct_tokens(texts: list[list[int]]) -> int:
    """Their tokens, with each shared prefix counted once."""
    return sum(map(len, texts)) - sum(common_prefix(*pair) for pair in pairwise(sorted(texts)))


class PrefixCache:
    def __init__(self, engine: Engine, message_ends: frozenset[int]) -> None:
        self.idle: dict[Slot, int] = {}  # and when each was released, the earliest first
        self.ended: deque[str] = deque(
            maxlen=_MOST_SLOTS
        )  # chats that will not go on; any thread may add one
        self._chats: WeakKeyDictionary[Slot, str] = WeakKeyDictionary()
        self._engine = engine
        self._message_ends = message_ends
        self._releases = 0

    def cached(self, read: Read) -> int:
        """How many of its tokens need not be read."""
        return self._best(read)[1]

    def acquire(self, sequence: Sequence) -> None:
        read, engine = sequence.read, self._engine
        self._drop_ended()
        source, kept = self._best(read)
        wanted = max((self._common(slot, read) for slot in engine.slots), default=0) if self._snapshots else 0
        if source is None:
            sequence.slot = engine.new()
        elif self._is_spare(source, kept) or (
            source in self.idle and self._chats[source] in list(self.ended)
        ):
            del self.idle[source]
            engine.truncate(source, kept)
            sequence.slot = source
        else:
            sequence.slot = engine.fork(source, kept)
        sequence.marks = {}
        if self._snapshots:
            self._mark_prompt(sequence, wanted)

    def rewind(self, sequence: Sequence) -> None:
        """Fits a running sequence's slot to its next read."""
        slot, read = sequence.slot, sequence.read
        wanted = self._common(slot, read)
        self._engine.truncate(slot, wanted)
        if self._snapshots:
            if wanted - len(slot.tokens) >= _LEAST_GAP:
                sequence.marks[wanted] = True
            if read.back_to and read.back_to >= len(slot.tokens) and not self._engine.can_truncate:
                sequence.marks.setdefault(read.back_to, False)
            self.snapshot_if_due(sequence)

    def expect_fork(self, sequence: Sequence, length: int) -> None:
        if not self._engine.can_truncate:
            sequence.marks[length] = True

    def snapshot_if_due(self, sequence: Sequence) -> None:
        slot = sequence.slot
        if len(slot.tokens) in sequence.marks:
            self._engine.snapshot(slot, sequence.marks.pop(len(slot.tokens)))
        elif (
            not (self._engine.can_truncate or sequence.unread) and self._since_snapshot(slot) >= _REPLY_STRIDE
        ):
            self._engine.snapshot(slot, is_lasting=False)

    def release(self, sequence: Sequence) -> None:
        slot, engine = sequence.slot, self._engine
        if not slot.tokens:
            engine.free(slot)
            return
        for other in list(self.idle):
            if self._is_spare(other, engine.reusable(slot, common_prefix(slot.tokens, other.tokens))):
                self._evict(other)
        self._releases += 1
        self.idle[slot], self._chats[slot] = self._releases, sequence.root.chat
        while (
            len(self.idle) > _MOST_SLOTS
            or sum(len(one.tokens) for one in self.idle) > _MOST_CONTEXTS * engine.context
        ):
            self._evict(self._least_useful())

    def clear(self) -> bool:
        """False if there was nothing to free."""
        slots = list(self.idle)
        for slot in slots:
            self._evict(slot)
        return bool(slots)

    def _drop_ended(self) -> None:
        """Idle cells slow every pass. The last chat to end stays, for the next to take its prefix over."""
        ended = list(self.ended)[:-1]
        for slot in [slot for slot in self.idle if self._chats[slot] in ended]:
            self._evict(slot)

    def _best(self, read: Read) -> tuple[Slot | None, int]:
        best, kept, most = None, 0, (0.0, True)
        for slot in self._engine.slots:
            length = self._engine.reusable(slot, self._common(slot, read))
            cost = _SWAP_COST * len(slot.tokens) * self._engine.cache.is_swapped(slot)
            if (worth := (length - cost, self._is_spare(slot, length))) > most:
                best, kept, most = slot, length, worth
        return best, kept

    def _common(self, slot: Slot, read: Read) -> int:
        return min(common_prefix(slot.tokens, read.tokens), read.head)

    def _is_spare(self, slot: Slot, kept: int) -> bool:
        """Is it idle, with next to nothing after its first `kept` tokens?"""
        return slot in self.idle and len(slot.tokens) - kept <= _TRIFLE

    def _least_useful(self) -> Slot:
        """The least recently used. A slot ages faster the more of it another one holds too."""
        shared = dict.fromkeys(self.idle, 0)
        for pair in pairwise(sorted(self.idle, key=lambda slot: slot.tokens)):
            common = common_prefix(pair[0].tokens, pair[1].tokens)
            shared.update({slot: max(shared[slot], common) for slot in pair})

        def age(slot: Slot) -> float:
            own = len(slot.tokens) - shared[slot]
            return (self._releases - self.idle[slot]) * len(slot.tokens) / max(1, own)

        return max(self.idle, key=age)

    def _evict(self, slot: Slot) -> None:
        del self.idle[slot]
        self._engine.free(slot)

    @property
    def _snapshots(self) -> bool:
        return bool(self._engine.window) or not self._engine.can_truncate

    def _since_snapshot(self, slot: Slot) -> int:
        return len(slot.tokens) - (slot.snapshots[-1].length if slot.snapshots else 0)

    def _mark_prompt(self, sequence: Sequence, wanted: int) -> None:
        """`wanted` is where it parts from the prompts before it, as the next may well do too."""
        read, start = sequence.read, len(sequence.slot.tokens)
        if wanted > start:
            sequence.marks[wanted] = True
        if read.back_to and read.back_to >= start and not self._engine.can_truncate:
            sequence.marks[read.back_to] = True
        last, gap = start - self._since_snapshot(sequence.slot), max(_LEAST_GAP, self._engine.window // 4)
        for place in sorted(self._likely_forks(read)):
            if place >= max(start, last + gap) and all(abs(place - one) >= gap for one in sequence.marks):
                sequence.marks[place] = True
        self.snapshot_if_due(sequence)

    def _likely_forks(self, read: Read) -> Iterable[int]:
        """After the system text, before and after the last message, and where the reply starts."""
        ends = [
            place for place, token in enumerate(read.tokens[: read.head], 1) if token in self._message_ends
        ]
        strides = range(_PROMPT_STRIDE, read.head, _PROMPT_STRIDE)
        return {*ends[:1], *ends[-2:], *strides, *[read.head] * bool(read.rows)}
