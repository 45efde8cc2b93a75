"""Slots as rows of transformers' batched caches.

Invariants:
- A cache is never changed once a pass has made it. So a fork is a second reference, and a cut is a slice.
- A batch is padded on the left, so that each row's tokens stay side by side, as a sliding window needs.
"""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from transformers import cache_utils

from tuichat.engines.cache import KVCache, Slot

# "attention": keys and values alone. "recurrent": recurrent states too. "opaque": a model's own design,
# which can only be copied whole.
CacheKind = Literal["attention", "recurrent", "opaque"]

_ATTENTION = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer, cache_utils.DummyLayer)
_RECURRENT = (
    cache_utils.DynamicLayer,
    cache_utils.DummyLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
)


def cache_kind(cache: Any) -> CacheKind:
    if type(cache) is not cache_utils.DynamicCache:
        return "opaque"
    if all(type(layer) in _ATTENTION for layer in cache.layers):
        return "attention"
    return "recurrent" if all(type(layer) in _RECURRENT for layer in cache.layers) else "opaque"


@dataclass(frozen=True)
class _CacheRow:
    cache: Any
    height: int  # of the cache's batch
    index: int
    start: int
    end: int
    restored: Any = None  # a cache of one row, whose recurrent states count instead


class TransformersCache(KVCache):
    def __init__(self, kind: CacheKind) -> None:
        self.kind = kind
        self._rows: dict[Slot, _CacheRow] = {}

    def take(self, slots: Sequence[Slot]) -> Any:
        """A cache for one pass. It is taken from the slots, so that its old tensors are freed as it grows."""
        rows = [self._rows.pop(slot, None) for slot in slots]
        if any(rows):
            return self._joined(rows)
        # Made without the config, it keeps what a sliding window has passed, which a rewind needs.
        return cache_utils.DynamicCache() if self.kind == "attention" else None

    def put(self, slots: Sequence[Slot], cache: Any, added: Sequence[int]) -> None:
        width = max(len(slot.tokens) for slot in slots)
        for index, (slot, count) in enumerate(zip(slots, added, strict=True)):
            self._rows[slot] = _CacheRow(cache, len(slots), index, width - len(slot.tokens), width + count)

    def separate(self, staying: Collection[Slot]) -> None:
        """Copies each other slot out of its batch, all of which it would else keep in memory."""
        for slot, row in self._rows.items():
            if row.height > 1 and slot not in staying:
                self._rows[slot] = _CacheRow(self._joined([row], is_copy=True), 1, 0, 0, row.end - row.start)

    def shortest(self, slot: Slot) -> int:
        return 0 if self.kind == "attention" else len(slot.tokens)

    def copy(self, source: Slot, target: Slot) -> None:
        self._rows[target] = self._rows[source]

    def cut(self, slot: Slot, length: int, state: Any) -> bool:
        row = self._rows[slot]
        if self.kind == "opaque":
            self._rows[slot] = replace(row, cache=state, end=length)
        else:
            self._rows[slot] = replace(row, end=row.start + length, restored=state)
        return True

    def save(self, slot: Slot) -> tuple[Any, int]:
        row = self._rows[slot]
        state = row.cache if self.kind == "opaque" else self._joined([replace(row, end=row.start)], True)
        return state, _size(state)

    def drop(self, slot: Slot) -> None:
        self._rows.pop(slot, None)

    def clear(self) -> None:
        self._rows.clear()

    @torch.inference_mode()
    def _joined(self, rows: Sequence[_CacheRow | None], is_copy: bool = False) -> Any:
        """A new cache with these rows. An empty slot has None."""
        first = next(filter(None, rows))
        if self.kind == "opaque":
            return copy.deepcopy(first.cache)
        width = max(row.end - row.start for row in rows if row)
        is_slice = not is_copy and all(
            row and row.cache is first.cache and (row.index, row.end) == (first.index + place, first.end)
            for place, row in enumerate(rows)
        )
        block = slice(first.index, first.index + len(rows)), slice(None), slice(first.end - width, first.end)
        cache = copy.copy(first.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        for depth, layer in enumerate(cache.layers):
            for name in ("keys", "values") if getattr(layer, "keys", None) is not None else ():
                joined = getattr(layer, name)[block] if is_slice else _padded(rows, depth, name, width)
                setattr(layer, name, joined)
            if isinstance(layer, cache_utils.LinearAttentionLayer):
                for name in ("conv_states", "recurrent_states"):
                    setattr(layer, name, _stacked(rows, depth, name))
                layer.cumulative_length_linear = torch.full_like(layer.cumulative_length_linear, width)
        return cache


def _padded(rows: Sequence[_CacheRow | None], depth: int, name: str, width: int) -> torch.Tensor:
    like = getattr(next(filter(None, rows)).cache.layers[depth], name)
    joined: torch.Tensor = like.new_zeros((len(rows), like.shape[1], width, like.shape[3]))
    for place, row in enumerate(rows):
        if row:
            own = getattr(row.cache.layers[depth], name)[row.index, :, row.start : row.end]
            joined[place, :, width - own.shape[1] :] = own
    return joined


def _stacked(rows: Sequence[_CacheRow | None], depth: int, name: str) -> dict[int, torch.Tensor | None]:
    """Always copies, since a pass updates these states in place. They start as zeros."""

    def state(row: _CacheRow | None, key: int, like: torch.Tensor) -> torch.Tensor:
        if row is None:
            return torch.zeros_like(like[0])
        cache, index = (row.cache, row.index) if row.restored is None else (row.restored, 0)
        own: torch.Tensor = getattr(cache.layers[depth], name)[key][index]
        return own

    return {
        key: None if like is None else torch.stack([state(row, key, like) for row in rows])
        for key, like in getattr(next(filter(None, rows)).cache.layers[depth], name).items()
    }


def _size(value: Any) -> int:
    """The bytes of the tensors in a cache."""
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    if isinstance(value, dict):
        return sum(map(_size, value.values()))
    holders = (cache_utils.Cache, cache_utils.CacheLayerMixin, cache_utils.LinearAttentionCacheLayerMixin)
    return _size(vars(value)) if isinstance(value, holders) else 0
