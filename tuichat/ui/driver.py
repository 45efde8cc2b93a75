"""Textual's terminal driver, changed to read pastes safely and to survive a terminal that has closed."""

import codecs
import os
import select
import signal
import time
from functools import partial
from typing import IO, Any, cast

from textual.drivers.linux_driver import LinuxDriver

from tuichat.ui.input import CURSOR_QUERY, QUIET, InputParser


def _hang_up() -> None:
    os.kill(os.getpid(), signal.SIGHUP)


class _TerminalOutput:
    """A failed write would end Textual's writer thread, and the app would then block on its full queue."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._gone = False

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        try:
            while data and not self._gone:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            self._gone = True
            _hang_up()

    def flush(self) -> None:
        pass


class TerminalDriver(LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._file = cast(IO[str], _TerminalOutput(2))  # type: ignore[assignment]

    def _sigcont_application(self, *arguments: object) -> None:
        # A hang-up brings a SIGCONT too. Starting again then would leave threads that nothing ever ends.
        if self._must_signal_resume:
            super()._sigcont_application(*arguments)

    def run_input_thread(self) -> None:
        ask = partial(self.write, CURSOR_QUERY)
        parser, heard = InputParser(ask), time.monotonic()
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        ask()  # shows the parser, before the first paste, whether this terminal answers
        try:
            while not self.exit_event.is_set():
                if not select.select([self.fileno], [], [], QUIET)[0]:
                    messages = parser.tick(time.monotonic() - heard)
                elif data := os.read(self.fileno, 1 << 16):
                    messages, heard = parser.feed(decode(data)), time.monotonic()
                else:
                    raise EOFError
                for message in messages:
                    self.process_message(message)
        except (OSError, EOFError):
            _hang_up()
