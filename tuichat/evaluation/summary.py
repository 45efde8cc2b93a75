"""A report, in words."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tuichat.evaluation.results import Id, Report, Result
from tuichat.evaluation.statistics import SIGNIFICANT

VALUE_WIDTH = 300
CONFUSIONS = 5


def summary(report: Report) -> str:
    """The failures come first, so that the figures end up in view."""
    failures = ["\n".join(_failure(case)) for case in report.cases if not case.passed]
    parts = (_holes(report), _confusions(report), _totals(report), _comparison(report))
    return "\n\n".join(filter(None, [*failures, *("\n".join(part) for part in parts)]))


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


def _failure(case: Result) -> Iterator[str]:
    word = "BROKEN" if case.status == "broken" else "FLAKY" if case.is_flaky else "FAILED"
    tries = f" ({case.passes} of {case.tries} tries passed)" if case.is_flaky else ""
    yield f"{word} {case.id}{tries}: {shown(case.messages[-1]) if case.messages else ''}".rstrip()
    yield from (f"  {problem}" for problem in problems(case))


def _holes(report: Report) -> Iterator[str]:
    accuracy = report.accuracy
    width = max(map(len, accuracy), default=0)
    if accuracy:
        yield "Holes"
    for name, (right, count) in accuracy.items():
        yield f"  {name:{width}}  {_percent(right / count):>4}  {right:,} of {count:,}"


def _confusions(report: Report) -> Iterator[str]:
    wrong = (check for case in report.cases for check in case.failures if check.kind == "hole")
    pairs = Counter(
        f"{one.name}: {shown(one.got)} for {shown(one.expected)}" for one in wrong if not one.note
    )
    commonest = [(pair, count) for pair, count in pairs.most_common(CONFUSIONS) if count > 1]
    if commonest:
        yield "Commonest confusions"
    yield from (f"  {count:,} times  {pair}" for pair, count in commonest)


def _totals(report: Report) -> Iterator[str]:
    low, high = report.interval
    yield (
        f"{report.passed:,} of {report.total:,} passed: {_percent(report.share)} "
        f"(95% interval {_percent(low)} to {_percent(high)}). {report.label}."
    )
    if report.flaky:
        yield f"Flaky: {_ids(report.flaky)}."
    if empty := sum(not case.checks for case in report.cases):
        yield f"With no expectation, so only an error fails them: {empty:,} of the cases."
    if report.unchecked:
        yield f"Not checked, since no hole has that name: {', '.join(report.unchecked)}."
    if cut := [case.id for case in report.cases if case.cut]:
        yield f"Cut at a token limit: {_ids(cut)}."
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


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def _ids(ids: Sequence[Id]) -> str:
    return ", ".join(map(str, ids))
