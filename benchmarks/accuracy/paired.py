"""Tests whether two contenders differ, from their scores on the same rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.scoring import Score, f1
from tuichat.evaluation.statistics import mcnemar

_SHUFFLES = 20_000


class Comparison(NamedTuple):
    won: int
    lost: int
    p: float  # two-sided


def compare(ours: Sequence[Score], theirs: Sequence[Score]) -> Comparison:
    margins = [f1([one]) - f1([other]) for one, other in zip(ours, theirs, strict=True)]
    won, lost = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    right_or_wrong = all(score.given == score.wanted == 1 for score in (*ours, *theirs))
    return Comparison(won, lost, mcnemar(won, lost) if right_or_wrong else permutation(ours, theirs))


def permutation(ours: Sequence[Score], theirs: Sequence[Score]) -> float:
    """The chance of so large a gap in F1, if a fair coin swapped the two replies of each row."""
    first, second = np.array(ours), np.array(theirs)
    swapped = np.random.default_rng(0).integers(2, size=(_SHUFFLES, len(first)))
    moved = swapped @ (second - first)
    gaps = [
        abs(f1([one]) - f1([other]))
        for one, other in zip(first.sum(0) + moved, second.sum(0) - moved, strict=True)
    ]
    seen = abs(f1(ours) - f1(theirs))
    return (1 + sum(gap >= seen - 1e-12 for gap in gaps)) / (1 + _SHUFFLES)
