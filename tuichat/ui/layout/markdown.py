"""Markdown as rows.

HTML, entities and link definitions are off: `<think>` and `List<int>` stay as written, and no block's
look depends on a later one. That lets a stream lay out its finished blocks once.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING

from tuichat.terminal import printable
from tuichat.ui.layout.code import code_rows
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, hang, width_of, wrap

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_STYLES = {"strong": "strong", "em": "emphasis", "s": "strike", "link": "link"}
_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_HALF_A_FENCE = re.compile(r"\n *(`{1,2}|~{1,2})\Z")


@cache
def _parser(inline: bool) -> MarkdownIt:
    from markdown_it import MarkdownIt  # not before the first frame

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable(["table", "strikethrough"])
    return parser.disable(["entity", "reference"] + ([] if inline else ["inline"]))


def markdown_rows(text: str, width: int) -> list[Row]:
    return _stack(_parse(printable(text)), width, growing=False)


def code_blocks(text: str) -> list[str]:
    return [
        token.content
        for token in _parser(inline=False).parse(printable(text))
        if token.type in {"fence", "code_block"}
    ]


def literal_rows(text: str, width: int, style: str) -> list[Row]:
    """As it was written, except that fenced and inline code look like code."""
    text = printable(text)
    lines, done = text.split("\n"), 0
    rows: list[Row] = []
    for block in _parse(text):
        if block.type == "fence" and block.map:
            rows += _prose(lines[done : block.map[0]], width, style) + _block(block, width, growing=False)
            done = block.map[1]
    return rows + _prose(lines[done:], width, style)


def _prose(lines: list[str], width: int, style: str) -> list[Row]:
    pieces = _CODE_SPAN.split("\n".join(lines))
    styled = (Fragment(text, "code" if index % 2 else style) for index, text in enumerate(pieces))
    return wrap(styled, width) if lines else []


class MarkdownStream:
    """Lays out a growing text, redoing only its last blocks."""

    def __init__(self) -> None:
        self._width = 0
        self._settled = ""
        self._rows: list[Row] = []

    def rows(self, text: str, width: int) -> list[Row]:
        text = _HALF_A_FENCE.sub("", printable(text))
        if width != self._width or not text.startswith(self._settled):
            self._width, self._settled, self._rows = width, "", []
        tail = text[len(self._settled) :]
        blocks = _parse(tail)
        # The last block can still join the one before it, as "2" does when it becomes "2. item".
        if len(blocks) > 2 and (lines := blocks[-2].map):
            self._settled += "".join(f"{line}\n" for line in tail.split("\n")[: lines[0]])
            self._rows += [*_stack(blocks[:-2], width, growing=False), BLANK]
            blocks = blocks[-2:]
        return self._rows + _stack(blocks, width, growing=True)


def _parse(text: str) -> list[SyntaxTreeNode]:
    from markdown_it.tree import SyntaxTreeNode

    return SyntaxTreeNode(_parser(inline=False).parse(text)).children


def _stack(blocks: Sequence[SyntaxTreeNode], width: int, growing: bool, gap: bool = True) -> list[Row]:
    rows: list[Row] = []
    for block in blocks:
        if gap and block is not blocks[0]:
            rows.append(BLANK)
        rows += _block(block, max(width, 4), growing and block is blocks[-1])
    return rows


def _block(node: SyntaxTreeNode, width: int, growing: bool) -> list[Row]:
    match node.type:
        case "fence" | "code_block":
            language = next(iter(node.info.split()), "")
            return code_rows(node.content.removesuffix("\n"), language, width, growing)
        case "bullet_list" | "ordered_list":
            return [row for item in node.children for row in _item(item, width, growing)]
        case "blockquote":
            edge = [Fragment("▎ ", "muted")]
            return hang(edge, _stack(node.children, width - 2, growing), edge)
        case "table":
            return _table(node, width)
        case "hr":
            return [(Fragment("─" * width, "faint"),)]
    return wrap(_inline(node.children[0].content, "heading" if node.type == "heading" else ""), width)


def _item(item: SyntaxTreeNode, width: int, growing: bool) -> list[Row]:
    marker = f"{item.info}{item.markup} " if item.info else "• "
    rows = _stack(item.children, width - len(marker), growing and not item.next_sibling, gap=False)
    return hang([Fragment(marker, "accent")], rows)


def _table(table: SyntaxTreeNode, width: int) -> list[Row]:
    lines = [
        [_inline(cell.children[0].content, "strong" if cell.type == "th" else "") for cell in line.children]
        for part in table.children
        for line in part.children
    ]
    widths = [min(width, max(2, *map(width_of, column))) for column in zip(*lines, strict=True)]
    while sum(widths) + 3 * (len(widths) - 1) > width and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1
    head, *body = (list(_table_line(line, widths)) for line in lines)
    divider = (Fragment("─┼─".join("─" * size for size in widths), "faint"),)
    return [*head, divider, *(row for line in body for row in line)]


def _table_line(cells: list[Row], widths: list[int]) -> Iterator[Row]:
    for parts in zip_longest(*map(wrap, cells, widths), fillvalue=BLANK):
        row = [piece for cell in map(fit, parts, widths) for piece in (Fragment(" │ ", "faint"), *cell)]
        yield tuple(row[1:])


@lru_cache(maxsize=512)
def _inline(source: str, style: str) -> Row:
    pieces: list[Fragment] = []
    styles, address = [style], ""
    for token in _parser(inline=True).parseInline(source)[0].children or ():
        if token.nesting > 0:
            styles.append(_STYLES[token.type.removesuffix("_open")])
            if token.type == "link_open":
                address = "" if token.markup == "autolink" else str(token.attrs["href"])
        elif token.nesting < 0:
            if styles.pop() == "link" and address:
                pieces.append(Fragment(f" ({address})", "muted"))
        elif token.type == "image":
            pieces += [Fragment(token.content, "link"), Fragment(f" ({token.attrs['src']})", "muted")]
        else:
            text = "\n" if token.type.endswith("break") else token.content
            pieces.append(
                Fragment(text, " ".join([*styles, "code"] if token.type == "code_inline" else styles))
            )
    return tuple(pieces)
