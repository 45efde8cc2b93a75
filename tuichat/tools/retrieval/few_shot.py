"""Finds the turns of a bot's cases that are most like a message, for few-shot text."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.evaluation.cases import LISTED, Case, CaseError, find_cases, gist_of, read_cases
from tuichat.evaluation.judging import HoleNames
from tuichat.evaluation.trial import Trial, current_trial
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import first_of
from tuichat.language.errors import ToolError
from tuichat.language.scope import BotFiles, current_scope
from tuichat.language.tools import tool
from tuichat.text import as_text
from tuichat.threads import Job
from tuichat.tools.retrieval import encoder
from tuichat.tools.retrieval.index import indexed

FILES_KEPT = 8  # in memory
BLOCK = 64  # neighbouring turns that are compared with all others at once


@dataclass(frozen=True)
class Example:
    """A turn of a case."""

    input: str
    holes: dict[str, Any]
    reply: str | None = None  # if the case gives all of it
    previous_reply: str | None = None  # the one before `input`, likewise


@dataclass(frozen=True)
class _Entry:
    case: Case
    index: int  # of the turn
    gist: tuple[str, ...]  # of the messages up to it
    question: tuple[str, str]  # the gists of the reply before its message, and of that message


def _entries(case: Case) -> Iterator[_Entry]:
    """The turns that expect something. The last one's expectations may be among the case's fields."""
    gist, has_opening = case.gist, case.turns[0].input is None
    for index, turn in enumerate(case.turns):
        if turn.input is not None and (turn.expects or (index == len(case.turns) - 1 and case.fields)):
            so_far = gist[: index + 1 - has_opening]
            yield _Entry(case, index, so_far, (gist_of(_previous_reply(case, index) or ""), so_far[-1]))


def _whole_reply(turn: CaseTurn) -> str | None:
    texts = map(first_of, (turn.reply, turn.holes.get("answer"), turn.given.get("answer")))
    return next((text for text in texts if isinstance(text, str)), None)


def _previous_reply(case: Case, index: int) -> str | None:
    return _whole_reply(case.turns[index - 1]) if index else None


class _Library:
    """One version of a file of cases. Of duplicates the last counts, since a correction is pinned later."""

    def __init__(self, cases: Sequence[Case], path: Path, job: Job) -> None:
        latest = {(entry.gist, entry.question): entry for case in cases for entry in _entries(case)}
        # Turns that begin alike and expect the same would make the same example.
        alike = {(one.question, _label(one)): one for one in latest.values()}
        self.entries = list(alike.values())
        texts = [as_text(one.case.turns[one.index].input or "") for one in self.entries]
        self._places = {text: place for place, text in enumerate(texts)}
        self._vectors = indexed(path, texts, "Indexing cases", job) if texts else np.empty((0, 0), np.float32)
        # A run asks about its cases in order, and one product for a block costs little more than for one.
        self._block = lru_cache(4)(lambda at: self._vectors[at * BLOCK : (at + 1) * BLOCK] @ self._vectors.T)

    def by_likeness(self, message: str, job: Job) -> Iterator[_Entry]:
        """The nearest first. Sorts only as many as are taken."""
        if not self.entries:
            return
        if (place := self._places.get(message)) is None:
            scores = self._vectors @ encoder.embed([message], job)[0]
        else:
            scores = self._block(place // BLOCK)[place % BLOCK].copy()
        for _ in self.entries:
            yield self.entries[best := int(scores.argmax())]
            scores[best] = -np.inf


def _label(entry: _Entry) -> str:
    turn = entry.case.turns[entry.index]
    return repr((turn.holes, turn.reply, entry.case.fields))


_libraries: dict[tuple[Path, str], tuple[object, _Library]] = {}  # the one used longest ago first
_reading = threading.Lock()


@tool(read_only=True, timeout=encoder.TIMEOUT)
async def examples(
    message: str, count: int = 6, cases: str | Path | None = None, input: str = "input"
) -> list[Example]:
    """The turns of cases that are most like the message, the nearest last.

    `cases` is a file beside the bot, and `input` its column of messages. By default they are the bot's own.
    """
    if not isinstance(message, str) or not isinstance(count, int) or count < 0:
        raise ToolError(f"examples takes a text and a count from 0, not {message!r:.80} and {count!r}.")
    scope, trial = current_scope(), current_trial()
    files = scope.files or BotFiles(Path.cwd())
    if cases is not None:
        path: Path | None = files.folder / Path(cases).expanduser()
    elif scope.bot:
        path = find_cases(scope.bot) or (find_cases(trial.original) if trial and trial.original else None)
    else:
        raise ToolError("Outside a bot, examples needs a file: cases=PATH.")
    listed = trial.examples if trial else None
    if listed is not None and (cases is None or any(path == Path(one.source) for one in listed[:1])):
        path = files.folder / LISTED  # which only names their index
    else:
        listed = None
    if path is None or not count:
        return []
    found = await encoder.in_background(partial(_nearest, path, input, listed, message, count, trial))
    has_fields = any(one.case.fields for one in found)
    names = HoleNames.of(scope.bot, files).literal if scope.bot and has_fields else ()
    return [_example(one.case, one.index, frozenset(names)) for one in found]


def _example(case: Case, index: int, names: frozenset[str]) -> Example:
    """Where no column is named as one of the bot's holes, all are given."""
    turn = case.turn(index, names)
    holes = turn.holes or case.turn(index, case.fields if case.in_table else ()).holes
    return Example(turn.input or "", first_of(holes), _whole_reply(turn), _previous_reply(case, index))


def _nearest(
    path: Path,
    column: str,
    listed: Sequence[Case] | None,
    message: str,
    count: int,
    trial: Trial | None,
    job: Job,
) -> list[_Entry]:
    ranked = _library(path, column, listed, job).by_likeness(as_text(message), job)
    own = trial.case.gist if trial else ()
    questions = {entry.question for entry in _entries(trial.case)} if trial else set()

    def is_own(entry: _Entry) -> bool:
        """Is it from the dialogue under test, from its start or its sequel, or a copy of one of its turns?"""
        return bool(own) and (entry.gist[: len(own)] == own[: len(entry.gist)] or entry.question in questions)

    return list(islice(filterfalse(is_own, ranked), count))[::-1]


def _library(path: Path, column: str, listed: Sequence[Case] | None, job: Job) -> _Library:
    with _reading:
        try:
            stamp: object = listed
            if listed is None:
                status = path.stat()
                stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            known = _libraries.pop((path, column), None)
            if known and (known[0] is stamp or (listed is None and known[0] == stamp)):
                library = known[1]
            else:
                library = _Library(read_cases(path, column) if listed is None else listed, path, job)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
        except CaseError as error:
            raise ToolError(str(error)) from None
        _libraries[path, column] = stamp, library
        if len(_libraries) > FILES_KEPT:
            del _libraries[next(iter(_libraries))]
        return library
