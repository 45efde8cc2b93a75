"""A case, and the files that hold a bot's cases."""

import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.bots.resolve import beside, is_copy_of_shipped
from tuichat.evaluation.cache import digest
from tuichat.evaluation.cells import in_column
from tuichat.evaluation.rows import BadFile, Row, folded, read_rows
from tuichat.evaluation.turns import BadTurn, CaseTurn, Json, from_messages, read_calls, read_turn, read_turns
from tuichat.evaluation.values import plain
from tuichat.language.attachments import as_message
from tuichat.language.errors import TuichatError

KEYS = ("id", "input", "files", "holes", "reply", "calls", "results")
LISTED = "The cases"  # the source of those that come from no file
PRINTED = ("cut", "error", "overridden", "tokens", "seconds")
PROBLEMS_SHOWN = 10
# How the cells start in a column that holds one of a case's keys as JSON.
_JSON_CELLS = {"holes": r"\{", "calls": r"\[\s*(\{|\]$)", "results": r"(?s)\[\s*\{.*(result|error)['\"]"}
_OWN_CELLS = _JSON_CELLS | {"files": r'(?i)\[\s*"|.*\.(png|jpe?g|webp|gif|pdf)$'}


class CaseError(TuichatError):
    """A file of cases cannot be read or written."""


@dataclass(frozen=True)
class Case:
    turns: tuple[CaseTurn, ...]
    results: list[Json] = field(default_factory=list)  # for any turn, after its own
    name: str | int | None = None  # the id that the file gives it
    fields: Json = field(default_factory=dict)  # the row's others. One that is named as a hole is expected
    line: int = 0
    in_table: bool = False
    source: str = field(default=LISTED, compare=False)  # its file

    @property
    def id(self) -> str | int:
        return self.line if self.name is None else self.name

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(turn.input for turn in self.turns if turn.input is not None)

    @property
    def identity(self) -> tuple[str, ...]:
        """Its messages, with the hashes of their pictures."""
        return tuple(message + _hashes(message) for message in self.messages)

    @property
    def input(self) -> str:
        """The last message."""
        return self.turns[-1].input or ""

    @property
    def digest(self) -> str:
        """The same for duplicates."""
        return self.digests[-1]

    @property
    def digests(self) -> list[str]:
        """That of each of its starts, and then its own."""
        gist = self.gist
        return [digest(gist[: end + 1]).hex()[:20] for end in range(len(gist) or 1)]

    @property
    def gist(self) -> tuple[str, ...]:
        """The same for duplicates."""
        return tuple(map(gist_of, self.messages))

    def place(self, index: int) -> str:
        """Where that turn stands, for a message. -1 is an opening that the case does not mention."""
        return f"{Path(self.source).name}, line {self.line}" + (f", turn {index + 1}" if index >= 0 else "")

    def expected(self, names: Iterable[str]) -> Json:
        """The last turn's `holes`, with the fields that bear one of those names, but for empty cells."""
        known = {folded(name): name for name in names}
        found = {}
        for key, value in self.fields.items():
            name, dot, path = (key, "", "") if folded(key) in known else key.partition(".")
            if folded(name) in known and not (self.in_table and not value.strip()):
                found[known[folded(name)] + dot + path] = value
        return found | self.turns[-1].holes

    def turn(self, index: int, names: Iterable[str]) -> CaseTurn:
        """With all that it expects of holes of those names."""
        turn = self.turns[index]
        return replace(turn, holes=self.expected(names)) if index == len(self.turns) - 1 else turn

    def expects(self, names: Iterable[str]) -> bool:
        return any(turn.expects for turn in self.turns) or bool(self.expected(names))

    def results_for(self, index: int) -> tuple[list[Json], list[Json], list[Json]]:
        """Where that turn looks for a tool's result: in its own, then in earlier ones, then in later."""

        def of(turns: Iterable[CaseTurn]) -> list[Json]:
            return [one for turn in turns for one in (*turn.results, *(turn.calls or ()))]

        start = max(index, 0)
        earlier = self.results + of(self.turns[:start])
        return of(self.turns[start : index + 1]), earlier, of(self.turns[index + 1 :])

    def as_json(self) -> Json:
        """With no `turns`, if only the last has anything to say."""
        *earlier, last = self.turns
        own: Json
        if last.given or any(turn.expects or turn.given or turn.files for turn in earlier):
            own, results = {"turns": [turn.as_json() for turn in self.turns]}, self.results
        else:
            sent = [as_message(message).words for message in self.messages]
            own = last.as_json() | {"input": sent[0] if len(sent) == 1 else sent}
            results = self.results + [one for turn in self.turns for one in turn.results]
        named = {} if self.name is None else {"id": self.name}
        return named | own | ({"results": results} if results else {}) | self.fields


# A file; or cases, each a `Case` or an object as a file has it; or None for the bot's own.
Cases = str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]] | None


def gist_of(message: str) -> str:
    """The message without its case, its spacing, and the marks that end a word, as in "Well, hello!"."""
    text = unicodedata.normalize("NFC", message).casefold().replace("’", "'")
    return " ".join(word.rstrip(".,;:!?…。！？؟।") or word for word in text.split()) + _hashes(message)


def _hashes(message: str) -> str:
    return "".join(f"\n{image.digest}" for image in as_message(message).images)


def cases_path(bot: Path) -> Path:
    """Where the bot's cases are pinned: beside it, or for a shipped bot among the user's own bots."""
    return beside(bot, ".cases.jsonl")


