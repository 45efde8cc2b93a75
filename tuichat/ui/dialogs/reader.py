"""Shows a long text."""

from collections.abc import Callable

from textual.widget import Widget

from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.layout.rows import Row
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.blocks import Sheet


class ReaderDialog(Dialog):
    def __init__(self, session: Session, title: str, rows: Callable[[int], list[Row]]) -> None:
        super().__init__(session, title)
        self.sheet = Sheet(rows)
        self.sheet.can_focus = True

    def parts(self) -> list[Widget]:
        return [self.sheet]

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        return [(f"{label('previous')}{label('next')} {label('page_up')} {label('page_down')}", "scroll")]

    def action_help(self) -> None:
        self.close()
