"""How samples are ranked: by votes, by likelihood, or by how much they agree. Ties go to the earliest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel

from tuichat.journal.records import HoleRecord
from tuichat.language.fingerprints import compared_fields


class Tally:
    """Samples' indexes, grouped by equal value. Values need not be hashable."""

    def __init__(self, values: Mapping[int, Any] | None = None) -> None:
        self._groups: list[tuple[Any, list[int]]] = []
        for index, value in (values or {}).items():
            self.add(index, value)

    def add(self, index: int, value: Any) -> None:
        value = _comparable(value)
        for other, indexes in self._groups:
            if other is value or other == value:
                indexes.append(index)
                return
        self._groups.append((value, [index]))

    @property
    def winner(self) -> int:
        """The first sample with the commonest value."""
        return min((-len(indexes), min(indexes)) for _, indexes in self._groups)[1]

    def groups(self) -> dict[int, list[int]]:
        """For each sample, all that have its value."""
        return {index: indexes for _, indexes in self._groups for index in indexes}

    def is_safe(self, uncast: int) -> bool:
        """Would the leader stay ahead, whatever so many more samples gave?"""
        *_, second, first = sorted([0, 0, *(len(indexes) for _, indexes in self._groups)])
        return first > second + uncast


def _comparable(value: Any) -> Any:
    """A class that a branch defines is a new one in each sample, so its instances go by its name."""
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(_comparable, value))
    if kind is dict:
        return {key: _comparable(one) for key, one in value.items()}
    if "<locals>" not in kind.__qualname__:
        return value
    if isinstance(value, Enum):
        return kind.__qualname__, value.name
    if isinstance(value, BaseModel):
        return kind.__qualname__, _comparable(dict(value))
    if is_dataclass(kind):
        return kind.__qualname__, _comparable(compared_fields(value))
    return value


def mean_logprob(holes: Sequence[HoleRecord]) -> float | None:
    """For each sampled token, since a sum would favour the shortest. None if a model did not tell."""
    written = [hole for hole in holes if hole.ending != "set"]
    logprobs = [hole.logprob for hole in written if hole.logprob is not None]
    if len(logprobs) < len(written):
        return None
    return sum(logprobs) / max(1, sum(hole.sampled for hole in written))


def agreement(values: Mapping[int, Any], texts: Mapping[int, str]) -> dict[int, float]:
    """For each sample, how many have its value, plus the mean overlap of its words with the others'."""
    words = {index: set(re.findall(r"\w+", text.casefold())) for index, text in texts.items()}
    groups = Tally(values).groups()
    return {
        index: len(groups[index])
        + sum(len(own & other) / max(1, len(own | other)) for other in words.values() if other is not own)
        / len(words)
        for index, own in words.items()
    }
