"""A widget made of rows, which sends the terminal only the cells that changed."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.color import Color
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tuichat.terminal import printable
from tuichat.ui.layout.rows import BLANK, Fragment, Row
from tuichat.ui.widgets.painting import named_styles


class Lines(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        self.rows: Sequence[Row] = ()
        self._natural = self._strip_width = 0
        self._strips: dict[Row, Strip] = {}
        self._background = Color(0, 0, 0)
        self._resolved: dict[str, Style] = {}
        super().__init__(id=id)
        self.auto_links = False

    def draw(self, width: int, height: int) -> Sequence[Row]:
        raise NotImplementedError

    def natural_height(self, width: int) -> int:
        return len(self.draw(width, 0))

    def sync(self) -> None:
        """Brings the screen up to date with what `draw` gives now."""
        width, height = self.size
        if not width:
            return
        if self.styles.is_auto_height and self.natural_height(width) != self._natural:
            self.refresh(layout=True)
        before, self.rows = self.rows, self.draw(width, height)
        changed = [
            Region(x, y, width - x, 1)
            for y, (old, new) in enumerate(zip_longest(before, self.rows, fillvalue=BLANK))
            if old != new and (x := _same_start(old, new)) < width
        ]
        if changed:
            self.refresh(*changed)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._natural = self.natural_height(width)
        return self._natural

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypasses Textual's styling of each line, so there is no border, and padding only at the sides.

        A row that has only moved, as all do when the text scrolls, keeps its strip.
        """
        size = self.outer_size
        if len(self._strips) > 4 * size.height or size.width != self._strip_width:
            self._strips, self._strip_width = {}, size.width
        rows = (self.rows[y] if y < len(self.rows) else BLANK for y in crop.line_range)
        strips = [self._strips.get(row) or self._strip(row) for row in rows]
        return strips if crop.width == size.width else [strip.crop(crop.x, crop.right) for strip in strips]

    def _strip(self, row: Row) -> Strip:
        pieces = (Fragment(" " * self.styles.padding.left), *row)
        segments = [
            Segment(text, self._style(style)) for piece, style, _ in pieces if (text := printable(piece))
        ]
        strip = Strip(segments).adjust_cell_length(self._strip_width, self._style("")).simplify()
        for line_filter in self.get_line_filters():
            strip = strip.apply_filter(line_filter, self._background)
        self._strips[row] = strip
        return strip

    def _style(self, style: str) -> Style:
        if style not in self._resolved:
            self._background = self.background_colors[1]
            self._resolved[style] = named_styles(self).resolve(style, self.styles.color, self._background)
        return self._resolved[style]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._resolved.clear()
        self._strips.clear()

    def target_at(self, click: events.Click) -> str | None:
        """What was clicked on, or else the first thing on that row."""
        place = click.get_content_offset(self)
        if place is None or place.y >= len(self.rows):
            return None
        row, x = self.rows[place.y], place.x
        for piece in row:
            x -= cell_len(piece.text)
            if x < 0 and piece.target:
                return piece.target
        return next((piece.target for piece in row if piece.target), None)

    def on_resize(self) -> None:
        self.sync()

    def on_show(self) -> None:
        self.sync()


def _same_start(old: Row, new: Row) -> int:
    """How many leading cells need no repaint, less two: a new character may combine with the last."""
    cells = 0
    for before, after in zip(old, new, strict=False):
        if before != after:
            grew = before.style == after.style and after.text.startswith(before.text)
            cells += cell_len(before.text) if grew else 0
            break
        cells += cell_len(before.text)
    return max(0, cells - 2)


class Caption(Lines):
    """Rows that a function gives for a width."""

    def __init__(self, rows: Callable[[int], Sequence[Row]], id: str | None = None) -> None:
        super().__init__(id)
        self._rows_for = rows

    def draw(self, width: int, height: int) -> Sequence[Row]:
        return self._rows_for(width)
