"""A dialog with a search field and a list, in which one row is selected."""

from collections.abc import Callable

from textual import events

from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.layout.rows import Row
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Lines
from tuichat.ui.widgets.text_box import Field

_TALLEST = 14  # rows


class Listing(Lines):
    def __init__(self, dialog: "ListDialog") -> None:
        super().__init__()
        self.dialog = dialog
        self.page = 0  # how many items are in sight
        self._top = 0

    def natural_height(self, width: int) -> int:
        return max(1, min(self.dialog.count(), _TALLEST, self.app.size.height - 10))

    def draw(self, width: int, height: int) -> list[Row]:
        count, selected = self.dialog.count(), self.dialog.position()
        if not count:
            return self.dialog.empty_rows(width)
        self.page = height
        self._top = max(min(self._top, selected, count - height), selected - height + 1, 0)
        row = self.dialog.row_maker(width)
        return [row(index, index == selected) for index in range(self._top, min(count, self._top + height))]

    def on_click(self, click: events.Click) -> None:
        if target := self.target_at(click):
            self.dialog.move(int(target) - self.dialog.position())
            if click.chain >= self.dialog.CLICKS_TO_SEND:
                self.dialog.action_send()

    def on_mouse_scroll_up(self) -> None:
        self.dialog.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.dialog.move(1)


class ListDialog(Dialog):
    CLICKS_TO_SEND = 1

    def __init__(self, session: Session, title: str, placeholder: str) -> None:
        super().__init__(session, title)
        self.field = Field(placeholder)
        self.listing = Listing(self)
        self._index = 0

    def count(self) -> int:
        raise NotImplementedError

    def position(self) -> int:
        raise NotImplementedError

    def row_maker(self, width: int) -> Callable[[int, bool], Row]:
        """Makes a row from its index, which is its target, and whether it is selected."""
        raise NotImplementedError

    def empty_rows(self, width: int) -> list[Row]:
        raise NotImplementedError

    def action_send(self) -> None:
        raise NotImplementedError

    def move(self, by: int) -> None:
        self._index = max(0, min(self.position() + by, self.count() - 1))
        self.sync()

    def on_text_area_changed(self) -> None:
        self.sync()

    def action_previous(self) -> None:
        self.move(-1)

    def action_next(self) -> None:
        self.move(1)

    def action_page_up(self) -> None:
        self.move(-self.listing.page)

    def action_page_down(self) -> None:
        self.move(self.listing.page)

    def action_first(self) -> bool:
        return self._jump(-1)

    def action_last(self) -> bool:
        return self._jump(1)

    def _jump(self, direction: int) -> bool:
        """While there is a search, Home and End move its cursor."""
        if not self.field.text:
            self.move(direction * self.count())
        return not self.field.text
