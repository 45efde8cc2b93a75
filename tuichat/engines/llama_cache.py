"""Slots in llama.cpp's unified KV cache, where forks share their cells.

A slot is resident, under one of llama.cpp's sequence ids, or swapped out to main memory. It is swapped out
when others need its id or its cells. Under plain attention (see `llama_attention.py`) every cell slows every
pass. So there idle slots are also swapped out, once they have cost as much time as that takes.
"""

import ctypes
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tuichat.engines.cache import CacheFull, KVCache, Slot
from tuichat.engines.llama_attention import COPY_COST, PADDING, State, flash_saving, transposed
from tuichat.engines.llama_library import errors, library
from tuichat.engines.vision import lag

_WHOLE, _PARTIAL = 0, 1  # llama.cpp's flags; the partial state is the recurrent one, or the sliding window
_REVIEW_TOKENS = 16  # read between two reviews of what attention costs


class _Swapped(NamedTuple):
    state: State
    first: int  # the earliest position that its sliding window holds
    is_flash: bool


class LlamaCache(KVCache):
    def __init__(self, context: Any, window: int, is_recurrent: bool) -> None:
        self.is_flash = True
        self.can_switch = False  # to the other attention
        self._llama = library()
        self._context, self._memory = context, self._llama.llama_get_memory(context)
        self._window, self._is_recurrent = window, is_recurrent
        self._spare_ids = list(range(self._llama.llama_n_seq_max(context)))
        self._resident: dict[Slot, int] = {}  # the least recently used first
        self._swapped: dict[Slot, _Swapped] = {}
        self._shared: dict[Slot, int] = {}  # how many of a resident fork's cells came from its source
        self._unreviewed = 0  # tokens
        self._wasted = 0  # on the cells of idle slots
        self._regret = 0.0  # what the other attention would have saved of late
        self._extent = 0  # no cell in use lies much beyond this

    def ids_for_step(self, slots: list[Slot]) -> list[int]:
        return [self._load(slot, slots) for slot in slots]

    def review(self, active: Collection[Slot], tokens: int) -> bool:
        """Before a step of `tokens`. True once the other attention would have saved what a switch costs."""
        self._unreviewed += tokens
        if self._unreviewed < _REVIEW_TOKENS:
            return False
        tokens, self._unreviewed = self._unreviewed, 0
        lengths = [len(slot.tokens) for slot in active]
        if self.is_flash:  # forks share no cells after a switch
            saving = -flash_saving(lengths, sum(lengths))
        else:
            saving = flash_saving(lengths, self._cells(active))
            self._swap_idle(active, tokens)
        self._regret = max(0, self._regret + tokens * saving)
        moved = sum(len(slot.tokens) for slot in self._resident)
        return self.can_switch and self._regret > COPY_COST * (self._llama.llama_n_ctx(self._context) + moved)

    def switch(self, context: Any) -> None:
        """Moves to a new `context` with the other attention. Each slot follows when it is next used."""
        for slot in list(self._resident):
            self._swap_out(slot)
        self._context, self._memory = context, self._llama.llama_get_memory(context)
        self.is_flash, self._regret = not self.is_flash, 0

    def make_room(self, keep: Collection[Slot]) -> None:
        """Swaps out the least recently used of the other slots."""
        oldest = next((slot for slot in self._resident if slot not in keep), None)
        if oldest is None:
            raise CacheFull
        self._swap_out(oldest)

    def shortest(self, slot: Slot) -> int:
        if self._is_recurrent:
            return len(slot.tokens)
        first = self._first(slot) if self._window else 0
        return min(len(slot.tokens), first + self._window - 1) if first > 0 else 0

    def copy(self, source: Slot, target: Slot) -> None:
        if source in self._swapped:
            self._swapped[target] = self._swapped[source]
        elif not self._spare_ids and next(iter(self._resident)) is source:  # it would be the next to go
            self._swapped[source] = self.whole(source)
            self._resident[target] = self._resident.pop(source)
            self._shared[target] = self._shared.pop(source, 0)
        else:
            target_id = self._load(target, [source])
            self._llama.llama_memory_seq_cp(self._memory, self._resident[source], target_id, -1, -1)
            self._shared[target] = len(source.tokens)

    def unshare_window(self, slot: Slot) -> bool:
        """llama.cpp never reuses a shared cell that has left the window, so a fork needs cells of its own."""
        if not self._window or slot not in self._resident:
            return True
        return self._write(self._resident[slot], self.save(slot)[0], _PARTIAL)

    def cut(self, slot: Slot, length: int, state: State | None) -> bool:
        sequence_id = self._load(slot, [])
        self._note_extent()
        self._shared[slot] = min(self._shared.get(slot, 0), length)
        if state is not None and not self._write(sequence_id, state, _PARTIAL):
            return False
        position = length - slot.lag + lag(slot.tokens[length:])
        return bool(self._llama.llama_memory_seq_rm(self._memory, sequence_id, position, -1))

    def save(self, slot: Slot) -> tuple[State, int]:
        state = self._read(self._load(slot, []), _PARTIAL)
        return state, state.nbytes

    def drop(self, slot: Slot) -> None:
        self._swapped.pop(slot, None)
        if slot in self._resident:
            self._note_extent()
            self._shared.pop(slot, None)
            self._llama.llama_memory_seq_rm(self._memory, self._resident[slot], -1, -1)
            self._spare_ids.append(self._resident.pop(slot))
        if not self._resident:
            self._llama.llama_memory_clear(self._memory, False)
            self._extent = self._wasted = 0

    def is_swapped(self, slot: Slot) -> bool:
        return slot in self._swapped

    def _load(self, slot: Slot, keep: Collection[Slot]) -> int:
        """Makes it resident and the most recently used, at the cost of any slot but those to `keep`."""
        if slot in self._resident:
            self._resident[slot] = self._resident.pop(slot)
            return self._resident[slot]
        if not self._spare_ids:
            self.make_room(keep)
        sequence_id = self._spare_ids[0]
        if swapped := self._swapped.get(slot):
            state = swapped.state if swapped.is_flash == self.is_flash else transposed(swapped.state)
            while not self._write(sequence_id, state, _WHOLE):
                self.make_room(keep)
            del self._swapped[slot]
        self._resident[slot] = self._spare_ids.pop(0)
        return sequence_id

    def _swap_idle(self, active: Collection[Slot], tokens: int) -> None:
        self._note_extent()
        self._wasted += tokens * max(0, self._extent - max(PADDING, self._cells(active)))
        # Swap a lone sequence out and in again, to compact the KV cache. Several would stop sharing cells.
        leaving = [slot for slot in self._resident if slot not in active or len(active) == 1]
        if self._wasted > COPY_COST * sum(len(slot.tokens) for slot in leaving):
            for slot in leaving:
                self._swap_out(slot)
            self._wasted = 0

    def _note_extent(self) -> None:
        self._extent = max(self._extent, self._cells(self._resident))

    def _cells(self, slots: Collection[Slot]) -> int:
        """How many they use, which llama.cpp does not tell. It is exact for the forks of one prompt."""
        shared = [self._shared.get(slot, 0) for slot in slots]
        return sum(len(slot.tokens) for slot in slots) - sum(shared) + min(shared, default=0)

    def _swap_out(self, slot: Slot) -> None:
        whole = self.whole(slot) if slot.tokens else None
        self.drop(slot)
        if whole:
            self._swapped[slot] = whole

    def whole(self, slot: Slot) -> _Swapped:
        first = max(self._first(slot), len(slot.tokens) - self._window + 1) if self._window else 0
        return _Swapped(self._read(self._resident[slot], _WHOLE), first, self.is_flash)

    def _first(self, slot: Slot) -> int:
        if slot in self._swapped:
            return self._swapped[slot].first
        return int(self._llama.llama_memory_seq_pos_min(self._memory, self._resident[slot]))

    def _read(self, sequence_id: int, part: int) -> State:
        state = np.empty(self._llama.llama_state_seq_get_size_ext(self._context, sequence_id, part), np.uint8)
        self._llama.llama_state_seq_get_data_ext(
            self._context, _pointer(state), state.size, sequence_id, part
        )
        return state

    def _write(self, sequence_id: int, state: State, part: int) -> bool:
        write = self._llama.llama_state_seq_set_data_ext
        if write(self._context, _pointer(state), state.size, sequence_id, part):
            return True
        self._llama.llama_memory_seq_rm(self._memory, sequence_id, -1, -1)
        errors.clear()  # that it found no room must not be taken for the cause of a later failure
        return False


def _pointer(state: State) -> Any:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
