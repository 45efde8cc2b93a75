"""Finds a bot's cases that are most like a message, for few-shot text."""

import re
import threading
import unicodedata
from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.evaluation.cases import Case, CaseError, find_cases, read_cases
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


@dataclass(frozen=True)
class Example:
    input: str  # the case's last message
    holes: dict[str, Any]
    reply: str | None = None  # if the case gives all of it


@dataclass(frozen=True)
class _Library:
    """One version of a file of cases."""

    cases: list[Case]
    places: dict[str, int]  # by gist
    vectors: encoder.Vectors


_libraries: OrderedDict[tuple[Path, str], tuple[object, _Library]] = OrderedDict()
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
    library = _library(path, column, job)
    if not library.cases:
        return []
    place = library.places.get(_gist(message))
    is_known = place is not None and library.cases[place].input == message
    vector = library.vectors[place] if is_known else encoder.embed([as_text(message)], job)[0]
    barred = library.places.get(_gist(tested.input)) if tested else None
    order = np.argsort(-(library.vectors @ vector), kind="stable")[: count + 1]
    return [library.cases[index] for index in order if index != barred][:count][::-1]


def _gist(message: str) -> str:
    """The same for duplicates, which may differ in case, spacing and punctuation."""
    text = unicodedata.normalize("NFKC", message).casefold()
    marks = "".join(" " if unicodedata.category(one)[0] == "P" else one for one in re.sub("['’]", "", text))
    return " ".join(marks.split()) or text.strip()


def _library(path: Path, column: str, job: Job) -> _Library:
    with _reading:
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            known = _libraries.pop((path, column), None)
            library = known[1] if known and known[0] == stamp else _read(path, column, job)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
        except CaseError as error:
            raise ToolError(str(error)) from None
        _libraries[path, column] = stamp, library
        if len(_libraries) > FILES_KEPT:
            _libraries.popitem(last=False)
        return library


def _read(path: Path, column: str, job: Job) -> _Library:
    """Of duplicates the last counts, since a correction is pinned after the mistake."""
    unique: dict[str, Case] = {}
    for case in read_cases(path, column):
        if case.messages:
            earlier = unique.get(gist := _gist(case.input), case)
            unique[gist] = replace(case, holes=earlier.holes | case.holes, results=[])
    cases = list(unique.values())
    texts = [as_text(case.input) for case in cases]
    vectors = indexed(path, texts, "Indexing cases", job) if cases else np.empty((0, 0), np.float32)
    return _Library(cases, {gist: place for place, gist in enumerate(unique)}, vectors)
