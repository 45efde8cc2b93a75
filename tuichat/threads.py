"""The one bridge from blocking work on a thread to asyncio.

Invariants:
- Cancelling the awaiting task returns at once. The work sees it through its `Job`, and stops when it can.
- Reports arrive in order, all before the result or the error, and none after a cancellation.
- Waking the event loop takes a core from a model. So reports arrive in batches, except for the first two
  (that work has started, and its first result) and one that follows a pause.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")

BATCH_SECONDS = 0.08


class Cancelled(Exception):
    """The caller no longer wants the result."""


def _ignore(*_: object) -> None:
    pass


class Job:
    """What work on a thread has of its caller: a way to report, and word of a cancellation."""

    def __init__(self, report: Callable[..., None] = _ignore) -> None:
        self.report = report  # values given in one call arrive together
        self.on_cancel: Callable[[], None] = _ignore  # interrupts a blocking call, from the caller's thread
        self.outcome: Future[None] = Future()
        self._cancelled = False

    def finish(self, error: BaseException | None = None) -> None:
        """Only the first call counts."""
        if self.outcome.done():
            return
        if error is None:
            self.outcome.set_result(None)
        elif isinstance(error, StopIteration | SystemExit):  # asyncio cannot carry these as a failure
            self.outcome.set_exception(RuntimeError(repr(error)))
        else:
            self.outcome.set_exception(error)

    def cancelled(self) -> bool:
        return self._cancelled

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    def cancel(self) -> None:
        self._cancelled = True
        self.on_cancel()


def reports(work: Callable[[Job], object]) -> AsyncGenerator[Any]:
    """Runs `work` on a thread and yields what it reports. Closing the generator cancels the job."""

    def run(job: Job) -> None:
        try:
            work(job)
        except BaseException as error:
            job.finish(error)
        else:
            job.finish()

    def start(job: Job) -> None:
        # A daemon, unlike asyncio.to_thread's: work that hangs must not keep the process from exiting.
        threading.Thread(target=copy_context().run, args=(run, job), name="tuichat-job", daemon=True).start()

    return reports_of(start)


async def reports_of(start: Callable[[Job], None]) -> AsyncGenerator[Any]:
    """The same for a job that `start` hands to some thread, which must `finish` it."""
    loop, woken, lock = asyncio.get_running_loop(), asyncio.Event(), threading.Lock()
    pending: list[Any] = []
    is_idle = True  # no wake-up is on its way

    def wake(*_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(woken.set)

    def report(*values: object) -> None:
        nonlocal is_idle
        with lock:
            pending.extend(values)
            was_idle, is_idle = is_idle, False
        if was_idle:
            wake()

    job, is_done, is_first = Job(report), False, True
    job.outcome.add_done_callback(wake)
    try:
        start(job)
        while not is_done:
            await woken.wait()
            woken.clear()
            is_done = job.outcome.done()
            with lock:
                batch, pending = pending, []
                is_idle = will_idle = is_first or not batch
            is_first = False
            if not (will_idle or is_done):
                loop.call_later(BATCH_SECONDS, woken.set)
            for value in batch:
                yield value
    finally:
        job.cancel()
    job.outcome.result()


async def in_thread(
    work: Callable[[Job], T],
    on_report: Callable[[Any], None] = _ignore,
    discard: Callable[[T], None] = _ignore,
) -> T:
    """The result of `work`. One that comes after a cancellation goes to `discard`."""
    result: Future[T] = Future()
    try:
        async with aclosing(reports(lambda job: result.set_result(work(job)))) as values:
            async for value in values:
                on_report(value)
    except BaseException:
        result.add_done_callback(lambda late: discard(late.result()))
        raise
    return result.result()
