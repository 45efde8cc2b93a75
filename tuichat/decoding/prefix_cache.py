"""Gives each sequence the slot that holds most of its prompt, and keeps the slots of finished ones."""

from collections import deque
from itertools import pairwise
from weakref import WeakKeyDictionary

from tuichat.decoding.sequence import Read, Sequence
from tuichat.decoding.snapshots import SnapshotPolicy
from tuichat.engines.base import Engine
from tuichat.engines.cache import Slot
from tuichat.text import common_prefix

_MOST_SLOTS = 24  # idle ones
_MOST_CONTEXTS = 2  # of tokens in idle slots
_TRIFLE = 12  # tokens at a slot's end that are not worth a slot of their own, such as a missed speculation
_SWAP_COST = 1 / 64  # of bringing a token back from main memory, against reading it again


def distinct_tokens(texts: list[list[int]]) -> int:
    """Their tokens, with each shared prefix counted once."""
    return sum(map(len, texts)) - sum(common_prefix(*pair) for pair in pairwise(sorted(texts)))


class PrefixCache:
    def __init__(self, engine: Engine, message_ends: frozenset[int]) -> None:
        self.idle: dict[Slot, int] = {}  # and when each was released, the earliest first
        # Chats that will not go on. Any thread may add one.
        self.ended: deque[str] = deque(maxlen=_MOST_SLOTS)
        self.snapshots = SnapshotPolicy(engine, message_ends)
        self._chats: WeakKeyDictionary[Slot, str] = WeakKeyDictionary()
        self._engine = engine
        self._releases = 0

    def cached(self, read: Read) -> int:
        """How many of its tokens need not be read."""
        return self._best(read)[1]

    def acquire(self, sequence: Sequence) -> None:
        read, engine = sequence.read, self._engine
        self._drop_ended()
        source, kept = self._best(read)
        others = engine.slots if self.snapshots.applies else ()
        shared = max((self._common(slot, read) for slot in others), default=0)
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
        if self.snapshots.applies:
            self.snapshots.start(sequence, shared)

    def rewind(self, sequence: Sequence) -> None:
        """Fits a running sequence's slot to its next read."""
        wanted = self._common(sequence.slot, sequence.read)
        self._engine.truncate(sequence.slot, wanted)
        if self.snapshots.applies:
            self.snapshots.rewound(sequence, wanted)

    def release(self, sequence: Sequence) -> None:
        slot, engine = sequence.slot, self._engine
        self.snapshots.end(sequence)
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
        """They take room from live chats. The last to end stays, for the next to take its prefix over."""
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
