"""The one thread that touches an engine. It steps a scheduler, and takes in new calls between passes."""

import threading
from collections.abc import AsyncGenerator
from queue import SimpleQueue
from typing import Any

from tuichat.decoding.scheduler import Scheduler
from tuichat.decoding.sequence import Routine, Sequence
from tuichat.language.errors import ModelError
from tuichat.threads import Job, reports_of


class EngineThread:
    """It holds the scheduler only while there is work, so that a model that nobody uses can be collected."""

    def __init__(self) -> None:
        self._arrivals: SimpleQueue[tuple[Scheduler, Sequence] | None] = SimpleQueue()
        self._lock = threading.RLock()  # no call is added after the word to stop
        self._is_stopped = False
        self._thread = threading.Thread(target=self._serve, name="tuichat-model", daemon=True)
        self._thread.start()

    def run(self, scheduler: Scheduler, routine: Routine, is_idle: bool = False) -> AsyncGenerator[Any]:
        """Yields what `routine` reports, and then its result. Serves any event loop."""

        def submit(job: Job) -> None:
            with self._lock:
                if self._is_stopped:
                    raise _closed()
                self._arrivals.put((scheduler, Sequence(routine, job, is_idle)))

        return reports_of(submit)

    def stop(self, wait: bool = True) -> None:
        """Ends all work, and waits for the thread to leave the engine."""
        with self._lock:
            self._is_stopped = True
        self._arrivals.put(None)
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while self._serve_until_idle():
            pass

    def _serve_until_idle(self) -> bool:
        """False once it has been stopped."""
        scheduler = None
        while arrival := self._arrivals.get():
            scheduler, sequence = arrival
            try:
                scheduler.add(sequence)
                while scheduler.is_busy and self._arrivals.empty():
                    scheduler.step()
            except BaseException as error:  # outside any one pass or call, such as no memory for a snapshot
                scheduler.fail_all(error)
            if not scheduler.is_busy:
                return True
        if scheduler:
            scheduler.fail_all(_closed())
        return False


def _closed() -> ModelError:
    return ModelError("The model has been closed")
