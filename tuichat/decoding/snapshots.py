"""The snapshot policy, for models whose state cannot be truncated: when to take one, and which to keep.

A lasting snapshot stands where a later prompt is likely to differ from this one. A passing one bounds the
cost of a short rewind, and later ones replace it.
"""

from collections.abc import Iterable
from itertools import count
from weakref import WeakKeyDictionary, WeakSet

from tuichat.decoding.sequence import Read, Sequence
from tuichat.engines.base import Engine
from tuichat.engines.cache import Slot, Snapshot
from tuichat.engines.hardware import total_memory
from tuichat.engines.vision import outside_tile

_MOST_BYTES = 2 << 30  # for all slots, and at most an eighth of main memory
_MOST_A_SLOT = 32
_PROMPT_STRIDE = 1024  # tokens between lasting snapshots of a long prompt
_REPLY_STRIDE = 64  # tokens between passing snapshots of a reply
_LEAST_GAP = 8  # tokens; reading so few again costs no more than a snapshot


class SnapshotPolicy:
    def __init__(self, engine: Engine, message_ends: frozenset[int] = frozenset()) -> None:
        self.most_bytes = min(_MOST_BYTES, total_memory() // 8)
        self._engine = engine
        self._message_ends = message_ends
        # For each running sequence: the lengths at which to take a snapshot, and whether it lasts.
        self._due: dict[Sequence, dict[int, bool]] = {}
        self._passing: WeakSet[Snapshot] = WeakSet()
        self._last_used: WeakKeyDictionary[Snapshot, int] = WeakKeyDictionary()
        self._clock = count()

    @property
    def applies(self) -> bool:
        return bool(self._engine.window) or not self._engine.can_truncate

    def start(self, sequence: Sequence, shared: int) -> None:
        """Plans a prompt's snapshots. It has `shared` tokens in common with earlier prompts."""
        read, slot = sequence.read, sequence.slot
        start, due = len(slot.tokens), self._due.setdefault(sequence, {})
        if (shared := outside_tile(read.tokens, shared)) > start:
            due[shared] = True
        if place := self._return_place(sequence):
            due[place] = True
        last, gap = self._latest(slot), max(_LEAST_GAP, self._engine.window // 4)
        for place in sorted(self._likely_forks(read)):
            if place >= max(start, last + gap) and all(abs(place - one) >= gap for one in due):
                due[place] = True
        self.note_use(slot)
        self.take_if_due(sequence)

    def rewound(self, sequence: Sequence, wanted: int) -> None:
        """Its slot was cut towards `wanted` tokens, and may have had to go further back."""
        due = self._due[sequence]
        if wanted - len(sequence.slot.tokens) >= _LEAST_GAP:
            due[wanted] = True
        if place := self._return_place(sequence):
            due.setdefault(place, False)
        self.note_use(sequence.slot)
        self.take_if_due(sequence)

    def expect_fork(self, sequence: Sequence, length: int) -> None:
        if not self._engine.can_truncate:
            self._due[sequence][length] = True

    def end(self, sequence: Sequence) -> None:
        self._due.pop(sequence, None)

    def readable(self, sequence: Sequence) -> int:
        """How many tokens it may read in the next pass, which must stop where a snapshot is due."""
        return min([len(sequence.read.tokens), *self._due.get(sequence, ())]) - len(sequence.slot.tokens)

    def take_if_due(self, sequence: Sequence) -> None:
        slot, length = sequence.slot, len(sequence.slot.tokens)
        if length in self._due.get(sequence, ()):
            self.take(slot, self._due[sequence].pop(length))
        elif not (self._engine.can_truncate or sequence.unread) and (
            length - self._latest(slot) >= _REPLY_STRIDE
        ):
            self.take(slot, is_lasting=False)

    def take(self, slot: Slot, is_lasting: bool = True) -> None:
        if len(slot.tokens) > self._latest(slot):
            for replaced in [one for one in slot.snapshots if one in self._passing][:-1]:
                slot.snapshots.remove(replaced)
            self._engine.snapshot(slot)
            self._passing.add(slot.snapshots[-1])
            self.note_use(slot)
            self._trim(slot)
        if is_lasting and slot.snapshots:
            self._passing.discard(slot.snapshots[-1])

    def _trim(self, grown: Slot) -> None:
        """Drops the least recently used snapshots, but never the last one."""
        if len(grown.snapshots) > _MOST_A_SLOT:
            grown.snapshots.remove(min(grown.snapshots, key=self._last_used.__getitem__))
        slots = self._engine.slots
        held = sorted({one for slot in slots for one in slot.snapshots}, key=self._last_used.__getitem__)
        while len(held) > 1 and sum(one.size for one in held) > self.most_bytes:
            oldest = held.pop(0)
            for slot in slots:
                slot.snapshots = [one for one in slot.snapshots if one is not oldest]

    def note_use(self, slot: Slot) -> None:
        if slot.snapshots and self._latest(slot) == len(slot.tokens):
            self._last_used[slot.snapshots[-1]] = next(self._clock)

    def _latest(self, slot: Slot) -> int:
        return slot.snapshots[-1].length if slot.snapshots else 0

    def _return_place(self, sequence: Sequence) -> int:
        """The length still ahead to which its read may come back, and only by a snapshot; or 0."""
        place = sequence.read.back_to or 0
        return 0 if self._engine.can_truncate or place < len(sequence.slot.tokens) else place

    def _likely_forks(self, read: Read) -> Iterable[int]:
        """After the system text, before and after the last message, after a picture, and at the reply."""
        ends = [
            place for place, token in enumerate(read.tokens[: read.head], 1) if token in self._message_ends
        ]
        pictures = [place for place, token in enumerate(read.tokens, 1) if token < 0]
        strides = (outside_tile(read.tokens, one) for one in range(_PROMPT_STRIDE, read.head, _PROMPT_STRIDE))
        return {*ends[:1], *ends[-2:], *pictures[-1:], *strides, *[read.head] * bool(read.rows)}
