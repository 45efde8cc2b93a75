"""Carries a hole's text from the model's thread to the event loop.

Waking the loop takes a core from the model, so it is not done for each token. Text that comes after a pause
is passed on at once, and what follows in batches.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType

from tuichat.language.generation import Span

BATCH_SECONDS = 0.08


class Relay:
    """Leaving it passes on the rest, unless the fill was cancelled."""

    def __init__(self, on_span: Callable[[Span], None]) -> None:
        self._on_span = on_span
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._waiting: list[Span] = []
        self._is_due = False
        self._is_open = True

    def __enter__(self) -> Callable[[Span], None]:
        return self._post

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_open = False
        if not isinstance(error, asyncio.CancelledError):
            for span in self._waiting:
                self._on_span(span)

    def _post(self, span: Span) -> None:
        with self._lock:
            self._waiting.append(span)
            was_due, self._is_due = self._is_due, True
        if not was_due:
            with suppress(RuntimeError):  # the loop has closed, and the work is about to be cancelled
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        if not self._is_open:
            return
        with self._lock:
            spans, self._waiting = self._waiting, []
            self._is_due = bool(spans)
        if spans:
            self._loop.call_later(BATCH_SECONDS, self._deliver)
        for span in spans:
            self._on_span(span)
