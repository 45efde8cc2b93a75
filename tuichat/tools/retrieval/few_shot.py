"""Finds the turns of a bot's cases that are most like a message, for few-shot text."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.evaluation.cases import LISTED, Case, CaseError, find_cases, gist_of, read_cases
from tuichat.evaluation.judging import HoleNames
from tuichat.evaluation.trial import ListedCases, current_trial
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import first_of
from tuichat.language.attachments import as_message
from tuichat.language.errors import ToolError
from tuichat.language.images import Picture
from tuichat.language.scope import BotFiles, current_scope
from tuichat.language.tools import tool
from tuichat.text import as_text
from tuichat.threads import Job
from tuichat.tools.retrieval import encoder
from tuichat.tools.retrieval.index import indexed

FILES_KEPT = 8  # in memory
BLOCK = 64  # neighbouring turns that are compared with all others at once

_reading = threading.Lock()  # so that a file is read and indexed once


@dataclass(frozen=True)
class Example:
    """A turn of a case."""

    input: str
    holes: dict[str, Any]
    reply: str | None = None  # if the case gives all of it
    previous_reply: str | None = None  # the one before `input`, likewise
    images: tuple[Picture, ...] = ()

    def __post_init__(self) -> None:
        if self.images:  # so that `user(example.input)` keeps them
            object.__setattr__(self, "input", as_message(str(self.input), self.images))


@dataclass(frozen=True)
class _Entry:
    """A turn that expects something."""

    case: Case
    index: int
    previous_reply: str | None
    gist: tuple[str, ...]  # of the messages up to it

    @property
    def turn(self) -> CaseTurn:
        return self.case.turns[self.index]

    @property
    def question(self) -> tuple[str, str]:
        return gist_of(self.previous_reply or ""), self.gist[-1]

    def example(self, names: Collection[str]) -> Example:
        """Where no column is named as one of the bot's holes, all are given."""
        case, turn = self.case, self.case.turn(self.index, names)
        holes = turn.holes or case.turn(self.index, case.fields if case.in_table else ()).holes
        message = as_message(turn.input or "")
        return Example(str(message), first_of(holes), _whole_reply(turn), self.previous_reply, message.images)


def _entries(case: Case) -> Iterator[_Entry]:
    gist, before = tuple[str, ...](), None
    for index, turn in enumerate(case.turns):
        if turn.input is not None:
            gist += (gist_of(turn.input),)
            if turn.expects or (index == len(case.turns) - 1 and case.fields):  # which may name holes
                yield _Entry(case, index, before, gist)
        before = _whole_reply(turn)


def _whole_reply(turn: CaseTurn) -> str | None:
    texts = map(first_of, (turn.reply, turn.holes.get("answer"), turn.given.get("answer")))
    return next((text for text in texts if isinstance(text, str)), None)


class _Library:
    """The turns of some cases. Of duplicates the last counts, since a correction is pinned later."""

    def __init__(self, cases: Sequence[Case], path: Path) -> None:
        latest = {(one.gist, one.question): one for case in cases for one in _entries(case)}.values()
        # Turns that begin alike and expect the same would make the same example.
        alike = {
            (one.question, repr((one.turn.holes, one.turn.reply, one.case.fields))): one for one in latest
        }
        self._entries, self._path = list(alike.values()), path
        self._texts = [as_text(one.turn.input or "") for one in self._entries]
        self._places = {text: place for place, text in enumerate(self._texts)}
        self._vectors: encoder.Vectors = np.empty((0, 0), np.float32)
        # A run asks about its cases in order, and one product for a block costs little more than for one.
        self._block = lru_cache(4)(lambda at: self._vectors[at * BLOCK : (at + 1) * BLOCK] @ self._vectors.T)

    def by_likeness(self, message: str, job: Job) -> Iterator[_Entry]:
        """The nearest first. Sorts only as many as are taken."""
        if not self._entries:
            return
        if not self._vectors.size:
            self._vectors = indexed(self._path, self._texts, "Indexing cases", job)
        if (place := self._places.get(message)) is None:
            scores = self._vectors @ encoder.embed([message], job)[0]
        else:
            scores = self._block(place // BLOCK)[place % BLOCK].copy()
        for _ in self._entries:
            yield self._entries[best := int(scores.argmax())]
            scores[best] = -np.inf


@lru_cache(FILES_KEPT)
def _library(path: Path, column: str, version: ListedCases | tuple[int, ...]) -> _Library:
    return _Library(version.cases if isinstance(version, ListedCases) else read_cases(path, column), path)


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
    if listed and (cases is None or any(path == Path(one.source) for one in listed.cases[:1])):
        path = files.folder / LISTED  # which only names their index
    else:
        listed = None
    if path is None or not count:
        return []
    own = trial.case.gist if trial else ()
    questions = {entry.question for entry in _entries(trial.case)} if trial else set()

    def is_own(entry: _Entry) -> bool:
        """Is it from the dialogue under test, from its start or its sequel, or a copy of one of its turns?"""
        return bool(own) and (entry.gist[: len(own)] == own[: len(entry.gist)] or entry.question in questions)

    def nearest(job: Job) -> list[_Entry]:
        with _reading:
            ranked = _library(path, input, listed or _version(path)).by_likeness(as_text(message), job)
            return list(islice(filterfalse(is_own, ranked), count))

    try:
        found = await encoder.in_background(nearest)
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
    except CaseError as error:
        raise ToolError(str(error)) from None
    has_fields = any(one.case.fields for one in found)
    names = HoleNames.of(scope.bot, files).literal if scope.bot and has_fields else ()
    return [one.example(names) for one in reversed(found)]


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
