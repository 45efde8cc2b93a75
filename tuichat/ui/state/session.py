"""The screen's side of the kernel: it sends commands, and applies events to the state."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from tuichat.kernel import messages
from tuichat.kernel.client import KernelClient
from tuichat.kernel.messages import Command, Launch
from tuichat.language import events
from tuichat.language.events import Event, Verdict
from tuichat.ui.keys import Keymap
from tuichat.ui.state.cases import Cases
from tuichat.ui.state.status import Status
from tuichat.ui.state.timeline import Authors, Note, Timeline, TurnBlock

ClientFactory = Callable[[Launch, Callable[[Event], None]], KernelClient]
E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Problem:
    """An error to show at its line of the script."""

    text: str
    line: int | None
    broken: bool  # the file does not load, so the lines that run are an older script's
    cause: events.Frame | None = None  # where in the script a tool raised it


class Session:
    """Owns the kernel's client, and all that the screen has learnt from its events."""

    def __init__(
        self, launch: Launch, connect: ClientFactory, keys: Keymap, changed: Callable[[], None]
    ) -> None:
        self.keys = keys
        self.changed = changed
        self.client = connect(launch, self.receive)
        self.listeners: list[Callable[[Event], None]] = []
        self.timeline = Timeline()
        self.authors = Authors()
        self.status = Status()
        self.cases = Cases()
        self.bot = Path(launch.bot)
        self.conversation = launch.conversation
        self.busy = False
        self.waiting: list[str] = []  # messages sent whose turns have not begun
        self.questions: list[messages.Asked] = []
        self.running_line: int | None = None
        self.problem: Problem | None = None
        self.flashed: Note | None = None
        self._latest: dict[type[Event], Event] = {}
        self._fresh_notes: list[Note] = []  # about the running command, so they survive its `Rebuilt`

    @property
    def stoppable(self) -> bool:
        return self.busy or bool(self.waiting or self.status.progress)

    def send(self, command: Command) -> None:
        if isinstance(command, messages.Send | messages.Redo) and command.message is not None:
            self.waiting.append(command.message)
        self.client.send(command)
        self.changed()

    def latest(self, kind: type[E]) -> E | None:
        return cast("E | None", self._latest.get(kind))

    def request(self, command: Command, answer: type[Event]) -> None:
        """Sends a command, and forgets the last answer of its kind."""
        self._latest.pop(answer, None)
        self.send(command)

    def answer(self, verdict: Verdict) -> None:
        self.send(messages.Answer(self.questions.pop(0).question, verdict))
        self._show_question()

    def _show_question(self) -> None:
        self.timeline.ask(self.questions[0].approval if self.questions else None)

    def flash(self, text: str, kind: str = "note") -> None:
        """Shows a notice until the next key."""
        self.flashed = Note(text, kind)
        self.changed()

    def note(self, text: str, kind: str = "note") -> None:
        """Adds a notice to the chat."""
        note = Note(text, kind)
        self.timeline.chat.append(note)
        self._fresh_notes.append(note)
        if kind != "note":
            self.flashed = note
        self.changed()

    def receive(self, event: Event) -> None:
        self.timeline.apply(event)
        self.status.apply(event)
        if not isinstance(event, events.Shown | events.HoleWritten):
            self.cases.apply(event)
            self._follow_work(event)
            self._follow_script(event)
            self._latest[type(event)] = event
            self.authors.apply(event)
            self._report(event)
            for listener in self.listeners:
                listener(event)
        self.changed()

    def _follow_work(self, event: Event) -> None:
        match event:
            case messages.Busy():
                self.busy = True
            case messages.Idle() | messages.KernelDied():
                if self.busy:  # so the reason for a kernel's death outlasts the next one's start
                    self._fresh_notes.clear()
                self.busy, self.running_line = False, None
                self.questions.clear()
                self._show_question()
                self.timeline.abandon()
            case messages.Opened(conversation, bot):
                self.conversation, self.bot = conversation, Path(bot)
            case events.Rebuilt(past):
                self.timeline.clear()
                for happened in past:
                    self.timeline.apply(happened)
                self.timeline.chat.extend(self._fresh_notes)
            case messages.Asked():
                self.questions.append(event)
                self._show_question()
            case events.TurnStarted(message=str(text)) | messages.Refused(unsent=str(text)):
                if text in self.waiting:
                    self.waiting.remove(text)

    def _follow_script(self, event: Event) -> None:
        match event:
            case events.TextAdded(line=line) | events.HoleStarted(line=line) | events.ToolStarted(line=line):
                self.running_line = line or self.running_line
            case events.TurnEnded(status=status, error=error, line=line):
                self.running_line = None
                if status == "failed" and error and line:
                    self.problem = Problem(error, line, broken=False, cause=self._cause(error))
            case events.TurnStarted() if self.problem and not self.problem.broken:
                self.problem = None
            case messages.ScriptFailed(error, line):
                self.problem = Problem(error, line, broken=True)
            case messages.ScriptLoaded(path) | messages.ScriptRead(path):
                self.bot, self.problem = Path(path), None

    def _cause(self, error: str) -> events.Frame | None:
        calls = reversed(self.timeline.calls.values())
        failed = next((call for call in calls if call.end and call.end.error == error), None)
        return failed.raised_in(self.bot.name) if failed else None

    def _report(self, event: Event) -> None:
        match event:
            case events.Notice(text, warning=True):
                self.note(text, "warning")
            case messages.Refused(error) if self._just_failed_with(error):
                self.flash(error, "error")
            case messages.Refused(error):
                self.note(error, "error")
            case messages.ModelFailed(error):
                self.note(f"{error}\n{self.keys.label('models')} picks another model.", "error")
            case messages.KernelDied(reason):
                self.note(reason, "warning")
            case events.ModelReady(info) if info.notes:
                why = "\n".join((f"Using {info.name} on {info.engine}.", *info.notes))
                self.note(why, "warning" if info.gpu_unused else "note")
            case messages.ScriptLoaded(reloaded=True):
                self.flash(f"Reloaded {self.bot.name}.", "success")
            case messages.Reported(text, kind):
                self.note(text, kind)

    def _just_failed_with(self, error: str) -> bool:
        last = self.timeline.chat[-1] if self.timeline.chat else None
        return isinstance(last, TurnBlock) and last.end is not None and last.end.error == error
