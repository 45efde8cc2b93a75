"""Reads JSON Lines, CSV and TSV as rows of named fields, a line at a time. The text tells which it is."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, tee, zip_longest
from typing import Any

from tuichat.language.errors import TuichatError
from tuichat.text import as_text

SEPARATORS = ",\t;|"
TITLE_LINES = 30  # that may stand above a table's header
NOT_TEXT = "it is not UTF-8 text. Save it as UTF-8"

csv.field_size_limit(max(csv.field_size_limit(), 4_000_000))

Lines = Iterator[tuple[int, str]]


class BadFile(TuichatError):
    """No row of it can be read."""


@dataclass(frozen=True)
class Row:
    line: int  # where it starts
    fields: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    in_table: bool = False  # so every field is a text
    height: int = 1  # an object's count of lines


def folded(name: str) -> str:
    """A column's name as it is matched: "Order number" is `order_number`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def is_text(line: str) -> bool:
    """For a line that was decoded with `surrogateescape`."""
    return as_text(line) == line and "\0" not in line


def read_rows(lines: Iterable[str], column: str) -> Iterator[Row]:
    """Skips blank rows. A table's header is the first line that names `column`."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not is_text(line) and not line.startswith("{"):
            raise BadFile(f"line {number}: {NOT_TEXT}")
        if line.strip() and not (_is_comment(line) and _header([line], column) is None):
            rest = chain([(number, line)], numbered)
            if re.match(r"\s*\[\s*($|[{\]])", line):
                raise BadFile(f"line {number}: this is one JSON array. Give an object a line: jq -c '.[]'")
            is_json = line.lstrip().startswith("{")
            yield from _objects(rest) if is_json else _table(number, (text for _, text in rest), column)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _objects(lines: Lines) -> Iterator[Row]:
    """An object that its line leaves open goes on over the lines that are indented, or close a bracket."""
    start, held = 0, list[str]()
    for number, line in chain(lines, [(0, "#")]):  # a last comment ends the last object
        line = line.lstrip("\ufeff").rstrip()  # files that were joined each bring their BOM
        if held and re.match(r'[\s"\]}]|$', line):
            held.append(line)
            continue
        if held:
            yield _object(start, "\n".join(held).strip())[0]
            held = []
        if line and not _is_comment(line):
            row, is_open = _object(number, line.lstrip())
            if is_open:
                start, held = number, [line]
            else:
                yield row


def _object(number: int, text: str) -> tuple[Row, bool]:
    """The row, and whether its text stops short."""
    try:
        fields = json.loads(text) if is_text(text) else None
    except json.JSONDecodeError as error:
        line = f"line {number + error.lineno - 1}, " if error.lineno > 1 else ""
        problem = f"it is not a JSON object ({error.msg}, at {line}column {error.colno})"
        return Row(number, problem=problem), error.pos == len(text)
    except (ValueError, RecursionError) as error:
        return Row(number, problem=f"it is not a JSON object ({error})"), False
    if isinstance(fields, dict):
        return Row(number, fields, height=text.count("\n") + 1), False
    return Row(number, problem="it is not a JSON object" if is_text(text) else NOT_TEXT), False


def _header(lines: Iterable[str], column: str) -> tuple[str, list[str], int] | None:
    """If the row that `lines` start with names `column`: its separator, its names and its count of lines."""
    fitting = []
    for mark, copy in zip(SEPARATORS, tee(islice(lines, TITLE_LINES), len(SEPARATORS)), strict=True):
        reader = csv.reader(copy, delimiter=mark, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            if folded(column) in map(folded, names := next(reader, [])):
                fitting.append((mark, names, reader.line_num))
    return max(fitting, key=lambda reading: len(reading[1]), default=None)


def _table(number: int, lines: Iterator[str], column: str) -> Iterator[Row]:
    """`number` is that of the first of `lines`."""
    top = ""
    for _ in range(TITLE_LINES):
        lines, ahead = tee(lines)
        if header := _header(ahead, column):
            break
        title, number = next(lines, ""), number + 1
        top = top or title.strip()
    else:
        raise BadFile(
            f"no column is named {column!r}. The first line is {top[:200]!r}. "
            "Name the column of messages with --input COLUMN"
        )
    del ahead  # a copy that is not read on would keep every line
    separator, written, height = header
    names = [column if folded(name) == folded(column) else name.strip() for name in written]
    if twice := next((name for index, name in enumerate(names) if name and name in names[:index]), None):
        raise BadFile(f"line {number}: two columns are named {twice!r}")
    # With one column, a comma is part of the message.
    separator = separator if len(names) > 1 else "\x1f"
    lines, raw = tee(islice(lines, height, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        before, cells, problem = reader.line_num, [], None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f'its quotation marks do not pair up ({error}). In a cell, write ""'
        source = list(islice(raw, reader.line_num - before))
        start = number + height + before
        if problem := problem or _problem(cells, source, separator, len(names)):
            yield Row(start, problem=problem)
        elif any(map(str.strip, cells)) and cells not in (written, ["```"]):
            named = {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
            yield Row(start, named, in_table=True)


def _problem(cells: list[str], source: list[str], separator: str, width: int) -> str | None:
    """What is wrong with a row that was read from the lines `source`."""
    if not all(map(is_text, cells)):
        return NOT_TEXT
    if any(cell.strip() for cell in cells[width:]):
        fix = f"Put a cell that holds {separator!r} in quotation marks"
        return f"it has {len(cells)} cells, and the header has {width}. {fix}"
    # Many programs write these with no quoting, so the marks may be plain text, and each line a row.
    may_be_plain = separator in "\t|" and all(
        0 < line.count(separator) < width for line in source if line.strip()
    )
    if may_be_plain and any(separator in cell for cell in cells):
        return 'a cell starts with ", which may or may not quote the cells after it. Save the table as CSV'
    return None
