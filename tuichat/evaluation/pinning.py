"""Makes a case of a turn, and adds it to a bot's cases."""

import fcntl
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from tuichat.evaluation.cases import Case, CaseError, cases_in, cases_path, find_cases
from tuichat.evaluation.conversations import listed
from tuichat.evaluation.judging import likeliest
from tuichat.evaluation.kept import results_in
from tuichat.evaluation.rows import BadFile, read_rows
from tuichat.evaluation.values import plain
from tuichat.journal.records import HoleRecord, ToolRecord, Turn
from tuichat.language.attachments import split_files

ID_WORDS = 4


def hole_values(turn: Turn, values: Mapping[str, Any]) -> dict[str, Any]:
    """What each hole of the turn could be pinned to, as JSON. `values` is from `Chat.values`.

    A distribution gives its likeliest option, and a hole that has no value there gives its text.
    """
    found = {}
    for hole in _holes(turn):
        value = values.get(hole.name, hole.text)
        found[hole.name] = plain(likeliest(value) if hole.shape.startswith("distribution") else value)
    return {name: value.strip() if isinstance(value, str) else value for name, value in found.items()}


def set_by_hand(turn: Turn) -> list[str]:
    return list(dict.fromkeys(hole.name for hole in _holes(turn) if hole.ending == "set"))


def _holes(turn: Turn) -> list[HoleRecord]:
    return [record for record in turn.without_losers if isinstance(record, HoleRecord) and record.succeeded]


def case_from(
    path: Sequence[Turn],
    values: Mapping[str, Any],
    holes: Collection[str] | None = None,
    reply: bool | str | dict[str, str] = False,
    calls: bool = False,
) -> Case:
    """The case for the last turn of `path`, which starts at the conversation's opening.

    `holes` names those that must hold: by default, those that were set by hand. `reply` is True for the whole
    reply, or an expectation as a case writes it.
    """
    turn = path[-1]
    heard = [one for one in path[:-1] if one.status == "done"] + [turn]  # a script forgets the others
    wanted = set_by_hand(turn) if holes is None else holes
    return Case(
        tuple(one.message for one in heard if one.message is not None),
        {name: value for name, value in hole_values(turn, values).items() if name in wanted},
        turn.reply if reply is True else reply or None,
        listed([one for one in turn.records if isinstance(one, ToolRecord)]) if calls else None,
        results_in(heard),
    )


def pin(bot: Path, case: Case) -> tuple[Path, Case]:
    """Appends the case to the bot's file. Returns that file, and the case with its id and line.

    No byte of the file changes. The first pin for a shipped bot copies the shipped cases.
    """
    path, source = cases_path(bot), find_cases(bot)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", buffering=0, opener=partial(os.open, mode=0o600)) as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            before = file.read()
            copied = source.read_bytes() if source and source != path and not before else b""
            case, added = _appended(before + copied, case, path)
            try:
                data = memoryview(copied + added)
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(len(before))  # half a line would spoil the file
                raise
    except OSError as error:
        raise CaseError(f"Cannot write {path}: {error.strerror}.") from None
    return path, case


def _appended(content: bytes, case: Case, path: Path) -> tuple[Case, bytes]:
    """The case as it will be read back, and the bytes to add: none, if the file has it already."""
    text = content.decode("utf-8-sig", "surrogateescape")
    lines = re.split(r"\r\n|\r|\n", text)
    try:
        rows = list(read_rows(lines, "input"))
    except BadFile as error:
        raise CaseError(f"Nothing was pinned: {path.name}, {error}.") from None
    if any(row.in_table for row in rows):
        raise CaseError(f"Nothing was pinned: {path.name} holds a table, not JSON Lines.")
    for row in rows:
        if {key: value for key, value in row.fields.items() if key != "id"} == case.as_json():
            return replace(case, name=row.fields.get("id"), line=row.line), b""
    words = re.findall(r"\w{1,20}", split_files(case.input)[1].casefold())[:ID_WORDS]
    stem = str(case.name or "-".join(words) or "case")
    taken = {str(row.fields.get("id")) for row in rows}
    name = next(one for number in count(1) if (one := stem + f"-{number}" * (number > 1)) not in taken)
    line = json.dumps(replace(case, name=name).as_json(), ensure_ascii=False)
    cases_in(read_rows([line], "input"), "input", "Nothing was pinned: the case")
    end = "\r\n" if "\r\n" in text else "\n"
    is_open = bool(lines[-1])
    added = (end * is_open + line + end).encode(errors="backslashreplace")
    return replace(case, name=name, line=len(lines) + is_open), added
