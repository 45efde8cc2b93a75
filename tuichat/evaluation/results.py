"""The result of a case, the report of a run, and how a run compares with another. All are plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from tuichat.evaluation.judging import Check
from tuichat.evaluation.statistics import mcnemar, wilson
from tuichat.language.generation import Usage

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
    """A run to compare with."""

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
            "failures": [
                {key: value for key, value in asdict(check).items() if key != "passed"}
                for check in self.failures
            ],
            "passes": self.passes,
            "tries": self.tries,
        }


@dataclass(frozen=True, repr=False)
class Report:
    label: str  # the bot and its model
    cases: Sequence[Result]
    seconds: float = 0.0
    baseline: str | None = None  # the label of the run that it is compared with
    unchecked: tuple[str, ...] = ()  # columns that name no hole
    other_usage: Usage = field(default_factory=Usage)  # of a baseline that was run for this comparison

    def __repr__(self) -> str:
        """Readable, since this is what a failed `assert` shows."""
        from tuichat.evaluation.summary import summary

        return summary(self)

    @property
    def total(self) -> int:
        return len(self.cases)

    @property
    def passed(self) -> int:
        return sum(case.passed for case in self.cases)

    @property
    def share(self) -> float:
        return self.passed / self.total if self.cases else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.passed, self.total)

    @property
    def fixed(self) -> list[Id]:
        return self._with("fixed")

    @property
    def broken(self) -> list[Id]:
        return self._with("broken")

    @property
    def changed(self) -> list[Id]:
        return self._with("changed")

    @property
    def flaky(self) -> list[Id]:
        return [case.id for case in self.cases if case.is_flaky]

    @property
    def p(self) -> float | None:
        """None if there was nothing to compare with."""
        return None if self.baseline is None else mcnemar(len(self.fixed), len(self.broken))

    @property
    def usage(self) -> Usage:
        return total_usage([self.other_usage, *(case.usage for case in self.cases)])

    @property
    def forward_passes(self) -> int:
        return self.usage.forward_passes

    @property
    def accuracy(self) -> dict[str, tuple[int, int]]:
        """For each hole, the cases in which it was right, and those that expect a value of it."""
        holes = [check for case in self.cases for check in case.checks if check.kind == "hole"]
        right = Counter(check.name for check in holes if check.passed)
        return {name: (right[name], count) for name, count in Counter(one.name for one in holes).items()}

    def as_baseline(self) -> Baseline:
        return Baseline(self.label, {case.key: case.mark for case in self.cases})

    def against(self, other: "Report") -> "Report":
        """The same run, compared with `other` in place of the last run."""
        marks = other.as_baseline().marks
        cases = [replace(case, before=marks.get(case.key)) for case in self.cases]
        return Report(
            self.label, cases, self.seconds + other.seconds, other.label, self.unchecked, other.usage
        )

    def as_json(self) -> dict[str, Any]:
        names = ("passed", "total", "interval", "fixed", "broken", "changed", "flaky", "p", "forward_passes")
        return {
            **{name: getattr(self, name) for name in names},
            "run": self.label,
            "against": self.baseline,
            "accuracy": {name: {"passed": one[0], "total": one[1]} for name, one in self.accuracy.items()},
            "tokens": {"prompt": self.usage.prompt_tokens, "generated": self.usage.generated_tokens},
            "seconds": round(self.seconds, 3),
            "cases": [case.as_json() for case in self.cases],
        }

    def _with(self, status: Status) -> list[Id]:
        return [case.id for case in self.cases if case.status == status]


def total_usage(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(sum, zip(*(asdict(usage).values() for usage in usages), strict=True)))
