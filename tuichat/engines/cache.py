"""One sequence's share of a KV cache, and what an engine's cache must do with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any


class CacheFull(Exception):
    """These sequences do not fit in the KV cache together. None of them has changed."""


@dataclass(eq=False)
class Snapshot:
    """The state that truncating cannot bring back: a recurrent layer's, or a sliding window's."""

    length: int  # tokens
    state: Any
    size: int  # bytes


@dataclass(eq=False)
class Slot:
    """One sequence in an engine. Only the engine changes it, but for dropping snapshots."""

    tokens: list[int] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)  # shortest first; forks share them
    lag: int = 0  # how many fewer positions than tokens its pictures take


class KVCache(ABC):
    """The state behind the slots. When a method is called, `slot.tokens` is still as it was before."""

    @abstractmethod
    def shortest(self, slot: Slot) -> int:
        """The fewest tokens that it can be cut to without a snapshot."""

    @abstractmethod
    def copy(self, source: Slot, target: Slot) -> None: ...

    @abstractmethod
    def cut(self, slot: Slot, length: int, state: Any) -> bool:
        """Keeps the first tokens. `state` is None, or what `save` gave at that length. False if it failed."""

    @abstractmethod
    def save(self, slot: Slot) -> tuple[Any, int]:
        """A snapshot's state, and its size in bytes."""

    @abstractmethod
    def drop(self, slot: Slot) -> None: ...

    def is_swapped(self, slot: Slot) -> bool:
        """Must it be copied in whole before any part of it can be used?"""
        return False
