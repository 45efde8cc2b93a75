"""The one thread that touches an engine.

Invariants:
- Calls run one at a time, in the order they came, from whichever event loop.
- Running work calls its `cancelled` between batches. That is also where quick calls run, so they wait for
  one batch at most, and where idle work learns that another call has come.
"""

import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal, TypeVar

from tuichat.language.errors import ModelError
from tuichat.threads import Cancelled, Job, in_thread, reports

T = TypeVar("T")
Cancel = Callable[[], bool]
# "quick" work must leave the engine's KV cache and logits alone. "idle" work gives way to any other.
Priority = Literal["quick", "normal", "idle"]


class Worker:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], None]] = deque()
        self._quick: deque[Callable[[], None]] = deque()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.RLock()  # no call is added after the last has been taken
        self._stopped = False
        self._thread = threading.Thread(target=self._serve, name="tuichat-model", daemon=True)
        self._thread.start()

    async def run(self, work: Callable[[Cancel], T], priority: Priority = "normal") -> T:
        """Raises `Cancelled` if idle work gave way."""
        return await in_thread(
            lambda job: self._guarded(work, job, priority), start=partial(self._submit, priority)
        )

    def stream(self, work: Callable[[Callable[..., None], Cancel], None]) -> AsyncGenerator[Any]:
        """Yields what `work` passes to its first argument."""
        return reports(
            lambda job: self._guarded(partial(work, job.report), job, "normal"),
            partial(self._submit, "normal"),
        )

    def stop(self, wait: bool = True) -> None:
        """Ends all work, and waits for the thread to leave the engine."""
        with self._lock:
            self._stopped = True
        self._wake.put(None)
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def _submit(self, priority: Priority, call: Callable[[], None]) -> None:
        with self._lock:
            if self._stopped:
                raise _closed()
            (self._quick if priority == "quick" else self._calls).append(call)
        self._wake.put(None)

    def _serve(self) -> None:
        while not self._stopped or self._calls or self._quick:
            self._wake.get()
            self._run_quick()
            while self._calls:
                self._calls.popleft()()
                self._run_quick()

    def _run_quick(self) -> None:
        while self._quick:
            self._quick.popleft()()

    def _guarded(self, work: Callable[[Cancel], T], job: Job, priority: Priority) -> T:
        def cancelled() -> bool:
            if priority != "quick":
                self._run_quick()
            return job.cancelled() or self._stopped or (priority == "idle" and bool(self._calls))

        try:
            if cancelled():
                raise Cancelled
            return work(cancelled)
        except Cancelled as error:
            raise (_closed() if self._stopped else error) from None


def _closed() -> ModelError:
    return ModelError("The model has been closed")
