"""The probability of each of several whole options."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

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


def _continuations(options: Collection[str], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """For each option that begins a longer one, the tokens that lead on towards that."""
    leading: defaultdict[str, set[int]] = defaultdict(set)
    begun: list[str] = []  # the options that begin the latest one, and that one
    for option in sorted(options):
        while begun and not option.startswith(begun[-1]):
            begun.pop()
        if begun:  # the way to this one from a shorter option leads through the last
            rest = option.removeprefix(begun[-1]).encode()
            leading[begun[-1]].update(vocabulary.starts_of(rest), vocabulary.starting_with(rest).tolist())
        begun.append(option)
    return {option: list(tokens) for option, tokens in leading.items()}