def files_folder(cases: Path) -> Path:
    """Where the pictures of pinned cases are kept: `shop.files`, beside `shop.cases.jsonl`."""
    return cases.with_name(cases.name.removesuffix(".cases.jsonl") + ".files")


def score_path(bot: Path) -> Path:
    """Where the bot's own `score` is, if it has one."""
    return bot.with_name(f"{bot.stem}.score.py")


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
            return cases_in(read_rows(lines, column), column, str(path), path.parent)
    except OSError as error:
        raise CaseError(f"Cannot read {path}: {error.strerror}.") from None
    except BadFile as error:
        raise CaseError(f"{path.name}, {error}.") from None


def load_cases(given: Cases, bot: Path, column: str) -> tuple[Path | None, list[Case]]:
    """Their file, if they have one, and at least one case. In a list, a case's place stands for its line."""
    if given is None or isinstance(given, str | os.PathLike):
        if not (path := find_cases(bot) if given is None else Path(given).expanduser().absolute()):
            raise CaseError(f"{bot.name} has no cases. Write them in {cases_path(bot)}, or name a file.")
        found = read_cases(path, column)
    else:
        path, listed = None, list(enumerate(given, 1))
        rows = (Row(at, plain(dict(one))) for at, one in listed if not isinstance(one, Case))
        read = iter(cases_in(rows, column, LISTED))
        found = [
            replace(one, line=one.line or at) if isinstance(one, Case) else next(read) for at, one in listed
        ]
    if not found:
        raise CaseError(f"There are no cases in {path or 'the list'}.")
    return path, found


def cases_in(rows: Iterable[Row], column: str, source: str, folder: Path = Path()) -> list[Case]:
    """`source` names them in messages. The paths of their files start from `folder`."""
    cases, problems = [], []
    lines: dict[str | int, int] = {}
    rows = list(rows)
    own_columns = {key for row in rows if row.in_table for key in row.fields if _is_own(key, row.fields[key])}
    for row in rows:
        try:
            case = _case(row, column, own_columns, folder)
            if case.name is not None and lines.setdefault(case.name, row.line) != row.line:
                raise ValueError(f"line {lines[case.name]} has the id {case.name!r} too")
            cases.append(replace(case, source=source))
        except ValueError as error:
            turn = f", turn {error.number}" if isinstance(error, BadTurn) else ""
            problems.append(f"{Path(source).name}, line {row.line}{turn}: {error}.")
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


def _case(row: Row, column: str, own_columns: Collection[str], folder: Path) -> Case:
    fields = dict(row.fields)
    # Beside the column of messages, fields of these names are the user's, unless they do hold turns.
    form = next((key for key in (column, "turns", "messages") if key in fields), column)
    if form == column and _holds_objects(fields.get("turns"), "input"):
        raise ValueError(f"it has both {column!r} and 'turns'")
    listed = fields.pop(form, None)
    own = _from_cells(fields, own_columns) if row.in_table else _from_object(fields)
    if not isinstance(own.get("id"), str | int | None):
        raise ValueError("'id' must be a text or a whole number")
    results = read_calls("results", own.pop("results", None)) or []
    name = own.pop("id", None)
    if form == "turns":
        if stray := next((key for key, value in own.items() if value is not None), None):
            raise ValueError(f"{stray!r} belongs in one of its 'turns'")
        turns = read_turns(listed, folder)
    else:
        if _holds_objects(listed):
            *earlier, last = from_messages(listed)
        elif own.get("files") and listed in (None, ""):
            earlier, last = [], {}
        else:
            sent: list[Any] = [*messages_in(row, form)] or [[]]
            *earlier, last = ({"input": text} for text in sent)
        stated = {key: value for key, value in own.items() if value is not None}
        turns = tuple(read_turn(one, folder) for one in [*earlier, last | stated])
    return Case(turns, results, name, fields, row.line, row.in_table)


def _holds_objects(value: Any, key: str | None = None) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) and (not key or key in one) for one in value)


def _from_object(fields: Json) -> Json:
    """Takes a case's own keys out of a JSON row."""
    own = {key: fields.pop(key, None) for key in KEYS}
    if fields.keys() >= set(PRINTED[:2]):  # by `run --each`, which may pass any field through
        for key in PRINTED:
            fields.pop(key, None)
        return own
    for key in fields:
        if near := get_close_matches(key.casefold(), ("holes", "reply", "calls"), 1, 0.85):
            raise ValueError(f"{key!r} is no key of a case: write {near[0]!r}")
    return own


def _is_own(column: str, cell: str) -> bool:
    """Does the cell show that its column is a key of a case? One named `results` is often the user's."""
    return folded(column) in KEYS and bool(re.match(_OWN_CELLS.get(folded(column), ""), cell.strip()))


def _from_cells(fields: Json, columns: Collection[str]) -> Json:
    """Takes a case's own keys out of a table's row."""
    own = {folded(key): fields.pop(key).strip() for key in list(fields) if key in columns}
    for key, cell in own.items():
        if not cell:
            own[key] = None
        elif key in _JSON_CELLS or re.match(
            r"\[" if key == "files" else r'\{\s*"(contains|regex|one_of)"', cell
        ):
            try:
                own[key] = json.loads(cell)
            except ValueError:
                raise ValueError(f"the cell of {key!r} is not JSON") from None
    return own
