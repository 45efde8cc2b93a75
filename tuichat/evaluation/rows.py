"""Reads JSON Lines, CSV and TSV as rows of named fields, a line at a time. The text tells which it is."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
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
        if line.strip() and not (_is_comment(line) and _header(line, column) is None):
            rest = chain([(number, line)], numbered)
            if re.match(r"\s*\[\s*($|[{\]])", line):
                raise BadFile(f"line {number}: this is one JSON array. Give an object a line: jq -c '.[]'")
            yield from _objects(rest) if line.lstrip().startswith("{") else _table(rest, column)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _objects(lines: Lines) -> Iterator[Row]:
    for number, line in lines:
        line = line.lstrip("\ufeff").strip()  # files that were joined each bring their BOM
        if not line or _is_comment(line):
            continue
        try:
            fields = json.loads(line) if is_text(line) else None
        except (ValueError, RecursionError) as error:
            where = (
                f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            )
            yield Row(number, problem=f"it is not a JSON object on one line ({where})")
            continue
        if isinstance(fields, dict):
            yield Row(number, fields)
        else:
            yield Row(number, problem="it is not a JSON object" if is_text(line) else NOT_TEXT)


def _header(line: str, column: str) -> tuple[str, list[str]] | None:
    """The separator and the names, if this line names `column`."""
    readings = [
        (mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True))) for mark in SEPARATORS
    ]
    fitting = [(mark, names) for mark, names in readings if folded(column) in map(folded, names)]
    return max(fitting, key=lambda reading: len(reading[1]), default=None)


def _table(lines: Lines, column: str) -> Iterator[Row]:
    first = ""
    for number, line in islice(lines, TITLE_LINES):  # noqa: B007
        first = first or line.strip()
        if header := _header(line, column):
            break
    else:
        raise BadFile(
            f"no column is named {column!r}. The first line is {first[:200]!r}. "
            "Name the column of messages with --input COLUMN"
        )
    separator, written = header
    names = [column if folded(name) == folded(column) else name.strip() for name in written]
    if twice := next((name for index, name in enumerate(names) if name and name in names[:index]), None):
        raise BadFile(f"line {number}: two columns are named {twice!r}")
    # With one column, a comma is part of the message.
    separator = separator if len(names) > 1 else "\x1f"
    reader = csv.reader((line for _, line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start = number + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield Row(start, problem=f'its quotation marks do not pair up ({error}). In a cell, write ""')
            continue
        if not all(map(is_text, cells)):
            yield Row(start, problem=NOT_TEXT)
        elif any(cell.strip() for cell in cells[len(names) :]):
            problem = f"it has {len(cells)} cells, and the header has {len(names)}"
            yield Row(start, problem=f"{problem}. Put a cell that holds {separator!r} in quotation marks")
        elif any(map(str.strip, cells)) and cells not in (written, ["```"]):
            cells += [""] * (len(names) - len(cells))
            yield Row(
                start, {name: cell for name, cell in zip(names, cells, strict=False) if name}, None, True
            )
