"""Picks from a list, which typing narrows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from textual.app import App

from tuichat.ui.dialogs.listing import ListDialog
from tuichat.ui.layout.rows import Fragment, Row, fit, spread
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session


@dataclass(frozen=True)
class PickerItem:
    label: str
    detail: str
    take: Callable[[], object]
    tag: str = ""
    path: str = ""  # what Tab makes of the search


def matching(items: Sequence[PickerItem], query: str) -> list[PickerItem]:
    """Those that hold every word of the query, a match in the label first."""
    words = query.casefold().split()
    found = [c for c in items if all(word in f"{c.label} {c.detail} {c.tag}".casefold() for word in words)]
    return sorted(found, key=lambda item: _rank(item.label.casefold(), query.casefold().strip()))


def _rank(label: str, query: str) -> tuple[bool, ...]:
    return label != query, not label.startswith(query), query not in label


class Picker(ListDialog[PickerItem]):
    """`offer` gives the items for a query. With no `placeholder` there is nothing to type in."""

    def __init__(
        self,
        session: Session,
        title: str,
        offer: Callable[[str], Sequence[PickerItem]],
        placeholder: str = "",
        empty: str = ListDialog.empty,
    ) -> None:
        super().__init__(session, title, placeholder)
        self.empty = empty
        self._offer = offer
        self._query = ""
        self._column = 0  # the width of the labels that a detail follows

    def hints(self) -> list[Hint]:
        completes = [("complete_path", "complete")] * any(item.path for item in self.items())
        return [("previous next", "select"), ("send", "choose"), *completes]

    def items(self) -> Sequence[PickerItem]:
        if self.field.text != self._query:
            self._query, self._index = self.field.text, 0
        items = self._offer(self._query)
        self._column = max((cell_len(item.label[:200]) for item in items if item.detail), default=0)
        return items

    def item_rows(self, item: PickerItem, style: str, width: int) -> list[Row]:
        tag = Fragment(f"  {item.tag} " if item.tag else " ", "muted")
        column = min(self._column, width * 3 // 5) if item.detail else width
        label = fit([Fragment(item.label, style)], min(column, width - len(tag.text)))
        return [spread([*label, Fragment(f"  {item.detail}", "muted")], [tag], width)]

    def action_complete_path(self) -> None:
        """To the selected item's path, or else the next one's."""
        if path := next((item.path for item in self.items()[self.position() :] if item.path), None):
            self.field.set_text(path)

    def action_send(self) -> None:
        if item := self.current():
            self.close()
            item.take()


def ask(app: App[None], session: Session, question: str, *answers: PickerItem) -> None:
    """Enter alone cancels, so no stray key loses anything."""
    items = (PickerItem("Cancel", "", lambda: None), *answers)
    app.push_screen(Picker(session, question, lambda _: items))
