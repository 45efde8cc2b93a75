"""The probability of each of several whole options."""

import math
from collections.abc import Mapping

import numpy as np

from tuichat.decoding.reader import Reader
from tuichat.decoding.sampling import log_total
from tuichat.engines.base import Logits
from tuichat.masks.vocabulary import Vocabulary

Path = tuple[int, ...]

_ROWS = 32  # of logits in memory at once


def score(reader: Reader, prompt: list[int], paths: Mapping[str, Path]) -> dict[str, float]:
    """Each option's share, given the tokens that spell it after `prompt`. Shared starts are read once.

    An option that begins another is scored as ending there: "1" gets none of the probability of "10".
    """
    vocabulary = reader.engine.vocabulary
    totals = dict.fromkeys(paths, 0.0)
    continuations = {option: _continuations(option, paths, vocabulary) for option in paths}
    # The options that need the logits after each run of tokens.
    needs: dict[Path, list[str]] = {}
    for option, path in paths.items():
        for length in range(len(path) + bool(continuations[option])):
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
                else _log_total_without(logits, continuations[option])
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


def _continuations(option: str, options: Mapping[str, Path], vocabulary: Vocabulary) -> list[int]:
    """The tokens that lead on from `option` to a longer one."""
    rests = tuple(
        other[len(option) :].encode() for other in options if other != option and other.startswith(option)
    )
    if not rests:
        return []
    starts = {rest[:length] for rest in rests for length in range(1, len(rest))}
    return [
        token
        for token, text in enumerate(vocabulary.tokens)
        if (text in starts or text.startswith(rests)) and token not in vocabulary.special
    ]


def _log_total_without(logits: Logits, tokens: list[int]) -> float:
    return log_total(np.delete(logits, tokens))
