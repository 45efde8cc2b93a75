"""The report of a run, and how it compares with another: as figures, as JSON and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuichat.evaluation.results import Baseline, Id, Result, Status, problems, shown, total_usage, wrong_parts
from tuichat.evaluation.statistics import SIGNIFICANT, mcnemar, wilson
from tuichat.language.attachments import as_message
from tuichat.language.generation import Usage

CONFUSIONS = 5


@dataclass(frozen=True, repr=False)
class Report:
    label: str  # the bot, and every model that filled a hole
    cases: Sequence[Result]
    seconds: float = 0.0
    baseline: str | None = None  # the label of the run that it is compared with
    unchecked: tuple[str, ...] = ()  # columns that name no hole
    other_usage: Usage = field(default_factory=Usage)  # of a baseline that was run for this comparison

    def __repr__(self) -> str:
        """Readable, since this is what a failed `assert` shows."""
        return "\n\n".join([*(failure_text(case) for case in self.cases if not case.passed), summary(self)])

    @property
    def total(self) -> int:
        return len(self.cases)

    @property
    def passed(self) -> int:
        return sum(case.passed for case in self.cases)

    @property
    def turns_total(self) -> int:
        """Of those that expect something."""
        return sum(bool(turn.checks) for case in self.cases for turn in case.turns)

    @property
    def turns_passed(self) -> int:
        return sum(bool(turn.checks) and turn.passed for case in self.cases for turn in case.turns)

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
    def overridden(self) -> list[Id]:
        """The cases with a value that the mask chose against the model."""
        return [case.id for case in self.cases if case.overridden]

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
        """For each hole and each field, the turns in which it was right, and those that judge it.

        A field is judged where it is expected or set, so that one which is seldom used does not look good.
        """
        wholes = (check for case in self.cases for check in case.checks if check.kind == "hole")
        holes = sorted((one for check in wholes for one in (check, *check.fields)), key=lambda one: one.name)
        right = Counter(check.name for check in holes if check.passed)
        return {name: (right[name], count) for name, count in Counter(one.name for one in holes).items()}

    @property
    def models(self) -> dict[str, list[str]]:
        """For each hole, the models that filled it."""
        found: dict[str, list[str]] = {}
        for hole, model in dict.fromkeys(pair for case in self.cases for pair in case.models):
            found.setdefault(hole, []).append(model)
        return found

    @property
    def unseen(self) -> "Report | None":
        """Of the cases that the trained model did not learn from. None if there is no such model."""
        cases = [case for case in self.cases if case.trained_on is False]
        return Report(self.label, cases) if any(case.trained_on is not None for case in self.cases) else None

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
        counts, unseen = ("passed", "total", "turns_passed", "turns_total"), self.unseen
        others = (
            "interval",
            "fixed",
            "broken",
            "changed",
            "flaky",
            "overridden",
            "p",
            "forward_passes",
            "models",
        )
        return {name: getattr(self, name) for name in counts + others} | {
            "unseen": unseen and {name: getattr(unseen, name) for name in counts},
            "run": self.label,
            "against": self.baseline,
            "accuracy": {name: {"passed": one[0], "total": one[1]} for name, one in self.accuracy.items()},
            "tokens": {"prompt": self.usage.prompt_tokens, "generated": self.usage.generated_tokens},
            "seconds": round(self.seconds, 3),
            "cases": [case.as_json() for case in self.cases],
        }

    def _with(self, status: Status) -> list[Id]:
        return [case.id for case in self.cases if case.status == status]


def summary(report: Report) -> str:
    """The figures, which follow the failures so that they end up in view."""
    parts = (_holes(report), _confusions(report), _totals(report), _comparison(report))
    return "\n\n".join(filter(None, ("\n".join(part) for part in parts)))


def failure_text(case: Result) -> str:
    word = "BROKEN" if case.status == "broken" else "FLAKY" if case.is_flaky else "FAILED"
    tries = f" ({case.passes} of {case.tries} tries passed)" if case.is_flaky else ""
    lines = []
    for number, turn in enumerate(case.turns, 1):
        if turn.was_reached and not turn.passed:
            place = f", turn {number}" if len(case.turns) > 1 else ""
            sent = shown(as_message(turn.input).label) if turn.input else ""
            lines.append(f"{word} {case.id}{tries}{place}: {sent}".rstrip())
            lines += (f"  {problem}" for problem in problems(turn))
            if turn.reply and not any(check.kind == "reply" for check in turn.failures):
                lines.append(f"  replied: {shown(turn.reply)}")
    if missed := sum(not turn.was_reached for turn in case.turns):
        lines.append(f"  Later turns that could not be reached: {missed:,}")
    return "\n".join(lines)


def _holes(report: Report) -> Iterator[str]:
    accuracy, models = report.accuracy, report.models
    is_mixed = len({model for some in models.values() for model in some}) > 1
    width = max(map(len, accuracy), default=0)
    if accuracy:
        yield "Holes"
    for name, (right, count) in accuracy.items():
        by = f"  by {' and '.join(models[name])}" if is_mixed and name in models else ""
        yield f"  {name:{width}}  {percent(right / count):>4}  {right:,} of {count:,}{by}"


def _confusions(report: Report) -> Iterator[str]:
    wrong = (check for case in report.cases for check in wrong_parts(case.failures) if check.kind == "hole")
    pairs = Counter(
        f"{one.name}: {shown(one.got)} for {shown(one.expected)}" for one in wrong if not one.note
    )
    commonest = [(pair, count) for pair, count in pairs.most_common(CONFUSIONS) if count > 1]
    if commonest:
        yield "Commonest confusions"
    yield from (f"  {count:,} times  {pair}" for pair, count in commonest)


def _shares(report: Report, title: str = "") -> Iterator[str]:
    low, high = report.interval
    yield (
        f"{title}{report.passed:,} of {report.total:,} passed: {percent(report.share)} "
        f"(95% interval {percent(low)} to {percent(high)}). {report.label}."
    )
    if any(turn.checks for case in report.cases for turn in case.turns[:-1]):
        right, count = report.turns_passed, report.turns_total
        yield f"{right:,} of {count:,} turns passed: {percent(right / count)}."


def _totals(report: Report) -> Iterator[str]:
    unseen = report.unseen
    if unseen is None or unseen.total == report.total:
        yield from _shares(report)
    else:
        yield from _shares(unseen, "Not trained on: ") if unseen.cases else ["Every case was trained on."]
        right, count = report.passed - unseen.passed, report.total - unseen.total
        yield f"Trained on, which says little of new messages: {right:,} of {count:,} passed."
    if report.flaky:
        yield f"Flaky: {_ids(report.flaky)}."
    if empty := sum(not case.checks for case in report.cases):
        yield f"With no expectation, so only an error fails them: {empty:,} of the cases."
    if report.unchecked:
        yield f"Not checked, since no hole has that name: {', '.join(report.unchecked)}."
    if cut := [case.id for case in report.cases if case.cut]:
        yield f"Cut at a token limit: {_ids(cut)}."
    if marked := [f"{case.id} ({', '.join(case.overridden)})" for case in report.cases if case.overridden]:
        yield f"Overridden, since the mask chose a value against the model: {_ids(marked)}."
    usage = report.usage
    yield (
        f"{report.seconds:,.1f} s, {usage.prompt_tokens:,} prompt tokens, "
        f"{usage.generated_tokens:,} generated, {usage.forward_passes:,} forward passes."
    )


def _comparison(report: Report) -> Iterator[str]:
    if report.p is None:
        return
    fixed, broken = report.fixed, report.broken
    paired = [case.before for case in report.cases if case.before]
    new = f" New since then: {report.total - len(paired):,}." if len(paired) < report.total else ""
    before = f"{sum(mark.passed for mark in paired):,} of {len(paired):,} passed"
    yield f"Against {report.baseline}, where {before}: {len(fixed):,} fixed, {len(broken):,} broken.{new}"
    for title, ids in (("Fixed", fixed), ("Broken", broken), ("Passed with other output", report.changed)):
        if ids:
            yield f"  {title}: {_ids(ids)}"
    if fixed or broken:
        side = "better" if len(fixed) > len(broken) else "worse"
        real = f"This run is {side}, by more than chance would explain"
        words = real if report.p < SIGNIFICANT else "The difference could be chance"
        yield f"{words} (exact McNemar test, p = {report.p:.2g})."


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def _ids(ids: Sequence[Id]) -> str:
    return ", ".join(map(str, ids))
