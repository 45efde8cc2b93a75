"""The one thread that touches an engine.

Invariants:
- Calls run one at a time, in the order they came, from whichever event loop.
- Running work calls its `cancelled` between batches. That is also where quick jobs run, so they wait for
  one batch at most, and where spare work learns that something else has come.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Literal, TypeVar

from tuichat.engines.base import Cancelled
from tuichat.language.errors import ModelError

T = TypeVar("T")
Work = Callable[[Callable[[], bool]], T]
Kind = Literal["call", "quick", "spare"]  # quick work must leave the engine's cache and logits alone


@dataclass
class _Job:
    work: Work[Any]
    kind: Kind
    result: Future[Any] = field(default_factory=Future)
    abandoned: bool = False


class Worker:
    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._quick: deque[_Job] = deque()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.RLock()  # no job is added after the last has been taken
        self._stopped = False
        self._thread = threading.Thread(target=self._serve, name="tuichat-model", daemon=True)
        self._thread.start()

    async def run(self, work: Work[T], kind: Kind = "call") -> T:
        """Raises `Cancelled` if the work was spare and gave way."""
        job = _Job(work, kind)
        with self._lock:
            if self._stopped:
                raise _closed()
            (self._quick if kind == "quick" else self._jobs).append(job)
        self._wake.put(None)
        try:
            result: T = await asyncio.wrap_future(job.result)
        finally:
            job.abandoned = True
        return result

    def stop(self) -> None:
        """Ends all work, and returns once the thread has left the engine."""
        with self._lock:
            self._stopped = True
        self._wake.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while not self._stopped or self._jobs or self._quick:
            self._wake.get()
            self._run_quick()
            while self._jobs:
                self._run(self._jobs.popleft())
                self._run_quick()

    def _run_quick(self) -> None:
        while self._quick:
            self._run(self._quick.popleft())

    def _run(self, job: _Job) -> None:
        def cancelled() -> bool:
            self._run_quick()
            return job.abandoned or self._stopped or (job.kind == "spare" and bool(self._jobs))

        if not job.result.set_running_or_notify_cancel():
            return
        try:
            if self._stopped or (job.kind == "spare" and self._jobs):
                raise Cancelled
            job.result.set_result(job.work(cancelled))
        except Exception as error:
            job.result.set_exception(_closed() if isinstance(error, Cancelled) and self._stopped else error)


def _closed() -> ModelError:
    return ModelError("The model has been closed")
