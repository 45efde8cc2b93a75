"""The probability of each of several whole options."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tuichat.decoding.sampler import log_total
from tuichat.decoding.sequence import Read, Reads, Sequence
from tuichat.engines.base import Engine
from tuichat.masks.vocabulary import Vocabulary

TokenPath = tuple[int, ...]

_ROWS = 32  # of logits in one read


def score(
    sequence: Sequence, engine: Engine, prompt: list[int], paths: Mapping[str, TokenPath]
) -> Reads[dict[str, float]]:
    """Each option's share, given the tokens that spell it after `prompt`. Shared starts are read once.

    An option that begins another is scored as ending there: "1" gets none of the probability of "10".
    """
    logprobs: dict[str, list[float]] = {option: [] for option in paths}
    continuations = _continuations(paths, engine.vocabulary)
    # The options that need the logits after each run of tokens.
    needs: dict[TokenPath, list[str]] = {}
    for option, path in paths.items():
        for length in range(len(path) + (option in continuations)):
            needs.setdefault(path[:length], []).append(option)

    def read(descents: list[list[TokenPath]], sequence: Sequence) -> Reads[None]:
        for nodes in descents:
            rows = yield Read([*prompt, *nodes[-1]], len(nodes), back_to=len(prompt))
            for node, logits in zip(nodes, rows, strict=True):
                total = log_total(logits)
                for option in needs[node]:
                    if len(node) < len(paths[option]):
                        kept = float(logits[paths[option][len(node)]])
                    else:
                        kept = log_total(np.delete(logits, continuations[option]))
                    logprobs[option].append(kept - total)

    # The first descent reads the prompt too. The rest go side by side, with neighbours in one sequence.
    descents = _descents(sorted(needs))
    yield from read(descents[:1], sequence)
    size = math.ceil(len(descents[1:]) / engine.sequences) or 1
    starts = range(1, len(descents), size)
    yield from sequence.fork([partial(read, descents[start : start + size]) for start in starts])
    totals = {option: math.fsum(values) for option, values in logprobs.items()}
    best = max(totals.values())
    weights = {option: math.exp(total - best) for option, total in totals.items()}
    whole = sum(weights.values())
    return {option: weight / whole for option, weight in weights.items()}


def _descents(nodes: list[TokenPath]) -> list[list[TokenPath]]:
    """Runs in which each node is a child of the one before, so that one read gives the logits of all."""
    descents: list[list[TokenPath]] = []
    for node in nodes:
        if not descents or node[:-1] != descents[-1][-1] or len(descents[-1]) == _ROWS:
            descents.append([])
        descents[-1].append(node)
    return descents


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


def _starting_with(start: bytes, ordered: list[bytes]) -> range:
    first = bisect_left(ordered, start)
    return range(first, bisect_right(ordered, start, first, key=lambda text: text[: len(start)]))


@lru_cache(maxsize=2)
def _sorted_tokens(vocabulary: Vocabulary) -> tuple[list[bytes], NDArray[np.intp]]:
    plain = (token for token in range(vocabulary.size) if token not in vocabulary.special)
    tokens = sorted(plain, key=vocabulary.tokens.__getitem__)
    return [vocabulary.tokens[token] for token in tokens], np.array(tokens)
