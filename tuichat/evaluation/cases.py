"""A case, and the files that hold a bot's cases."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.bots.resolve import is_copy_of_shipped, is_shipped
from tuichat.evaluation.cells import in_column
from tuichat.evaluation.rows import BadFile, Row, folded, read_rows
from tuichat.language.errors import TuichatError

SUFFIX = ".cases.jsonl"
KEYS = ("id", "input", "holes", "reply", "calls", "results")
PRINTED = ("cut", "error", "overridden", "tokens", "seconds")
PROBLEMS_SHOWN = 10
# How the cells start in a column that holds one of a case's keys as JSON.
_JSON_CELLS = {"holes": r"\{", "calls": r"\[\s*(\{|\]$)", "results": r"(?s)\[\s*\{.*(result|error)['\"]"}

Json = dict[str, Any]


class CaseError(TuichatError):
    """A file of cases cannot be read or written."""


@dataclass(frozen=True)
class Case:
    """Messages, and what the last turn must give. Expectations are JSON, as the file has them."""

    messages: tuple[str, ...]
    holes: Json = field(default_factory=dict)
    reply: str | Json | None = None
    calls: list[Json] | None = None  # None: any calls will do
    results: list[Json] = field(default_factory=list)  # that stand in for its tools
    name: str | int | None = None  # the id that the file gives it
    fields: Json = field(default_factory=dict)  # the row's others. One that is named as a hole is expected
    line: int = 0
    in_table: bool = False

    @property
    def id(self) -> str | int:
        return self.line if self.name is None else self.name

    @property
    def input(self) -> str:
        """The last message."""
        return self.messages[-1] if self.messages else ""

    def expected(self, names: Iterable[str]) -> Json:
        """`holes`, with the other fields that bear one of those names. An empty cell expects nothing."""
        known = {folded(name): name for name in names}
        found = {}
        for key, value in self.fields.items():
            name, dot, path = (key, "", "") if folded(key) in known else key.partition(".")
            if folded(name) in known and not (self.in_table and not value.strip()):
                found[known[folded(name)] + dot + path] = value
        return found | self.holes

    def expects(self, names: Iterable[str]) -> bool:
        return bool(self.expected(names)) or self.reply is not None or self.calls is not None

    @property
    def gist(self) -> tuple[str, ...]:
        """The same for duplicates."""
        return tuple(map(gist_of, self.messages))

    def as_json(self) -> Json:
        sent = self.input if len(self.messages) == 1 else list(self.messages)
        values = (self.name, sent, self.holes or None, self.reply, self.calls, self.results or None)
        return {
            key: value for key, value in zip(KEYS, values, strict=True) if value is not None
        } | self.fields


def gist_of(message: str) -> str:
    """The message without its case, its spacing, and the marks that end a word, as in "Well, hello!"."""
    text = unicodedata.normalize("NFC", message).casefold().replace("’", "'")
    return " ".join(word.rstrip(".,;:!?…。！？؟।") or word for word in text.split())


def cases_path(bot: Path) -> Path:
    """Where the bot's cases are pinned: beside it, or for a shipped bot among the user's own bots."""
    return (paths.user_bots() if is_shipped(bot) else bot.parent) / f"{bot.stem}{SUFFIX}"


def find_cases(bot: Path) -> Path | None:
    """The file of the bot's cases. A shipped bot, or the user's copy of one, starts with those shipped."""
    own = cases_path(bot)
    if own.is_file():
        return own
    shipped = paths.SHIPPED_BOTS / own.name
    is_named = own.parent.resolve() == paths.user_bots().resolve()
    return shipped if is_named and shipped.is_file() and is_copy_of_shipped(bot) else None


def read_cases(path: Path, column: str = "input") -> list[Case]:
    """Every case, or a `CaseError` that names the bad lines."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
            return cases_in(read_rows(lines, column), column, path.name)
    except OSError as error:
        raise CaseError(f"Cannot read {path}: {error.strerror}.") from None
    except BadFile as error:
        raise CaseError(f"{path.name}, {error}.") from None


def cases_in(rows: Iterable[Row], column: str, source: str) -> list[Case]:
    cases, problems = [], []
    lines: dict[str | int, int] = {}
    rows = list(rows)
    own_columns = {key for row in rows if row.in_table for key in row.fields if _is_own(key, row.fields[key])}
    for row in rows:
        try:
            case = _case(row, column, own_columns)
            if case.name is not None and lines.setdefault(case.name, row.line) != row.line:
                raise ValueError(f"line {lines[case.name]} has the id {case.name!r} too")
            cases.append(case)
        except ValueError as error:
            problems.append(f"{source}, line {row.line}: {error}.")
    if len(problems) > PROBLEMS_SHOWN:
        problems[PROBLEMS_SHOWN:] = [f"{len(problems) - PROBLEMS_SHOWN:,} more lines are bad."]
    if problems:
        raise CaseError("\n".join(problems))
    for name in cases[0].fields if cases and cases[0].in_table else ():
        for case, cell in zip(cases, in_column([case.fields[name] for case in cases]), strict=True):
            case.fields[name] = cell
    return cases


