"""Joins every running sequence into each forward pass.

Invariants:
- A sequence gets the logits that it would get alone, floating-point rounding apart.
- A long prompt stalls nobody. Each running sequence reads in every pass, except that a picture, and a long
  read where the engine asks for that, takes passes of its own. Those alternate with the others' passes.
- Lack of room fails no sequence. The latest to come waits or is preempted, and the earliest always runs.
- A sequence's error or cancellation ends its own call and no other.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor

from tuichat.decoding.prefix_cache import PrefixCache, distinct_tokens
from tuichat.decoding.sequence import Read, Sequence
from tuichat.engines.base import Engine, Feed, Logits
from tuichat.engines.cache import CacheFull
from tuichat.engines.vision import feed_size
from tuichat.text import common_prefix

_IDLE_BATCH = 8  # a real call waits for at most this many tokens, which it would have had to read anyway
# Chores pay for waking a thread if they scan so many logits, and can hide behind a pass of so many seconds.
_LARGE_VOCABULARY, _SLOW_PASS = 100_000, 0.001


class Scheduler:
    """Used from one thread. `message_ends` are the tokens that close a message."""

    def __init__(self, engine: Engine, message_ends: frozenset[int]) -> None:
        self.cache = PrefixCache(engine, message_ends)
        self.running: list[Sequence] = []  # in the order that they came
        self._waiting: list[Sequence] = []
        self._leaders: dict[Sequence, tuple[Sequence, int]] = {}  # who is reading a waiting one's prefix
        self._engine = engine
        self._limit = engine.sequences  # on those running; lower while the KV cache is short
        self._was_solo = False  # the last pass was one that a sequence needs to itself
        self._helper = ThreadPoolExecutor(1, "tuichat-chores")
        self._overlaps = False  # the sequences' chores wait for the next pass

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self._waiting)

    def add(self, sequence: Sequence) -> None:
        if not self.is_busy:
            self._limit = self._engine.sequences
        if sequence.is_wanted:
            self._resume(sequence)

    def step(self) -> None:
        self._drop_unwanted()
        self._admit()
        if not (batch := self._next_batch()):
            return
        feeds, self._engine.busy = self._share_out(batch), [one.slot for one in self.running]
        try:
            logits = self._run_pass(feeds)
        except Exception as error:
            self._back_off(error)
            return
        for root in {sequence.root for sequence in batch}:
            root.forward_passes += 1
        for sequence, feed, rows in zip(batch, feeds, logits, strict=True):
            sequence.receive(feed, rows[:, : self._engine.vocabulary.size])
            sequence.last_pass = self._engine.forward_passes
            self.cache.snapshots.take_if_due(sequence)
            if not sequence.unread:
                self._resume(sequence)

    def fail_all(self, error: BaseException) -> None:
        for sequence in self.running + self._waiting:
            sequence.job.finish(error)
        self._drop_unwanted()

    def _drop_unwanted(self) -> None:
        everyone = self.running + self._waiting
        for sequence in everyone:
            gives_way = sequence.is_idle and sequence is not everyone[-1]
            if gives_way or not sequence.is_wanted:
                self._leave(sequence)
                sequence.job.finish()

    def _admit(self) -> None:
        for sequence in self._waiting[:]:
            if len(self.running) >= self._limit or (sequence.is_idle and self.running):
                return
            if self._follows(sequence):
                continue
            texts = [one.read.tokens for one in (*self.running, sequence)]
            if self.running and distinct_tokens(texts) > self._engine.context:
                self._limit = len(self.running)
                return
            self.cache.acquire(sequence)
            self._waiting.remove(sequence)
            self.running.append(sequence)
            if not sequence.unread:
                self._resume(sequence)

    def _follows(self, sequence: Sequence) -> bool:
        """Is a running sequence about to read a part of its prompt, which it can then fork?"""
        leader, length = self._leaders.get(sequence, (None, 0))
        if leader in self.running and leader and len(leader.slot.tokens) < length <= len(leader.read.tokens):
            return True
        self._leaders.pop(sequence, None)
        head = sequence.read.tokens[: sequence.read.head]
        shared = {one: common_prefix(one.read.tokens, head) for one in self.running}
        leader = max(shared, key=shared.__getitem__, default=None)
        if leader is None or shared[leader] <= max(len(leader.slot.tokens), self.cache.cached(sequence.read)):
            return False
        self._leaders[sequence] = leader, shared[leader]
        self.cache.snapshots.expect_fork(leader, shared[leader])
        return True

    def _next_batch(self) -> list[Sequence]:
        """Of those that need a pass to themselves, the one that has waited longest; or all the others."""
        long = self._engine.long_read or math.inf
        solo = [
            one for one in self.running if one.unread >= long or one.read.tokens[len(one.slot.tokens)] < 0
        ]
        others = [one for one in self.running if one not in solo]
        self._was_solo = bool(solo) and not (self._was_solo and others)
        return [min(solo, key=lambda one: one.last_pass)] if self._was_solo else others

    def _share_out(self, batch: list[Sequence]) -> list[Feed]:
        """Each gets an equal share of the pass. What one does not need goes to the others."""
        left = min(_IDLE_BATCH, self._engine.batch) if batch[0].is_idle else self._engine.batch
        counts = {sequence: self.cache.snapshots.readable(sequence) for sequence in batch}
        for served, sequence in enumerate(sorted(batch, key=counts.__getitem__)):
            most = min(counts[sequence], left // (len(batch) - served))
            if (tile := self._engine.long_read) and most >= 2 * tile:
                most -= (most - counts[sequence]) % tile  # the odd tokens go first, where they cost least
            counts[sequence] = feed_size(sequence.read.tokens, len(sequence.slot.tokens), most)
            left -= counts[sequence]
        return [sequence.feed(counts[sequence]) for sequence in batch]

    def _run_pass(self, feeds: list[Feed]) -> list[Logits]:
        """Meanwhile a helper does the chores. So they never run beside a routine, whose state they read."""
        due = [one for one in self.running if one.chores]
        helping = self._helper.submit(list, map(Sequence.do_chores, due)) if due else None
        started = time.perf_counter()
        try:
            return self._engine.step(feeds)
        finally:
            is_slow = time.perf_counter() - started > _SLOW_PASS
            self._overlaps = is_slow and self._engine.vocabulary.size > _LARGE_VOCABULARY
            if helping:
                helping.result()

    def _back_off(self, error: Exception) -> None:
        """Tries again with fewer sequences, and then with no prefix cache, before it blames one."""
        if len(self.running) == 1 and not self.cache.clear():
            self._resume(self.running[0], error)
            return
        staying = len(self.running) - 1 if isinstance(error, CacheFull) else 0
        self._limit = max(1, staying)
        while len(self.running) > staying:
            preempted = self.running.pop()
            self.cache.release(preempted)
            self._waiting.insert(0, preempted)

    def _resume(self, sequence: Sequence, error: Exception | None = None) -> None:
        """Runs its routine until that next needs the model."""
        sequence.batch_size = max(1, len(self.running))
        try:
            wish = sequence.reads.throw(error) if error else sequence.reads.send(sequence.take_rows())
        except StopIteration as stop:
            self._leave(sequence)
            self._finish(sequence, stop.value)
            return
        except BaseException as failure:
            self._leave(sequence)
            sequence.job.finish(failure)
            return
        if not self._overlaps:
            sequence.do_chores()
        if not isinstance(wish, Read):
            self._leave(sequence)
            sequence.unfinished_forks = len(wish)
            for routine in wish:
                self._resume(Sequence(routine, sequence.job, parent=sequence))
            return
        sequence.read = wish
        if sequence in self.running:
            self.cache.rewind(sequence)
        else:
            self._waiting.append(sequence)

    def _finish(self, sequence: Sequence, result: object) -> None:
        if parent := sequence.parent:
            parent.unfinished_forks -= 1
            if not parent.unfinished_forks:
                self._resume(parent)
        else:
            sequence.job.report(result)
            sequence.job.finish()

    def _leave(self, sequence: Sequence) -> None:
        self._leaders.pop(sequence, None)
        if sequence in self._waiting:
            self._waiting.remove(sequence)
        elif sequence in self.running:
            self.running.remove(sequence)
            self.cache.release(sequence)
            self._limit = min(self._limit + 1, self._engine.sequences)
