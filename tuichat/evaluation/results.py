"""The result of a case, and what is remembered of it for the next run to compare with."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tuichat import paths
from tuichat.evaluation.cache import digest
from tuichat.evaluation.judging import Check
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
    messages: tuple[str, ...]
    mark: Mark
    reply: str | None
    holes: dict[str, Any]  # as JSON
    calls: list[dict[str, Any]]
    error: str | None
    cut: bool
    checks: tuple[Check, ...]
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    tries: int = 1
    passes: int = 0
    before: Mark | None = None  # in the baseline
    overridden: tuple[str, ...] = ()
    models: tuple[tuple[str, str], ...] = ()  # each hole, with a model that filled it

    @property
    def passed(self) -> bool:
        return self.mark.passed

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
        return {
            "id": self.id,
            "passed": self.passed,
            "status": self.status,
            "input": self.messages[0] if len(self.messages) == 1 else list(self.messages),
            **{name: getattr(self, name) for name in ("holes", "reply", "calls", "error", "cut")},
            "overridden": list(self.overridden),
            "failures": [
                {key: value for key, value in asdict(check).items() if key != "passed"}
                for check in self.failures
            ],
            "passes": self.passes,
            "tries": self.tries,
        }


def total_usage(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(sum, zip(*(asdict(usage).values() for usage in usages), strict=True)))


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= VALUE_WIDTH else text[: VALUE_WIDTH - 1] + "…"


def problems(case: Result) -> Iterator[str]:
    """Why the case failed: a line for each reason."""
    if case.error:
        yield f"error: {case.error}"
    for check in case.failures:
        if check.kind == "score":
            yield f"score: {check.note}"
        else:
            got = f"but {check.note}" if check.note else f"got {shown(check.got)}"
            yield f"{check.name}: expected {shown(check.expected)}, {got}"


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
    with tempfile.TemporaryDirectory(dir=paths.private_folder(path.parent)) as folder:
        written = Path(folder, path.name)
        written.write_text(encoding.encode(run), encoding="ascii")
        written.replace(path)
