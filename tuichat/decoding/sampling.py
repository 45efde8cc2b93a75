"""Samplers, as plain functions. They apply in this order: temperature, min_p, top_k, top_p."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tuichat.engines.base import Logits
from tuichat.language.errors import ModelError
from tuichat.language.generation import Sampling

Tokens = NDArray[np.intp]

_NEGLIGIBLE = 1e-12  # of the best token's probability
_BLOCK = 512


def penalize(logits: Logits, recent: Sequence[int], penalty: float) -> Logits:
    """A copy in which each of the `recent` tokens is less likely."""
    logits = logits.copy()
    seen = logits[list(recent)]
    logits[list(recent)] = np.where(seen > 0, seen / penalty, seen * penalty)
    return logits


def shortlist(logits: Logits, sampling: Sampling) -> Tokens:
    """The tokens that pass min_p and top_k, likeliest first."""
    first = best(logits)
    if sampling.temperature == 0:
        return np.array([first])
    floor = float(logits[first]) + sampling.temperature * math.log(max(sampling.min_p, _NEGLIGIBLE))
    return likeliest(logits, np.flatnonzero(logits >= floor), sampling.top_k)


def likeliest(logits: Logits, tokens: Tokens, count: int) -> Tokens:
    """The `count` likeliest of `tokens`, or all if it is 0, best first; of equals, the earlier first."""
    if 0 < count < len(tokens):
        values = logits[tokens]
        tokens = tokens[values >= np.partition(values, -count)[-count]]
    return tokens[np.argsort(-logits[tokens], kind="stable")[: count or None]]


def top(logits: Logits, count: int) -> Tokens:
    """The `count` likeliest possible tokens. The best of each block gives a floor, to spare a full sort."""
    blocks = np.sort(np.maximum.reduceat(logits, np.arange(0, len(logits), _BLOCK)))
    floor = blocks[-count] if count <= len(blocks) else -np.inf
    return likeliest(logits, np.flatnonzero(logits >= floor if floor > -np.inf else logits > floor), count)


def draw(logits: Logits, candidates: Tokens, sampling: Sampling, chance: float) -> int:
    """One of a shortlist, after top_p. `chance` is uniform in [0, 1)."""
    if len(candidates) == 1:
        return int(candidates[0])
    values = logits[candidates].astype(np.float64)
    totals = np.exp((values - values[0]) / sampling.temperature).cumsum()
    last = totals.searchsorted(sampling.top_p * totals[-1])
    return int(candidates[totals.searchsorted(chance * totals[last], side="right")])


def log_total(logits: Logits) -> float:
    """What to take from a logit to get a log-probability."""
    highest = logits[best(logits)]
    weights = logits - highest
    return float(highest) + math.log(np.exp(weights, out=weights).sum())


def best(logits: Logits) -> int:
    token = int(logits.argmax())
    if not math.isfinite(logits[token]):
        raise ModelError("The model's output is not a number: its file may be damaged. Try another copy.")
    return token
