"""Finds a bot's cases that are most like a message, for few-shot text."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.evaluation.cases import Case, CaseError, find_cases, gist_of, read_cases
from tuichat.evaluation.judging import HoleNames
from tuichat.evaluation.trial import current_trial
from tuichat.language.errors import ToolError
from tuichat.language.scope import BotFiles, current_scope
from tuichat.language.tools import tool
from tuichat.text import as_text
from tuichat.threads import Job
from tuichat.tools.retrieval import encoder
from tuichat.tools.retrieval.index import indexed

FILES_KEPT = 8  # in memory
BLOCK = 64  # neighbouring cases that are compared with all others at once


@dataclass(frozen=True)
class Example:
    input: str  # the case's last message
    holes: dict[str, Any]
    reply: str | None = None  # if the case gives all of it


class _Library:
    """One version of a file of cases. Of duplicates the last counts, since a correction is pinned later."""

    def __init__(self, path: Path, column: str, job: Job) -> None:
        latest = {case.gist: case for case in read_cases(path, column) if case.messages}.values()
        # Chats that end alike and expect the same would make the same example.
        alike = {(one.gist[-1], repr((one.holes, one.fields, one.reply))): one for one in latest}
        self.cases = list(alike.values())
        texts = [as_text(case.input) for case in self.cases]
        self._places = {text: place for place, text in enumerate(texts)}
        self._vectors = indexed(path, texts, "Indexing cases", job) if texts else np.empty((0, 0), np.float32)
        # A run asks about its cases in order, and one product for a block costs little more than for one.
        self._block = lru_cache(4)(lambda at: self._vectors[at * BLOCK : (at + 1) * BLOCK] @ self._vectors.T)

    def by_likeness(self, message: str, job: Job) -> Iterator[Case]:
        """The nearest first. Sorts only as many as are taken."""
        if not self.cases:
            return
        if (place := self._places.get(message)) is None:
            scores = self._vectors @ encoder.embed([message], job)[0]
        else:
            scores = self._block(place // BLOCK)[place % BLOCK].copy()
        for _ in self.cases:
            yield self.cases[best := int(scores.argmax())]
            scores[best] = -np.inf


_libraries: dict[tuple[Path, str], tuple[object, _Library]] = {}  # the one used longest ago first
_reading = threading.Lock()


@tool(read_only=True, timeout=encoder.TIMEOUT)
async def examples(
    message: str, count: int = 6, cases: str | Path | None = None, input: str = "input"
) -> list[Example]:
    """The cases that are most like the message, the nearest last.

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
    if path is None or not count:
        return []
    tested = trial.case if trial else None
    found = await encoder.in_background(partial(_nearest, path, input, message, count, tested))
    names = HoleNames.of(scope.bot, files).literal if scope.bot and any(one.fields for one in found) else ()
    return [_example(case, frozenset(names)) for case in found]


def _example(case: Case, names: frozenset[str]) -> Example:
    """Where no column is named as one of the bot's holes, all are given."""
    holes = case.expected(names) or case.expected(case.fields if case.in_table else ())
    return Example(case.input, holes, case.reply if isinstance(case.reply, str) else None)


def _nearest(path: Path, column: str, message: str, count: int, tested: Case | None, job: Job) -> list[Case]:
    ranked = _library(path, column, job).by_likeness(as_text(message), job)
    own = tested and gist_of(tested.input)
    return list(islice((case for case in ranked if gist_of(case.input) != own), count))[::-1]


def _library(path: Path, column: str, job: Job) -> _Library:
    with _reading:
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            known = _libraries.pop((path, column), None)
            library = known[1] if known and known[0] == stamp else _Library(path, column, job)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
        except CaseError as error:
            raise ToolError(str(error)) from None
        _libraries[path, column] = stamp, library
        if len(_libraries) > FILES_KEPT:
            del _libraries[next(iter(_libraries))]
        return library
