"""A scrolling view of blocks, in which one target can be selected."""

from collections.abc import Callable, Iterator, Sequence

from textual import events

from tuichat.ui.layout.rows import BLANK, Fragment, Row, width_of
from tuichat.ui.layout.viewport import Viewport
from tuichat.ui.state.timeline import Block
from tuichat.ui.widgets.lines import Lines

_MARGINS = 3  # the selection's mark on the left; a space and the scroll bar on the right
_WHEEL = 3


class BlockView(Lines):
    KEY_SCOPES: tuple[str, ...] = ("view",)

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id)
        self.window = Viewport(self.lay_out)
        self.selected: str | None = None

    def blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def lay_out(self, block: Block, width: int) -> list[Row]:
        raise NotImplementedError

    def look(self) -> object:
        """Whatever else the rows of every block depend on."""
        return None

    def highlighted(self) -> str | None:
        return self.selected if self.screen.focused is self else None

    def draw(self, width: int, height: int) -> list[Row]:
        window = self._fitted(width, height)
        rows, thumb, highlighted = window.visible(), window.thumb(), self.highlighted()
        rows += [BLANK] * (height - len(rows))
        return [_framed(row, highlighted, width if y in thumb else 0) for y, row in enumerate(rows)]

    def natural_height(self, width: int) -> int:
        window = self._fitted(width, self.size.height)
        return sum(len(window.rows_of(index)) for index in range(len(window.blocks)))

    def _fitted(self, width: int, height: int) -> Viewport:
        window = self.window
        window.blocks, window.width, window.height = self.blocks(), max(width - _MARGINS, 8), height
        window.look = self.look()
        return window

    def targets(self) -> Iterator[tuple[int, str]]:
        """Each with the index of its block, the newest first."""
        blocks = self.blocks()
        for index in reversed(range(len(blocks))):
            yield from ((index, target) for target in reversed(blocks[index].targets))

    def current(self) -> str | None:
        """What an action applies to: the highlighted target, or else the last."""
        highlighted = self.highlighted()
        if highlighted and any(target == highlighted for _, target in self.targets()):
            return highlighted
        return next((target for _, target in self.targets()), None)

    def select(self, wanted: str | None) -> None:
        self.selected = wanted
        found = next((place for place in self.targets() if place[1] == wanted), None)
        if found and self.size.height:
            self._fitted(*self.size).reveal(*found)
        self.sync()

    def select_in_sight(self) -> None:
        """Starts the selection where the reader is looking."""
        selectable = {target for _, target in self.targets()} if self.window.anchor else set()
        in_sight = [piece.target for row in self.rows for piece in row if piece.target in selectable]
        if self.selected not in in_sight:
            self.selected = in_sight[-1] if in_sight else next((target for _, target in self.targets()), None)

    def scroll_by(self, rows: int) -> None:
        self._fitted(*self.size).scroll(rows)
        self.sync()

    def step(self, by: int) -> None:
        """Moves the selection, or scrolls where there is nothing more to select."""
        order = [target for _, target in self.targets()][::-1]
        current = self.current()
        if current and 0 <= (index := order.index(current) + by) < len(order):
            self.select(order[index])
        else:
            self.scroll_by(by * _WHEEL)

    def action_previous(self) -> None:
        self.step(-1)

    def action_next(self) -> None:
        self.step(1)

    def action_line_up(self) -> None:
        self.scroll_by(-1)

    def action_line_down(self) -> None:
        self.scroll_by(1)

    def action_page_up(self) -> None:
        self.scroll_by(-max(1, self.size.height - 2))
        self.select_in_sight()

    def action_page_down(self) -> None:
        self.scroll_by(max(1, self.size.height - 2))
        self.select_in_sight()

    def action_first(self) -> None:
        self.window.anchor = (0, 0)
        self.selected = next((block.targets[0] for block in self.blocks() if block.targets), None)

    def action_last(self) -> None:
        self.window.anchor = self.selected = None
        self.select_in_sight()

    def on_resize(self) -> None:
        if self.has_focus:
            self.select(self.selected)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-_WHEEL)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(_WHEEL)

    def on_click(self, click: events.Click) -> None:
        self.selected = self.target_at(click) or self.selected
        self.sync()


def _framed(row: Row, highlighted: str | None, thumb_at: int) -> Row:
    edge = Fragment(" ")
    if highlighted and any(piece.target == highlighted for piece in row):
        edge = Fragment("▌", "accent")
        row = tuple(
            piece._replace(style=f"{piece.style} selected")
            if piece.target == highlighted and "handle" in piece.style
            else piece
            for piece in row
        )
    row = (edge, *row)
    room = thumb_at - 1 - width_of(row) if thumb_at else -1
    return (*row, Fragment(" " * room), Fragment("▐", "faint")) if room >= 0 else row


class Sheet(BlockView):
    """One block, whose rows a function gives."""

    def __init__(self, rows: Callable[[int], list[Row]], id: str | None = None) -> None:
        super().__init__(id)
        self._rows_for = rows
        self._block = Block()
        self.window.anchor = (0, 0)

    def renew(self, targets: Sequence[str] = ()) -> None:
        """Marks the rows as stale, so that they are laid out again."""
        self._block = Block(targets=list(targets))

    def blocks(self) -> Sequence[Block]:
        return (self._block,)

    def lay_out(self, block: Block, width: int) -> list[Row]:
        return self._rows_for(width)

    def highlighted(self) -> str | None:
        return self.selected
