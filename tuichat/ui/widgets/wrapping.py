"""Soft wrap with a hanging indent, which Textual's text area lacks.

Every conversion between a place in the text and a cell goes through this class, so the cursor, the selection
and the mouse follow the indent. The editor draws it.
"""

from functools import lru_cache
from typing import NamedTuple

from rich.cells import get_character_cell_size
from textual.document._document import Location
from textual.document._wrapped_document import WrappedDocument
from textual.geometry import Offset

_HANG = 2  # cells past the line's own indentation: half a level, so that it does not look like a block


class _Wrap(NamedTuple):
    breaks: list[int]
    hang: int
    tabs: list[int]  # the width of each


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


@lru_cache(maxsize=8192)
def _wrap(line: str, width: int, tab_width: int) -> _Wrap:
    """Breaks between words, and inside a word only if that fills a row."""
    indent = indentation(line)
    wrap = _Wrap([], min(len(indent.expandtabs(tab_width)) + _HANG, width // 2), [])
    cells, limit = 0, width
    last: tuple[int, int] | None = None  # the row's last place to break at, and the cells before it
    for index, character in enumerate(line):
        size = tab_width - cells % tab_width if character == "\t" else get_character_cell_size(character)
        wrap.tabs.extend([size] * (character == "\t"))
        if index > len(indent) and line[index - 1] in " \t" and character not in " \t":
            last = index, cells
        if width and index and size and cells + size > limit:
            is_word_too_long = not last or cells + size - last[1] > width - wrap.hang
            start, before = last if last and not is_word_too_long else (index, cells)
            wrap.breaks.append(start)
            limit, last = before + width - wrap.hang, None
        cells += size
    return wrap


class HangingDocument(WrappedDocument):
    def wrap(self, width: int, tab_width: int | None = None) -> None:
        self._width, self._tab_width = width, tab_width or self._tab_width
        self._wraps = [_wrap(line, width, self._tab_width) for line in self.document.lines]
        self._wrap_offsets = [wrap.breaks for wrap in self._wraps]
        self._tab_width_cache = [wrap.tabs for wrap in self._wraps]
        self._offset_to_line_info, self._line_index_to_offsets = [], []
        for index, breaks in enumerate(self._wrap_offsets):
            top, sections = len(self._offset_to_line_info), range(len(breaks) + 1)
            self._line_index_to_offsets.append([top + section for section in sections])
            self._offset_to_line_info += [(index, section) for section in sections]

    def wrap_range(self, start: Location, old_end: Location, new_end: Location) -> None:
        self.wrap(self._width)  # the lines that did not change are cached

    def hang_at(self, y: int) -> int:
        """The blank cells before the text of this row."""
        line, section = self._offset_to_line_info[y] if y < len(self._offset_to_line_info) else (0, 0)
        return self._wraps[line].hang if section else 0

    def location_to_offset(self, location: Location) -> Offset:
        x, y = super().location_to_offset(location)
        return Offset(x + self.hang_at(y), y)

    def get_target_document_column(self, line_index: int, x_offset: int, y_offset: int) -> int:
        hang = self.hang_at(self._line_index_to_offsets[line_index][y_offset])
        return super().get_target_document_column(line_index, max(0, x_offset - hang), y_offset)
