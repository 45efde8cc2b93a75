"""Chooses the next token, with or without the mask: by temperature, min_p, top_k and then top_p.

Invariant: `choose` gives the token that masking first and sampling second would give, for the same
random number. The whole mask is computed only where asking about a few tokens cannot show that.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from itertools import islice
from random import Random

import numpy as np
from numpy.typing import NDArray

from tuichat.engines.base import Logits
from tuichat.language.errors import ModelError
from tuichat.language.generation import Sampling
from tuichat.masks.matcher import Matcher

Tokens = NDArray[np.intp]

_NEGLIGIBLE = 1e-12  # of the best token's probability
_BLOCK = 2048  # logits
_LOWEST = float(np.finfo(np.float32).min)
_SAFE_EXPONENT = 60  # the weights of such logits, and their sum, are well within float32's range
_FEW = 64  # asking about more tokens than this, one by one, costs more than a mask


class Sampler:
    def __init__(self, matcher: Matcher, ends: frozenset[int], sampling: Sampling, random: Random) -> None:
        self._matcher = matcher
        self.ends = ends
        self.end = min(ends)
        self._sampling = sampling
        self._random = random
        self._ranking: Ranking | None = None

    def ranking(self, logits: Logits) -> "Ranking":
        """The latest is kept, for the inspector to use too."""
        if self._ranking is None or self._ranking.logits is not logits:
            self._ranking = Ranking(logits)
        return self._ranking

    def frozen(self) -> "Sampler":
        """A copy whose mask stays where this one's is now."""
        twin = copy(self)
        twin._matcher = self._matcher.copy()
        return twin

    def allows(self, token: int) -> bool:
        return self._matcher.can_end if token in self.ends else self._matcher.allows(token)

    def masked(self, logits: Logits) -> Logits:
        ends = list(self.ends)
        masked = np.where(self._matcher.allowed(), logits, np.float32(-np.inf))
        masked[ends] = logits[ends] if self._matcher.can_end else -np.inf
        return masked

    def choose(self, logits: Logits) -> int:
        if self._sampling.temperature == 0:
            token = best(logits)
            return token if self.allows(token) else best(self.masked(logits))
        candidates = self._allowed_shortlist(logits)
        if candidates is None:
            candidates = shortlist(self.masked(logits), self._sampling)
        return draw(logits, candidates, self._sampling, self._random.random())

    def choose_unmasked(self, logits: Logits) -> int:
        return sample(logits, self._sampling, self._random)

    def choose_other(self, logits: Logits, unwanted: Callable[[int], bool]) -> int | None:
        """A choice among the allowed tokens that are not `unwanted`, if there are any."""
        ranked = map(int, top(self.masked(logits), len(logits)))
        wanted = list(islice((token for token in ranked if not unwanted(token)), _FEW))
        return wanted[self.choose_unmasked(logits[wanted])] if wanted else None

    def _allowed_shortlist(self, logits: Logits) -> Tokens | None:
        """The shortlist of the masked logits, if that of the unmasked ones settles it."""
        candidates = self.ranking(logits).shortlist(self._sampling)
        if len(candidates) > _FEW or not self.allows(int(candidates[0])):
            return None
        allowed = [True, *map(self.allows, candidates[1:].tolist())]
        if len(candidates) == self._sampling.top_k and not all(allowed):
            return None  # tokens from further down would move up
        return candidates[allowed]


def sample(logits: Logits, sampling: Sampling, random: Random) -> int:
    """With no mask."""
    return draw(logits, shortlist(logits, sampling), sampling, random.random())


def penalize(logits: Logits, recent: Sequence[int], penalty: float) -> Logits:
    """A copy in which each of the `recent` tokens is less likely."""
    logits = logits.copy()
    seen = logits[list(recent)]
    logits[list(recent)] = np.where(seen > 0, seen / penalty, seen * penalty)
    return logits


class Ranking:
    """Finds a row's likeliest tokens. It scans once for the peak of each block, and then looks into few."""

    def __init__(self, logits: Logits) -> None:
        self.logits = logits
        self._peaks = np.maximum.reduceat(logits, np.arange(0, len(logits), _BLOCK))
        self.highest = self._peaks.item(best(self._peaks))

    def shortlist(self, sampling: Sampling) -> Tokens:
        """The tokens that pass min_p and top_k, at a temperature above 0."""
        floor = self.highest + sampling.temperature * math.log(max(sampling.min_p, _NEGLIGIBLE))
        return self.top(sampling.top_k, floor)

    def top(self, count: int, floor: float = _LOWEST) -> Tokens:
        """The `count` likeliest from `floor` up, or all if it is 0, best first; of equals, the earlier."""
        logits, peaks = self.logits, self._peaks
        if 0 < count <= len(peaks):
            floor = max(floor, np.sort(peaks).item(-count))
        starts = [block * _BLOCK for block in (peaks >= floor).nonzero()[0].tolist()]
        found = [(logits[at : at + _BLOCK] >= floor).nonzero()[0] + at for at in starts]
        tokens: Tokens = np.concatenate(found)
        if 0 < count < len(tokens) // 8:  # spares a long sort
            values = logits[tokens]
            tokens = tokens[values >= np.partition(values, -count)[-count]]
        return tokens[np.argsort(-logits[tokens], kind="stable")[: count or None]]


def shortlist(logits: Logits, sampling: Sampling) -> Tokens:
    return Ranking(logits).shortlist(sampling) if sampling.temperature else np.array([best(logits)])


def top(logits: Logits, count: int) -> Tokens:
    return Ranking(logits).top(count)


def draw(logits: Logits, candidates: Tokens, sampling: Sampling, chance: float) -> int:
    """One of a shortlist, after top_p. `chance` is uniform in [0, 1)."""
    if len(candidates) == 1:
        return int(candidates[0])
    values = logits[candidates].astype(np.float64)
    totals = np.exp((values - values[0]) / sampling.temperature).cumsum()
    last = totals.searchsorted(sampling.top_p * totals[-1])
    return int(candidates[totals.searchsorted(chance * totals[last], side="right")])


def log_total(logits: Logits, highest: float | None = None) -> float:
    """What to take from a logit to get a log-probability. `highest` is the highest logit, if it is known."""
    if highest is None:
        highest = logits.item(best(logits))
    if abs(highest) < _SAFE_EXPONENT:
        weights, highest = np.exp(logits), 0
    else:
        weights = np.exp(logits - highest)
    return highest + math.log(np.einsum("i->", weights))  # three times as fast as `sum`


def best(logits: Logits) -> int:
    token = int(logits.argmax())
    if not math.isfinite(logits.item(token)):
        raise ModelError("The model's output is not a number: its file may be damaged. Try another copy.")
    return token
