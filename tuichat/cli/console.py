"""Events on a plain terminal or a pipe: replies on stdout, all else on stderr."""

import codecs
import io
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from tuichat.language import events
from tuichat.language.events import Approval, Event
from tuichat.terminal import printable

MEGABYTE = 1_000_000


def json_line(value: object) -> str:
    """Readable in any language, yet with nothing in it that a terminal would act on."""
    line = json.dumps(value, ensure_ascii=False, default=str)
    return line if printable(line) == line else json.dumps(value, default=str)


def printable_stream(target: TextIO) -> TextIO:
    """For what a script prints: text or bytes written to it reach `target` without control characters."""
    return io.TextIOWrapper(_PrintableWriter(target), "utf-8", "backslashreplace", write_through=True)


class _PrintableWriter(io.RawIOBase):
    name = "<stderr>"

    def __init__(self, target: TextIO) -> None:
        self._target = target
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        _tell(self._target, printable(self._decoder.decode(bytes(data))))
        return len(data)

    def fileno(self) -> int:
        return self._target.fileno()


def _tell(stderr: TextIO, text: str) -> None:
    with suppress(OSError):  # a remark that nobody can read is no reason to stop
        stderr.write(text)
        stderr.flush()


class Console:
    """Owns the real stdout and stderr, and the progress line."""

    def __init__(
        self, replies: bool = True, as_events: bool = False, yes: bool = False, exact: bool = False
    ) -> None:
        """With `exact`, a reply keeps its control characters, unless it goes to a terminal."""
        self._stdout, self._stderr = sys.stdout, sys.stderr  # both are replaced while a script runs
        self._replies = replies
        self._as_events = as_events
        self._yes = yes
        self._exact = exact and not sys.stdout.isatty()
        self._progress: tuple[str, int] | None = None
        self.error: OSError | None = None  # why stdout cannot be written
        self.on_error: Callable[[], None] = lambda: None

    def write(self, text: str) -> None:
        try:
            self._stdout.write(text)
            self._stdout.flush()
        except OSError as error:  # not raised here, where the script could catch it
            error.filename = "Standard output"
            self.error = self.error or error
            self.on_error()

    def note(self, text: str) -> None:
        self.clear_progress()
        _tell(self._stderr, printable(text) + "\n")

    def show(self, event: Event) -> None:
        if self._as_events and not isinstance(event, events.Rebuilt):
            self.write(json_line(event.as_json()) + "\n")
        replies = self._replies and not self._as_events
        match event:
            case events.Shown(text) if replies:
                self.write(text if self._exact else printable(text))
            case events.TurnEnded() if self._replies:
                self.write("\n" if replies and event.reply else "")
                for caution in event.cautions:
                    self.note(f"tuichat: {caution}")
            case events.Notice(text, warning=True):
                self.note(f"tuichat: {text}")
            case events.ModelReady(info) if info.notes:
                self.note(" ".join([f"tuichat: using {info.name} on {info.engine}.", *info.notes]))
            case events.Progress():
                self.progress(event)

    def progress(self, event: events.Progress) -> None:
        """One line that is rewritten on a terminal; elsewhere, a line for each tenth of the way."""
        if event.finished:
            self.clear_progress()
            return
        line, step = printable(event.text), 0
        if event.done is not None:
            scale, unit = (MEGABYTE, " MB") if event.unit == "bytes" else (1, "")
            line += f" {event.done // scale:,}" + (f"/{event.total // scale:,}" if event.total else "") + unit
            step = event.done * 10 // event.total if event.total else event.done // scale // 10
        if self._stderr.isatty():
            _tell(self._stderr, f"\r{line}\x1b[K")
        elif event.done is not None and self._progress != (event.text, step):
            _tell(self._stderr, line + "\n")
        self._progress = (event.text, step)

    def clear_progress(self) -> None:
        if self._progress and self._stderr.isatty():
            _tell(self._stderr, "\r\x1b[K")
            self._progress = None

    def approve(self, approval: Approval) -> bool:
        if approval.kind != "tool":
            self.note(f"tuichat: {approval.caution} {'Yes.' if self._yes else 'Not without --yes.'}")
            return self._yes
        if approval.caution:
            self.note(f"tuichat: {approval.caution}" + (" Going on, as --yes says." if self._yes else ""))
        if not self._yes:
            self.note(
                f"tuichat: {approval.name}({json_line(approval.arguments)}) has effects and needs --yes."
            )
        return self._yes
