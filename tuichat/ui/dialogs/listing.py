"""A dialog with a list, in which one item is selected, and perhaps a search field."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from textual import events
from textual.widget import Widget

from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.layout.rows import Fragment, Row, hang, wrap_text
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Lines
from tuichat.ui.widgets.text_box import Field

T = TypeVar("T")
_TALLEST = 14  # rows
_INDENT = 3  # cells, for the sign of the selected item


class Listing(Lines, Generic[T]):
    def __init__(self, dialog: "ListDialog[T]") -> None:
        super().__init__()
        self.dialog = dialog
        self.page = 0  # how many items are in sight
        self._top = 0

    def natural_height(self, width: int) -> int:
        if not self.dialog.items():
            return super().natural_height(width)
        each = self.dialog.item_height()
        return each * max(1, min(len(self.dialog.items()), _TALLEST, (self.app.size.height - 10) // each))

    def draw(self, width: int, height: int) -> list[Row]:
        items, selected = self.dialog.items(), self.dialog.position()
        if not items:
            return hang([Fragment(" " * _INDENT)], self.dialog.empty_rows(width - _INDENT))
        page = self.page = max(1, height // self.dialog.item_height())
        self._top = max(min(self._top, selected, len(items) - page), selected - page + 1, 0)
        rows = []
        for index, item in enumerate(items[self._top : self._top + page], self._top):
            own = self.dialog.item_rows(item, "accent strong" * (index == selected), width - _INDENT)
            indent = Fragment(" " * _INDENT, "accent", str(index))
            first, *more = hang([indent._replace(text=" ▸ ") if index == selected else indent], own, [indent])
            rows += [
                tuple(p._replace(style=f"{p.style} tab") for p in first) if index == selected else first,
                *more,
            ]
        return rows

    def on_click(self, click: events.Click) -> None:
        if target := self.target_at(click):
            self.dialog.move(int(target) - self.dialog.position())
            self.dialog.clicked(click.chain)

    def on_mouse_scroll_up(self) -> None:
        self.dialog.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.dialog.move(1)


class ListDialog(Dialog, Generic[T]):
    empty = "Nothing matches."

    def __init__(self, session: Session, title: str, placeholder: str = "") -> None:
        super().__init__(session, title)
        self.field = Field(placeholder)
        self.listing = Listing(self)
        self._index = 0

    def items(self) -> Sequence[T]:
        raise NotImplementedError

    def item_rows(self, item: T, style: str, width: int) -> list[Row]:
        """`style` is for its name, which stands out while it is selected."""
        raise NotImplementedError

    def action_send(self) -> None:
        raise NotImplementedError

    def clicked(self, times: int) -> None:
        self.action_send()

    def parts(self) -> list[Widget]:
        return [self.field, self.listing] if self.field.placeholder else [self.listing]

    def item_height(self) -> int:
        return 1

    def empty_rows(self, width: int) -> list[Row]:
        return wrap_text(self.empty, width, "muted")

    def position(self) -> int:
        last = len(self.items()) - 1  # first, since new items may move the selection
        return max(0, min(self._index, last))

    def current(self) -> T | None:
        return items[self.position()] if (items := self.items()) else None

    def move(self, by: int) -> None:
        self._index = max(0, self.position() + by)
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
            self.move(direction * len(self.items()))
        return not self.field.text
