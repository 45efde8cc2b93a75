"""The main screen: the panes, the question, and the two lines below."""

from textual.app import ComposeResult
from textual.screen import Screen

from tuichat.ui.commands.general import General
from tuichat.ui.commands.pickers import Pickers
from tuichat.ui.dialogs.cases import Checking
from tuichat.ui.dialogs.form import Configuring
from tuichat.ui.keys import own_scopes
from tuichat.ui.layout.cases import tally
from tuichat.ui.layout.rows import Fragment, Row, fit, sign, style_of
from tuichat.ui.layout.status import Hint, hint_row, status_row
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import Note
from tuichat.ui.widgets.chat import ChatPane
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.painting import NamedStyles
from tuichat.ui.widgets.panes import Panes, Tabs
from tuichat.ui.widgets.question import Question
from tuichat.ui.widgets.script import ScriptPane
from tuichat.ui.widgets.trace import TracePane


class Workbench(Screen[None], inherit_bindings=False):
    BLANK = True
    AUTO_FOCUS = "Composer"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.script = ScriptPane(session)
        self.chat = ChatPane(session, self.script.description)
        self.trace = TracePane(session, self.script)
        self.panes = Panes(session, self.script, self.chat, self.trace)
        self.question = Question(session)
        self._tabs = Tabs(self.panes)
        self._below = (
            self.question,
            Caption(self._hint_rows, id="hints"),
            Caption(self._status_rows, id="status"),
        )
        commands = (kind(self.app, session) for kind in (Pickers, Checking, Configuring))
        doers = (self.panes, self.script, self.chat, self.trace, *commands)
        self._everywhere = (General(self.app, session, self.chat.composer, doers), *doers)

    def compose(self) -> ComposeResult:
        yield from (NamedStyles(), self._tabs, self.panes, *self._below)

    def route(self) -> list[tuple[str, object]]:
        asking = [self.question] if self.question.shown else []
        focused = self.focused.ancestors_with_self if self.focused else []
        return own_scopes([*asking, *focused]) + [("app", handler) for handler in self._everywhere]

    def sync(self) -> None:
        for part in (self.panes, self._tabs, *self._below):  # the others follow the panes
            part.sync()

    def on_resize(self) -> None:
        self.sync()

    def on_descendant_focus(self) -> None:
        self.sync()

    def _is_in_sight(self, note: Note) -> bool:
        """Does the chat show it already?"""
        is_last = self.session.timeline.chat[-1:] == [note]
        return is_last and self.chat.display and self.chat.view.window.anchor is None

    def _hint_rows(self, width: int) -> list[Row]:
        if (flashed := self.session.flashed) and not self._is_in_sight(flashed):
            return [fit([sign(flashed.kind), Fragment(flashed.text, style_of(flashed.kind))], width)]
        hints: list[Hint] = getattr(self.focused, "hints", list)()
        if self.session.stoppable:
            hints = [("stop", "stop"), *(hint for hint in hints if hint[0] != "stop")]
        return [hint_row(self.session.keys, hints, width)]

    def _status_rows(self, width: int) -> list[Row]:
        cases = self.session.cases
        told = tally(cases) if cases.problem or cases.run.state != "new" else None
        return [status_row(self.session.status, self.session.keys, width, told)]
