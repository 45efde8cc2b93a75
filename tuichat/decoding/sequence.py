"""One call on a model, as a generator that yields the tokens after which it wants logits.

The routine knows nothing of slots, batches or other calls. It asks, and the scheduler resumes it.
"""

from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tuichat.engines.base import Feed, Logits
from tuichat.engines.cache import Slot
from tuichat.language.generation import Usage
from tuichat.threads import Job

T = TypeVar("T")


class Read(NamedTuple):
    tokens: list[int]  # from the start of the prompt
    rows: int  # logits are wanted after this many of the last tokens
    back_to: int | None = None  # a length that it may soon be truncated to

    @property
    def head(self) -> int:
        """How many of its tokens may come from the KV cache."""
        return len(self.tokens) - self.rows


Routine = Callable[["Sequence"], "Reads[Any]"]
Reads = Generator[Read | list[Routine], Any, T]


class Sequence:
    read: Read  # what it is waiting for
    slot: Slot  # while it runs

    def __init__(
        self, routine: Routine, job: Job, is_idle: bool = False, parent: "Sequence | None" = None
    ) -> None:
        self.job = job
        self.is_idle = is_idle  # it runs only alone, and ends when any other comes
        self.parent = parent
        self.root: Sequence = parent.root if parent else self  # it counts the work of its forks too
        self.chat = ""  # whose prompt it reads; only a root's is set
        self.unfinished_forks = 0
        self.batch_size = 1  # how many sequences share its passes
        self.last_pass = 0  # the engine's count of passes when it last read
        self.evaluated_tokens = self.forward_passes = 0
        self.chores: list[
            Callable[[], None]
        ] = []  # work that no token waits for; done by the next pass's end
        self.reads = routine(self)
        self._received: list[Logits] = []
        self._known: tuple[Read, Logits] | None = None

    # What the routine calls.

    def logits(
        self, tokens: list[int], ahead: Iterable[int] = (), back_to: int | None = None
    ) -> Reads[Logits]:
        """The logits after `tokens`. The same pass makes those after each token `ahead` `known`."""
        whole = [*tokens, *ahead]
        read = Read(whole, 1 + len(whole) - len(tokens), back_to)
        rows = yield read
        self._known = read, rows
        logits: Logits = rows[0]
        return logits

    def known(self, tokens: list[int]) -> Logits | None:
        """The logits after `tokens`, if the last pass gave them."""
        if self._known is None:
            return None
        read, rows = self._known
        if read.head < len(tokens) <= len(read.tokens) and read.tokens[: len(tokens)] == tokens:
            logits: Logits = rows[len(tokens) - read.head - 1]
            return logits
        return None

    def fork(self, routines: list[Routine]) -> Reads[None]:
        """Runs each as a sequence of its own, and waits for all. If one fails, the whole call does."""
        if routines:
            yield routines

    def usage(self, prompt_tokens: int, generated_tokens: int) -> Usage:
        return Usage(prompt_tokens, self.evaluated_tokens, generated_tokens, self.forward_passes)

    def do_chores(self) -> None:
        try:
            while self.chores:
                self.chores.pop(0)()
        except Exception as error:
            self.job.finish(error)

    # What the scheduler calls.

    @property
    def is_wanted(self) -> bool:
        return not (self.job.cancelled() or self.job.outcome.done())

    @property
    def unread(self) -> int:
        return len(self.read.tokens) - len(self.slot.tokens)

    def feed(self, count: int) -> Feed:
        start = len(self.slot.tokens)
        rows = min(count, max(0, start + count - self.read.head))
        return Feed(self.slot, self.read.tokens[start : start + count], rows)

    def receive(self, feed: Feed, rows: Logits) -> None:
        self.root.evaluated_tokens += len(feed.tokens)
        if feed.rows:
            self._received.append(rows)
            self.read = self.read._replace(rows=self.read.rows - feed.rows)

    def take_rows(self) -> Logits | None:
        received, self._received = self._received, []
        return np.concatenate(received) if len(received) > 1 else next(iter(received), None)
