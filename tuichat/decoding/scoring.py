"""The probability of each of several whole options."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tuichat.decoding.reader import Reader
from tuichat.decoding.sampling import log_total
from tuichat.masks.vocabulary import Vocabulary

Path = tuple[int, ...]

_ROWS = 32  # of logits in memory at once


def score(reader: Reader, prompt: list[int], paths: Mapping[str, Path]) -> dict[str, float]:
    """Each option's share, given the tokens that spell it after `prompt`. Shared starts are read once.

    An option that begins another is scored as ending there: "1" gets none of the probability of "10".
    """
    totals = dict.fromkeys(paths, 0.0)
    continuations = _continuations(paths, reader.engine.vocabulary)
    # The options that need the logits after each run of tokens.
    needs: dict[Path, list[str]] = {}
    for option, path in paths.items():
        for length in range(len(path) + (option in continuations)):
            needs.setdefault(path[:length], []).append(option)
    nodes = sorted(needs)
    for index, node in enumerate(nodes):
        logits = reader.known([*prompt, *node])
        if logits is None:
            logits = reader.read([*prompt, *node], _descent(nodes[index : index + _ROWS]))
        total = log_total(logits)
        for option in needs[node]:
            path = paths[option]
            goes_on = len(node) < len(path)
            kept = (
                float(logits[path[len(node)]])
                if goes_on
                else log_total(np.delete(logits, continuations[option]))
            )
            totals[option] += kept - total
    best = max(totals.values())
    weights = {option: math.exp(total - best) for option, total in totals.items()}
    whole = sum(weights.values())
    return {option: weight / whole for option, weight in weights.items()}


def _descent(nodes: list[Path]) -> Path:
    """The tokens from the first node down, for as long as each next node is a child of the one before."""
    deepest = nodes[0]
    for node in nodes[1:]:
        if node[:-1] != deepest:
            break
        deepest = node
    return deepest[len(nodes[0]) :]


def _continuations(options: Collection[str], vocabulary: Vocabulary) -> dict[str, NDArray[np.intp]]:
    """For each option that begins a longer one, the tokens that lead on towards that."""
    ordered, found = sorted(option.encode() for option in options), {}
    for option in ordered:
        if len(longer := _starting_with(option, ordered)) == 1:
            continue
        texts, tokens = _sorted_tokens(vocabulary)
        leading: set[int] = set()
        index = longer.start + 1
        while index < longer.stop:
            rest = ordered[index][len(option) :]
            for length in range(1, len(rest)):
                if not (alike := _starting_with(rest[:length], texts)):
                    break
                leading.update(range(alike.start, bisect_right(texts, rest[:length], alike.start)))
            leading.update(_starting_with(rest, texts))
            index = _starting_with(ordered[index], ordered).stop  # those that it begins add no token
        found[option.decode()] = tokens[list(leading)]
    return found


def _starting_with(start: bytes, ordered: Sequence[bytes]) -> range:
    first = bisect_left(ordered, start)
    return range(first, bisect_right(ordered, start, first, key=lambda text: text[: len(start)]))


@lru_cache(maxsize=2)
def _sorted_tokens(vocabulary: Vocabulary) -> tuple[list[bytes], NDArray[np.intp]]:
    plain = (token for token in range(vocabulary.size) if token not in vocabulary.special)
    tokens = sorted(plain, key=vocabulary.tokens.__getitem__)
    return [vocabulary.tokens[token] for token in tokens], np.array(tokens)
