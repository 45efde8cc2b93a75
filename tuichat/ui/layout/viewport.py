"""A scrolling window on a list of blocks, which lays out only those that it shows.

The window is anchored to a row of a block, never to a count of rows from the top. So no block out
of sight is ever laid out, and a reader stays put whatever is added below. With no anchor it follows
the end.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from tuichat.ui.layout.rows import Row
from tuichat.ui.state.timeline import Block

Place = tuple[int, int]  # a block's index, and a row of it
_KEPT = 300  # blocks whose rows are remembered


class Viewport:
    """Owns the scroll position, and the rows of the blocks laid out last."""

    def __init__(self, lay_out: Callable[[Block, int], list[Row]]) -> None:
        self.blocks: Sequence[Block] = ()
        self.width = self.height = 0
        self.look: object = None  # when it changes, every block is laid out again
        self.anchor: Place | None = None
        self._lay_out = lay_out
        self._laid_out: OrderedDict[Block, tuple[int, int, object, list[Row]]] = OrderedDict()

    def rows_of(self, index: int) -> list[Row]:
        block = self.blocks[index]
        known = self._laid_out.pop(block, None)
        if not known or known[:3] != (block.revision, self.width, self.look):
            known = (block.revision, self.width, self.look, self._lay_out(block, self.width))
        self._laid_out[block] = known
        if len(self._laid_out) > _KEPT:
            self._laid_out.popitem(last=False)
        return known[3]

    @property
    def top(self) -> Place:
        return min(self.anchor, self._last_top()) if self.anchor else self._last_top()

    def visible(self) -> list[Row]:
        # An anchored reader does not pay for the layout of a reply that streams out of sight.
        rows = self._from(self.anchor, self.height) if self.anchor else []
        return rows if len(rows) == self.height else self._from(self._last_top(), self.height)

    def more_below(self) -> bool:
        return self.anchor is not None and len(self._from(self.anchor, self.height + 1)) > self.height

    def scroll(self, rows: int) -> None:
        self._go(self._moved(self.top, rows))

    def reveal(self, index: int, target: str) -> None:
        """Scrolls as little as brings the target into sight, its start first."""
        held = [y for y, row in enumerate(self.rows_of(index)) if any(p.target == target for p in row)]
        if not held:
            return
        first, last = (index, held[0]), (index, held[-1])
        wanted = min(first, max(self.top, self._moved(last, 1 - self.height)))
        if wanted != self.top:
            self._go(wanted)

    def thumb(self) -> range:
        """The rows of the scroll bar to fill. Blocks out of sight count as tall as those in it."""
        index, row = self.top
        if (index, row) == (0, 0) and not self.more_below():
            return range(0)
        start, end = self._share((index, row)), self._share(self._moved((index, row), self.height))
        size = max(1, round((end - start) * self.height))
        first = min(int(start * self.height), self.height - size) if self.anchor else self.height - size
        return range(first, first + size)

    def _share(self, place: Place) -> float:
        index, row = place
        within = row / max(1, len(self.rows_of(index))) if index < len(self.blocks) else 0
        return (index + within) / len(self.blocks)

    def _go(self, place: Place) -> None:
        self.anchor = place if place < self._last_top() else None

    def _last_top(self) -> Place:
        return self._moved((len(self.blocks), 0), -self.height)

    def _moved(self, place: Place, rows: int) -> Place:
        index, row = place[0], place[1] + rows
        while row < 0 and index > 0:
            index -= 1
            row += len(self.rows_of(index))
        while index < len(self.blocks) and row >= (size := len(self.rows_of(index))):
            index, row = index + 1, row - size
        return index, max(row, 0) if index < len(self.blocks) else 0

    def _from(self, place: Place, count: int) -> list[Row]:
        index, skip = place
        rows: list[Row] = []
        while index < len(self.blocks) and len(rows) < count:
            rows += self.rows_of(index)[skip : skip + count - len(rows)]
            index, skip = index + 1, 0
        return rows
