"""Tells `examples()` which case a conversation is, so that the case is not handed its own answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tuichat.evaluation.cases import Case


@dataclass(frozen=True, eq=False)
class ListedCases:
    """Cases that stand in for the bot's own, and for the file that they are from."""

    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Trial:
    case: Case
    # The bot that this one is compared with, whose cases it learns from if it has none of its own.
    original: Path | None = None
    examples: ListedCases | None = None


_trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


@contextmanager
def under_test(
    case: Case, original: Path | None = None, examples: ListedCases | None = None
) -> Iterator[None]:
    token = _trial.set(Trial(case, original, examples))
    try:
        yield
    finally:
        _trial.reset(token)


def current_trial() -> Trial | None:
    return _trial.get()
