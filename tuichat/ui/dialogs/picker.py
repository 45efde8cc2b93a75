"""Picks from a list, which typing narrows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from textual.app import App
from textual.widget import Widget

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


def matching(items: Sequence[PickerItem], query: str) -> list[PickerItem]:
    """Those that hold every word of the query, a match in the label first."""
    words = query.casefold().split()
    found = [c for c in items if all(word in f"{c.label} {c.detail} {c.tag}".casefold() for word in words)]
    return sorted(found, key=lambda item: _rank(item.label.casefold(), query.casefold().strip()))


def _rank(label: str, query: str) -> tuple[bool, ...]:
    return label != query, not label.startswith(query), query not in label


def _row(item: PickerItem, target: str, selected: bool, column: int, width: int) -> Row:
    tag = Fragment(f"  {item.tag} " if item.tag else " ", "muted")
    label = fit(
        [Fragment(item.label, "accent strong" if selected else "")], min(column, width - 3 - len(tag.text))
    )
    left = (
        Fragment(" ▸ " if selected else "   ", "accent", target),
        *label,
        Fragment(f"  {item.detail}", "muted"),
    )
    return tuple(
        p._replace(style=f"{p.style} tab" if selected else p.style) for p in spread(left, [tag], width)
    )


class Picker(ListDialog):
    """`offer` gives the items for a query. With no `placeholder` there is nothing to type in."""

    def __init__(
        self,
        session: Session,
        title: str,
        offer: Callable[[str], Sequence[PickerItem]],
        placeholder: str = "",
        empty: str = "Nothing matches.",
    ) -> None:
        super().__init__(session, title, placeholder)
        self.empty = empty
        self._offer = offer
        self._query = ""

    def parts(self) -> list[Widget]:
        return [self.field, self.listing] if self.field.placeholder else [self.listing]

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        return [(label("previous") + label("next"), "select"), (label("send"), "choose")]

    def items(self) -> Sequence[PickerItem]:
        return self._offer(self.field.text)

    def position(self) -> int:
        if self.field.text != self._query:
            self._query, self._index = self.field.text, 0
        return max(0, min(self._index, len(self.items()) - 1))

    def count(self) -> int:
        return len(self.items())

    def row_maker(self, width: int) -> Callable[[int, bool], Row]:
        items = self.items()
        column = max(cell_len(item.label[:200]) for item in items)
        column = min(column, width * 3 // 5) if any(item.detail for item in items) else width
        return lambda index, selected: _row(items[index], str(index), selected, column, width)

    def empty_rows(self, width: int) -> list[Row]:
        return [(Fragment(f"   {self.empty}", "muted"),)]

    def action_send(self) -> None:
        if items := self.items():
            selected = items[self.position()]
            self.close()
            selected.take()


def ask(app: App[None], session: Session, question: str, *answers: PickerItem) -> None:
    """Enter alone cancels, so no stray key loses anything."""
    items = (PickerItem("Cancel", "", lambda: None), *answers)
    app.push_screen(Picker(session, question, lambda _: items))
