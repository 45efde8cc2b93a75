"""An engine holds several sequences, each in a slot: new, fork, truncate, free and step.

Invariants:
- A slot's `tokens` are exactly those whose state the engine holds for it, even after an error.
- Nothing done to one slot changes the tokens or the logits of another, floating-point rounding apart.
- One slot alone can always fill the context.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuichat.engines.cache import CacheFull, KVCache, Slot, Snapshot
from tuichat.engines.pass_cost import PassCost
from tuichat.engines.vision import Vision, feed_size, lag, outside_tile
from tuichat.language.errors import ContextError, ModelError
from tuichat.masks.vocabulary import Vocabulary

Logits = NDArray[np.float32]


class Feed(NamedTuple):
    """What one slot reads in a step."""

    slot: Slot
    tokens: list[int]
    rows: int  # logits are wanted after this many of the last tokens, which may be 0


class Engine(ABC):
    """One model's weights, tokenizer and KV cache. Used from one thread at a time."""

    name: str  # "llama.cpp" or "transformers"
    device: str  # where it really runs, such as "cuda:0,1" or "cuda:0 + 30% cpu"
    context: int
    vocabulary: Vocabulary
    chat_template: str | None  # Jinja source, untrusted
    template_variables: Mapping[str, str]  # bos_token, eos_token and their like
    control_tokens: Mapping[str, int]  # every token that only a template may write, by its text
    bos: int | None  # set if the tokenizer starts each text with it
    cache: KVCache
    vision: Vision | None = None
    sampling: Mapping[str, float] = {}  # what the model's files recommend
    gpu_unused = False  # there is one, and the user did not ask for the CPU
    notes: Sequence[str] = ()  # what the user should know about how it runs
    batch = 32  # tokens a step; small enough for Stop to be prompt
    long_read = 0  # if not 0, a slot with so many tokens to read does that faster in steps of its own
    busy: Sequence[Slot] = ()  # the slots that have more to read, though they may sit out a step
    sequences = 8  # slots a step
    can_truncate = True  # False if it has recurrent layers, which go back only to a snapshot
    window = 0  # if not 0, some layers forget older tokens, so a long rewind needs a snapshot too

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.evaluated_tokens = 0
        self.forward_passes = 0
        self.pass_cost = PassCost()
        self._is_closed = False

    @abstractmethod
    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        """Tokenizes a prompt. Numbers are control tokens and stay; text never becomes one. Adds no BOS."""

    @abstractmethod
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]: ...

    def memory(self) -> tuple[int, int] | None:
        """The used and total bytes of the GPUs that the model is on, if any."""
        return None

    def close(self) -> None:
        self._is_closed = True
        if self.vision:
            self.vision.close()
        for slot in self.slots:
            slot.tokens, slot.snapshots = [], []
        self.slots.clear()

    def new(self) -> Slot:
        self._check_open()
        self.slots.append(slot := Slot())
        return slot

    def fork(self, source: Slot, length: int) -> Slot:
        """A new slot with the first `length` tokens of `source`, or as many as are `reusable`."""
        slot = self.new()
        if length := self.reusable(source, length):
            self.cache.copy(source, slot)
            slot.tokens, slot.snapshots, slot.lag = source.tokens[:], source.snapshots[:], source.lag
            self.truncate(slot, length)
        return slot

    def reusable(self, slot: Slot, length: int) -> int:
        """How many tokens would stay, if the slot were truncated to `length`."""
        if length >= len(slot.tokens):
            return len(slot.tokens)
        if (length := outside_tile(slot.tokens, length)) >= self.cache.shortest(slot):
            return length
        return max((one.length for one in slot.snapshots if one.length <= length), default=0)

    def truncate(self, slot: Slot, length: int) -> None:
        """Keeps the first `length` tokens, or as many as are `reusable`."""
        length = self.reusable(slot, length)
        if length == len(slot.tokens):
            return
        slot.snapshots = [one for one in slot.snapshots if one.length <= length]
        state = slot.snapshots[-1].state if 0 < length < self.cache.shortest(slot) else None
        if length and self.cache.cut(slot, length, state):
            slot.lag -= lag(slot.tokens[length:])
            del slot.tokens[length:]
        else:
            self._empty(slot)

    def free(self, slot: Slot) -> None:
        if slot in self.slots:
            self._empty(slot)
            self.slots.remove(slot)

    def step(self, feeds: Sequence[Feed]) -> list[Logits]:
        """Each slot reads its tokens, at most `batch` in all. Returns the rows of logits that each wants.

        Raises `CacheFull` only for several feeds. If the model fails, their slots are left empty.
        """
        self._check_open()
        if any(len(feed.slot.tokens) + len(feed.tokens) > self.context for feed in feeds):
            raise ContextError(f"The text does not fit in {self.context} tokens. Raise --context.")
        started = time.perf_counter()
        try:
            logits = self._forward(feeds)
        except CacheFull:
            raise
        except BaseException:
            for feed in feeds:
                self._empty(feed.slot)
            raise
        if all(feed.rows == len(feed.tokens) for feed in feeds):  # a prompt's tokens cost less than a draft's
            self.pass_cost.record(sum(feed.rows for feed in feeds), time.perf_counter() - started)
        for feed in feeds:
            feed.slot.tokens += feed.tokens
            feed.slot.lag += lag(feed.tokens[-1:])
            self.evaluated_tokens += len(feed.tokens)
        self.forward_passes += 1
        return logits

    def snapshot(self, slot: Slot) -> None:
        """Lets the slot come back to its present length."""
        slot.snapshots.append(Snapshot(len(slot.tokens), *self.cache.save(slot)))

    def logits(self, tokens: list[int], rows: int = 1) -> Logits:
        """The logits after each of the last `rows` tokens, read afresh in a slot of their own."""
        slot, results = self.new(), []
        try:
            while (start := len(slot.tokens)) < len(tokens):
                chunk = tokens[start : start + feed_size(tokens, start, self.batch)]
                wanted = min(len(chunk), max(0, start + len(chunk) + rows - len(tokens)))
                results += self.step([Feed(slot, chunk, wanted)])
        finally:
            self.free(slot)
        return np.concatenate(results)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ModelError("The model has been closed.")

    def _empty(self, slot: Slot) -> None:
        self.cache.drop(slot)
        slot.tokens, slot.snapshots, slot.lag = [], [], 0
