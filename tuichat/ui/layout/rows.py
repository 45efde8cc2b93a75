"""Rows of text with named styles. Nothing is ever parsed as markup."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from tuichat.terminal import printable


class Fragment(NamedTuple):
    text: str
    style: str = ""  # names from the stylesheet, separated by spaces
    target: str | None = None  # what a click on it selects


Row = tuple[Fragment, ...]
BLANK: Row = ()
# Each kind of note, a remark by tuichat itself, has a sign, so that none is told by colour alone.
_SIGNS = {"note": "·", "success": "✓", "warning": "!", "error": "✗"}
_WORD = re.compile(r"[^ ]+ *| +")


def width_of(row: Iterable[Fragment]) -> int:
    return sum(cell_len(piece.text) for piece in row)


def wrap(pieces: Iterable[Fragment], width: int) -> list[Row]:
    """Breaks at line feeds, and between words where a line is too long."""
    lines: list[list[Fragment]] = [[]]
    for text, style, target in pieces:
        first, *rest = printable(text).replace("\t", "    ").split("\n")
        lines[-1].append(Fragment(first, style, target))
        lines.extend([Fragment(line, style, target)] for line in rest)
    return [row for line in lines for row in _wrap_line(tuple(line), max(width, 2))]


def wrap_text(text: str, width: int, style: str = "") -> list[Row]:
    return wrap([Fragment(text, style)], width)


# While text streams, every line but the last comes from here.
@lru_cache(maxsize=2048)
def _wrap_line(line: Row, width: int) -> tuple[Row, ...]:
    breaks = list(_breaks("".join(piece.text for piece in line), width))
    rows: list[list[Fragment]] = [[] for _ in range(len(breaks) + 1)]
    offset = 0
    for text, style, target in line:
        start, end = offset, offset + len(text)
        while start < end:
            row = bisect_right(breaks, start)
            stop = min(end, breaks[row]) if row < len(breaks) else end
            rows[row].append(Fragment(text[start - offset : stop - offset], style, target))
            start = stop
        offset = end
    return tuple(map(tuple, rows))


def _breaks(text: str, width: int) -> Iterator[int]:
    if cell_len(text) <= width:
        return
    used = 0
    for match in _WORD.finditer(text):
        word, start = match.group(), match.start()
        size = cell_len(word.rstrip(" "))
        if used and used + size > width:
            yield start
            used = 0
        if size > width:
            for part in chop_cells(word.rstrip(" "), width)[:-1]:
                start += len(part)
                yield start
        used += cell_len(text[start : match.end()])


def hang(
    label: Sequence[Fragment], rows: Sequence[Row], under: Sequence[Fragment] | None = None
) -> list[Row]:
    """Puts `label` before the first row, and `under` or as much space before the others."""
    rest = (Fragment(" " * width_of(label)),) if under is None else tuple(under)
    first, *others = rows or [BLANK]
    return [(*label, *first), *(rest + row for row in others)]


def fit(row: Iterable[Fragment], width: int, style: str = "") -> Row:
    """Exactly `width` cells on one line: cut with an ellipsis, or filled with space."""
    fitted: list[Fragment] = []
    for piece in row:
        text = printable(piece.text[: 4 * width + 4]).replace("\n", " ").replace("\t", " ")
        if cell_len(text) > width:
            if width > 0:
                text = (
                    set_cell_size(text, width - 1) + "…"
                    if text[width:].strip()
                    else set_cell_size(text, width)
                )
                fitted.append(piece._replace(text=text))
            return tuple(fitted)
        fitted.append(piece._replace(text=text))
        width -= cell_len(text)
    return (*fitted, Fragment(" " * width, style))


def spread(left: Iterable[Fragment], right: Sequence[Fragment], width: int) -> Row:
    return (*fit(left, max(0, width - width_of(right))), *right)


def rule(title: str, width: int) -> Row:
    return (
        Fragment("── ", "faint"),
        Fragment(title, "muted"),
        Fragment(" " + "─" * (width - cell_len(title) - 4), "faint"),
    )


def bar(share: float, width: int, style: str) -> Row:
    whole, eighths = divmod(round(min(1.0, max(0.0, share)) * width * 8), 8)
    filled = "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
    return Fragment(filled, style), Fragment("·" * (width - len(filled)), "faint")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def sign(kind: str) -> Fragment:
    return Fragment(f"{_SIGNS[kind]} ", f"{style_of(kind)} strong")


def style_of(kind: str) -> str:
    return "muted" if kind == "note" else kind


def note_rows(text: str, kind: str, width: int) -> list[Row]:
    return hang([sign(kind)], wrap_text(shortened(text.strip(), 4000), width - 2, style_of(kind)))
