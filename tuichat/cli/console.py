"""Events on a plain terminal or a pipe: replies on stdout, all else on stderr."""

import json
import sys
from collections.abc import Callable
from typing import TextIO

from tuichat.language import events
from tuichat.language.events import Approval, Event
from tuichat.terminal import printable

MEGABYTE = 1_000_000


def json_line(value: object) -> str:
    """Readable in any language, yet with nothing in it that a terminal would act on."""
    line = json.dumps(value, ensure_ascii=False, default=str)
    return line if printable(line) == line else json.dumps(value, default=str)


class Console:
    def __init__(
        self, replies: bool = True, as_events: bool = False, yes: bool = False, exact: bool = False
    ) -> None:
        """With `exact`, a reply keeps its control characters, unless it goes to a terminal."""
        self._stdout: TextIO = sys.stdout  # a script's own prints are sent to stderr later
        self._replies = replies
        self._as_events = as_events
        self._yes = yes
        self._exact = exact and not sys.stdout.isatty()
        self._progress: tuple[str, int] | None = None
        self.broken = False  # nobody reads stdout any more
        self.on_broken: Callable[[], None] = lambda: None

    def write(self, text: str) -> None:
        try:
            self._stdout.write(text)
            self._stdout.flush()
        except BrokenPipeError:  # not raised here, where the script could catch it
            self.broken = True
            self.on_broken()

    def note(self, text: str) -> None:
        self._clear_progress()
        print(printable(text), file=sys.stderr, flush=True)

    def show(self, event: Event) -> None:
        if self._as_events and not isinstance(event, events.Rebuilt):
            self.write(json_line(event.as_json()) + "\n")
        replies = self._replies and not self._as_events
        match event:
            case events.Shown(text) if replies:
                self.write(text if self._exact else printable(text))
            case events.TurnEnded() if replies:
                self.write("\n" if event.reply else "")
                for cut in event.cuts:
                    self.note(f"tuichat: {cut} was cut at its token limit.")
            case events.Notice(text, warning=True):
                self.note(f"tuichat: {text}")
            case events.ModelReady(info) if info.notes:
                self.note(" ".join([f"tuichat: using {info.name} on {info.engine}.", *info.notes]))
            case events.Progress():
                self.progress(event)

    def progress(self, event: events.Progress) -> None:
        """One line that is rewritten on a terminal; elsewhere, a line for each tenth of the way."""
        if event.finished:
            self._clear_progress()
            return
        line, step = printable(event.text), 0
        if event.done is not None:
            scale, unit = (MEGABYTE, " MB") if event.unit == "bytes" else (1, "")
            line += f" {event.done // scale:,}" + (f"/{event.total // scale:,}" if event.total else "") + unit
            step = event.done * 10 // event.total if event.total else event.done // scale // 10
        if sys.stderr.isatty():
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        elif event.done is not None and self._progress != (event.text, step):
            print(line, file=sys.stderr, flush=True)
        self._progress = (event.text, step)

    def _clear_progress(self) -> None:
        if self._progress and sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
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
