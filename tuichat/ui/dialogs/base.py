"""A framed box over the main screen, with its keys along the bottom."""

import asyncio

from textual.app import App, ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widget import Widget

from tuichat.language.events import Event
from tuichat.ui.layout.rows import Row, note_rows
from tuichat.ui.layout.status import Hint, hint_row
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Caption, Lines
from tuichat.ui.widgets.panes import literal
from tuichat.ui.widgets.text_box import Field, TextBox


class Commands:
    """Does actions that belong to no pane, most of which open a dialog. It hears the kernel's events."""

    def __init__(self, app: App[None], session: Session) -> None:
        self.app = app
        self.session = session
        session.listeners.append(self.hear)

    def hear(self, event: Event) -> None:
        pass


class Dialog(ModalScreen[None], inherit_bindings=False):
    KEY_SCOPES: tuple[str, ...] = ("input", "view", "app")
    long_part: Lines | None = None  # scrolls if it must; where it is short, the frame shrinks to fit

    def __init__(self, session: Session, title: str) -> None:
        super().__init__()
        self.session = session
        self.frame = Vertical(id="frame")
        self.frame.border_title = literal(title)
        self.ready = asyncio.Event()

    def parts(self) -> list[Widget]:
        raise NotImplementedError

    def hints(self) -> list[Hint]:
        return []

    def compose(self) -> ComposeResult:
        with self.frame:
            yield from self.parts()
            yield Caption(self._footer, id="footer")

    def on_mount(self) -> None:
        self.set_focus(self.first_focus())
        self.screen_layout_refresh_signal.subscribe(self, self._shrink)
        self.ready.set()
        self.sync()

    def first_focus(self) -> Widget | None:
        return next((part for part in self.query(Widget) if part.can_focus), None)

    def sync(self) -> None:
        for lines in self.query(Lines):
            lines.sync()
        self._shrink()

    def _shrink(self, _: object = None) -> None:
        if (part := self.long_part) and part.size.width:
            others = sum(one.outer_size.height for one in self.frame.children if one is not part)
            self.frame.styles.max_height = (
                self.frame.gutter.height + others + part.natural_height(part.size.width)
            )

    def _footer(self, width: int) -> list[Row]:
        if flashed := self.session.flashed:
            return note_rows(flashed.text, flashed.kind, width)[:2]
        return [hint_row(self.session.keys, [*self.hints(), ("stop", "close")], width)]

    def close(self) -> None:
        if self.app.screen is self:
            self.app.pop_screen()
            self.session.changed()

    def action_stop(self) -> None:
        self.close()

    def action_interrupt(self) -> None:
        self.close()

    def action_newline(self) -> None:
        if isinstance(self.focused, TextBox) and not isinstance(self.focused, Field):
            self.focused.type("\n")

    def action_quit(self) -> None:
        self.app.exit()
