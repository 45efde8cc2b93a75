"""The result of a case, and what is remembered of it for the next run to compare with."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tuichat import paths
from tuichat.evaluation.cache import digest
from tuichat.evaluation.judging import Check, TurnResult
from tuichat.journal import encoding
from tuichat.language.generation import Usage

VALUE_WIDTH = 300

Id = str | int
# "changed": it passed before and passes now, with another reply, value or call.
Status = Literal["pass", "fail", "changed", "fixed", "broken"]


@dataclass(frozen=True)
class Mark:
    """What is remembered of a case from run to run."""

    passed: bool
    output: str  # a digest


@dataclass(frozen=True)
class Baseline:
    """A run to compare with. It keeps digests, and no text."""

    label: str
    marks: dict[str, Mark]  # by each case's key


@dataclass(frozen=True)
class Result:
    """Of several tries, it shows the first that failed, and the cost of all."""

    id: Id
    key: str  # the same after lines are added above it
    mark: Mark
    turns: tuple[TurnResult, ...]  # one for each of the case's
    cut: bool
    usage: Usage = field(default_factory=Usage)
    tries: int = 1
    passes: int = 0
    before: Mark | None = None  # in the baseline
    models: tuple[tuple[str, str], ...] = ()  # each hole, with a model that filled it
    trained_on: bool | None = None  # it, a duplicate or its start was learnt. None with no trained model

    @property
    def passed(self) -> bool:
        return self.mark.passed

    @property
    def reply(self) -> str | None:
        return self._last.reply

    @property
    def holes(self) -> dict[str, Any]:
        return self._last.holes

    @property
    def calls(self) -> list[dict[str, Any]]:
        return self._last.calls

    @property
    def _last(self) -> TurnResult:
        return next(turn for turn in reversed(self.turns) if turn.was_reached)

    @property
    def error(self) -> str | None:
        return next((turn.error for turn in self.turns if turn.error), None)

    @property
    def overridden(self) -> list[str]:
        return list(dict.fromkeys(name for turn in self.turns for name in turn.overridden))

    @property
    def failed_turn(self) -> int | None:
        """The index of the first."""
        return next((index for index, turn in enumerate(self.turns) if not turn.passed), None)

    @property
    def checks(self) -> list[Check]:
        return [check for turn in self.turns for check in turn.checks]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def is_flaky(self) -> bool:
        return 0 < self.passes < self.tries

    @property
    def status(self) -> Status:
        if self.before and self.before.passed != self.passed:
            return "fixed" if self.passed else "broken"
        if not self.passed:
            return "fail"
        return "changed" if self.before and self.before != self.mark else "pass"

    def as_json(self) -> dict[str, Any]:
        sent = [turn.input for turn in self.turns if turn.input is not None]
        names = ("id", "passed", "status", "holes", "reply", "calls", "error", "cut", "overridden")
        return {name: getattr(self, name) for name in names} | {
            "input": sent[0] if len(sent) == 1 else sent,
            "failures": [check.as_json() for check in self.failures],
            "turns": [turn.as_json() for turn in self.turns],
            "trained_on": bool(self.trained_on),
            "passes": self.passes,
            "tries": self.tries,
        }


def total_usage(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(sum, zip(*(asdict(usage).values() for usage in usages), strict=True)))


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= VALUE_WIDTH else text[: VALUE_WIDTH - 1] + "…"


def problems(failed: Result | TurnResult) -> Iterator[str]:
    """Why it failed: a line for each reason."""
    if failed.error:
        yield f"error: {failed.error}"
    for check in wrong_parts(failed.failures):
        if check.kind == "score":
            yield f"score: {check.note}"
        else:
            got = f"but {check.note}" if check.note else f"got {shown(check.got)}"
            yield f"{check.name}: expected {shown(check.expected)}, {got}"


def wrong_parts(failures: Sequence[Check]) -> Iterator[Check]:
    """The failures, each record's by its wrong fields."""
    for check in failures:
        yield from [one for one in check.fields if not (one.passed or check.note)] or [check]


def _path(bot: Path, cases: Path) -> Path:
    return paths.data_folder() / "runs" / f"{digest(str(bot), str(cases)).hex()[:32]}.json"


def last_run(bot: Path, cases: Path) -> Baseline | None:
    with suppress(OSError, ValueError):
        baseline: Baseline = encoding.decode(Baseline, _path(bot, cases).read_bytes())
        return baseline
    return None


def remember(bot: Path, cases: Path, run: Baseline) -> None:
    path = _path(bot, cases)
    paths.private_folder(paths.data_folder())
    paths.replace_file(paths.private_folder(path.parent) / path.name, encoding.encode(run).encode())
