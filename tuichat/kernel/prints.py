"""Sends what a script prints to the trace. On replay it goes with its own turn, not after the last."""

import io
import os
import sys
import threading
from collections.abc import Callable
from typing import TextIO, cast

from tuichat.bots.namespace import in_script
from tuichat.kernel.messages import Printed
from tuichat.language.events import Event
from tuichat.language.scope import current_scope

LIMIT = 100_000  # characters in one turn, so that a loop of prints cannot bury the screen


class PrintCatcher:
    """Owns the kernel's stdout and stderr, and how much of a turn's limit on prints is left."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._outside = emit
        self._turn: Callable[[Event], None] | None = None  # the trace of the turn that printed last
        self._line = ""
        self._room = LIMIT
        self._lock = threading.RLock()

    def install(self) -> None:
        stdout, stderr = sys.stdout, sys.stderr
        sys.stdout = cast(TextIO, _Stream(self._write, stdout, scripts_only=False))
        # Libraries' logs and progress bars stay out of the trace.
        sys.stderr = cast(TextIO, _Stream(self._write, stderr, scripts_only=True))

        def uninstall() -> None:  # a forked process has no thread to send its prints
            sys.stdout, sys.stderr = stdout, stderr

        os.register_at_fork(after_in_child=uninstall)

    def _write(self, text: str) -> None:
        with self._lock:
            if (turn := current_scope().emit) is not self._turn:
                self.reset()
                self._turn = turn
            if self._room <= 0:
                return
            text, self._room = text[: self._room], self._room - len(text)
            if self._room <= 0:
                text += f"\n(output past {LIMIT:,} characters is left out)\n"
            lines, newline, self._line = (self._line + text).rpartition("\n")
            if newline:
                self._emit(Printed(lines + newline))

    def _emit(self, event: Event) -> None:
        (self._turn or self._outside)(event)

    def reset(self) -> None:
        with self._lock:
            if self._line:
                self._emit(Printed(self._line))
            self._line, self._room = "", LIMIT


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, write: Callable[[str], None], real: TextIO, scripts_only: bool) -> None:
        self._caught = write
        self._real = real
        self._scripts_only = scripts_only

    def write(self, text: str) -> int:
        if self._scripts_only and not in_script(sys._getframe()):
            return self._real.write(text)
        self._caught(text)
        return len(text)

    def fileno(self) -> int:
        return self._real.fileno()
