"""Packs a batch as a prefix tree, so that tokens which its samples share are read once, with no padding.

The holes of a dialogue then make one path, and a fixed preamble is the trunk of all. A token attends to its
ancestors alone, at its place in its own sample, so it gets the logits that it would get there.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from tuichat.text import common_prefix

BATCH = 4  # samples in a step, at least
SIDE_TOKENS = 512
_STEPS, _EPOCHS = 200, (2, 8)


class Sample(NamedTuple):
    """One hole of one case, as the model reads it."""

    tokens: list[int]  # the prompt, the value and its end
    start: int  # of the value


@dataclass
class Pack:
    """The tree's nodes in depth-first order, so that a node's descendants follow it in one run."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)  # where each node's descendants end
    labelled: list[int] = field(default_factory=list)  # the nodes whose next token is learnt
    labels: list[int] = field(default_factory=list)

    @property
    def is_path(self) -> bool:
        return self.positions[-1] == len(self.positions) - 1


def pack(samples: Iterable[Sample], side_tokens: int) -> list[Pack]:
    """Attention costs the square of a pack's size, so at most `side_tokens` lie off its longest path."""
    packs: list[Pack] = []
    before: list[int] = []
    path: list[int] = []  # the nodes of `before`
    for sample in sorted(samples, key=lambda sample: sample.tokens[:-1]):
        read = sample.tokens[:-1]  # the last token is only predicted
        shared = common_prefix(before, read)
        if not packs or _side_tokens(packs[-1], read, shared) > side_tokens:
            packs.append(Pack())
            shared = 0
        tree, added = packs[-1], len(read) - shared
        before, path = read, [*path[:shared], *range(len(tree.tokens), len(tree.tokens) + added)]
        tree.tokens += read[shared:]
        tree.positions += range(shared, len(read))
        tree.ends += [0] * added
        for node in path:
            tree.ends[node] = len(tree.tokens)
        tree.labelled += path[sample.start - 1 :]
        tree.labels += sample.tokens[sample.start :]
    return packs


def _side_tokens(tree: Pack, read: list[int], shared: int) -> int:
    """How many nodes would lie off the longest path, with `read` added."""
    return len(tree.tokens) + len(read) - shared - max(max(tree.positions) + 1, len(read))


def batches(cases: Sequence[list[Sample]], epochs: int, random: Random) -> Iterator[list[Sample]]:
    """The samples of each step. A case stays whole, so that its holes share their prompt."""
    for _ in range(epochs):
        batch: list[Sample] = []
        for case in random.sample(cases, len(cases)):
            if len(batch) >= BATCH:
                yield batch
                batch = []
            batch += case
        yield batch


def usual_epochs(cases: Sequence[list[Sample]]) -> int:
    """Few cases need more, for the optimiser to take enough steps."""
    steps = len(list(batches(cases, 1, Random(0))))
    return min(max(_EPOCHS[0], round(_STEPS / steps)), _EPOCHS[1])


def largest_pass(cases: Sequence[list[Sample]]) -> tuple[int, int]:
    """The most tokens that a pack can hold, and about the most labels."""
    tokens = max(len(sample.tokens) for case in cases for sample in case) + SIDE_TOKENS
    labels = max(sum(len(sample.tokens) - sample.start for sample in case) for case in cases)
    return tokens, min(tokens, BATCH * labels)
