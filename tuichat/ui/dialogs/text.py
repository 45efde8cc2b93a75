"""The two plain dialogs: one asks for a text, and one shows a long one."""

from collections.abc import Callable

from textual.widget import Widget

from tuichat.terminal import printable
from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.layout.rows import Row, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.blocks import Sheet
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.text_box import TextBox


class TextDialog(Dialog):
    """`take` may refuse the text by returning the reason, and the dialog stays open."""

    def __init__(
        self, session: Session, title: str, about: str, text: str, take: Callable[[str], str | None]
    ) -> None:
        super().__init__(session, title)
        self.box = TextBox(text=printable(text), highlight_cursor_line=False)
        self._about = about
        self._take = take

    def parts(self) -> list[Widget]:
        return [Caption(lambda width: wrap_text(self._about, width, "muted")), self.box]

    def on_mount(self) -> None:
        self.box.select_all()

    def hints(self) -> list[Hint]:
        return [("send", "done"), ("newline", "new line")]

    def action_send(self) -> None:
        if reason := self._take(self.box.text):
            self.session.flash(reason, "error")
        else:
            self.close()


class ReaderDialog(Dialog):
    def __init__(self, session: Session, title: str, rows: Callable[[int], list[Row]]) -> None:
        super().__init__(session, title)
        self.sheet = self.long_part = Sheet(rows)
        self.sheet.can_focus = True

    def parts(self) -> list[Widget]:
        return [self.sheet]

    def hints(self) -> list[Hint]:
        return [("previous next", "scroll"), ("page_down", "next page")]

    def action_help(self) -> None:
        self.close()