def messages_in(row: Row, column: str) -> tuple[str, ...]:
    """Raises `ValueError`, with what is wrong with the row."""
    if row.problem:
        raise ValueError(row.problem)
    if column not in row.fields:
        has = ", ".join(map(repr, row.fields)) or "no keys"
        raise ValueError(f"it has no {column!r}, but {has}. Name the field of messages with --input FIELD")
    given = row.fields[column]
    messages = given if isinstance(given, list) else [given]
    if any(type(message) not in (str, int, float) for message in messages):
        raise ValueError(f"{column!r} must be a text or a list of texts")
    texts = tuple(str(message).strip() if row.in_table else str(message) for message in messages)
    if not all(map(str.strip, texts)):
        raise ValueError(f"{column!r} is empty")
    return texts


def _case(row: Row, column: str, own_columns: Collection[str]) -> Case:
    messages = tuple(unicodedata.normalize("NFC", text) for text in messages_in(row, column))
    fields = {key: value for key, value in row.fields.items() if key != column}
    own = _from_cells(fields, own_columns) if row.in_table else {key: fields.pop(key, None) for key in KEYS}
    if fields.keys() >= set(PRINTED[:2]):  # by `run --each`, which may pass any field through
        fields = {key: value for key, value in fields.items() if key not in PRINTED}
    elif not row.in_table:
        for key in fields:
            if near := get_close_matches(key.casefold(), ("holes", "reply", "calls"), 1, 0.85):
                raise ValueError(f"{key!r} is no key of a case: write {near[0]!r}")
    if not isinstance(own.get("id"), str | int | None):
        raise ValueError("'id' must be a text or a whole number")
    if not isinstance(own.get("holes"), dict | None):
        raise ValueError("""'holes' must be an object, such as {"intent": "refund"}""")
    return Case(
        messages,
        own.get("holes") or {},
        _reply(own.get("reply")),
        _calls("calls", own.get("calls")),
        _calls("results", own.get("results")) or [],
        own.get("id"),
        fields,
        row.line,
        row.in_table,
    )


def _is_own(column: str, cell: str) -> bool:
    """Does the cell show that its column is a key of a case? One named `results` is often the user's."""
    return folded(column) in KEYS and bool(re.match(_JSON_CELLS.get(folded(column), ""), cell.strip()))


def _from_cells(fields: Json, columns: Collection[str]) -> Json:
    """Takes a case's own keys out of a table's row."""
    own = {folded(key): fields.pop(key).strip() for key in list(fields) if key in columns}
    for key, cell in own.items():
        if not cell:
            own[key] = None
        elif key in _JSON_CELLS or re.match(r'\{\s*"(contains|regex)"', cell):
            try:
                own[key] = json.loads(cell)
            except ValueError:
                raise ValueError(f"the cell of {key!r} is not JSON") from None
    return own


def _reply(reply: Any) -> str | Json | None:
    if type(reply) in (int, float):
        return str(reply)
    if isinstance(reply, str | None):
        return reply
    is_test = isinstance(reply, Mapping) and reply and reply.keys() <= {"contains", "regex"}
    if not is_test or not all(isinstance(text, str) for text in reply.values()):
        raise ValueError("""'reply' must be a text, {"contains": TEXT} or {"regex": PATTERN}""")
    try:
        re.compile(reply.get("regex", ""))
    except (re.error, OverflowError) as error:
        raise ValueError(f"the reply's regex is invalid: {error}") from None
    return dict(reply)


def _calls(key: str, calls: Any) -> list[Json] | None:
    def is_call(call: Any) -> bool:
        return (
            isinstance(call, dict)
            and call.keys() <= {"name", "arguments", "result", "exact", "error", "types"}
            and isinstance(call.get("name"), str)
            and isinstance(call.get("arguments", {}), dict)
            and isinstance(call.get("types", []), list)
        )

    if calls is None or (isinstance(calls, list) and all(map(is_call, calls))):
        return calls
    result = ', "result": ...' if key == "results" else ""
    raise ValueError(f"""{key!r} must be a list of {{"name": TOOL, "arguments": {{...}}{result}}}""")
