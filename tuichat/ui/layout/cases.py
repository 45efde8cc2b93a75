"""How cases look: their tally, a line for each, and the whole of one."""

from collections.abc import Iterator
from itertools import zip_longest

from tuichat.kernel.messages import CaseChecked, CaseStatus, counted
from tuichat.ui.layout.rows import Fragment, Row, fit, hang, note_rows, shortened, wrap_text
from tuichat.ui.state.cases import CaseEntry, Cases

_SIGNS: dict[CaseStatus, tuple[str, str]] = {
    "pass": ("✓", "success"),
    "fixed": ("✓", "success strong"),
    "changed": ("~", "warning"),
    "fail": ("✗", "error"),
    "broken": ("✗", "error strong"),
}
_STATUS = 11  # columns
_LABEL = 11
_LONGEST_MESSAGE = 1000  # characters shown


def tally(cases: Cases) -> Fragment | None:
    """For the status line. A score is shown only if it is of this script, model and file."""
    total, state = len(cases.entries), cases.run.state
    if cases.problem:
        return Fragment("✗ bad case file", "error")
    if not total:
        return None
    if state == "running":
        return Fragment(f"checking {cases.counts.total():,} of {total:,}", "muted")
    if state == "failed":
        return Fragment("✗ cases failed to run", "error")
    if state != "done":
        return Fragment(
            f"{counted(total, 'case')}, {'stopped' if state == 'stopped' else 'not run'}", "muted"
        )
    news: tuple[CaseStatus, ...] = ("broken", "fixed", "changed")
    told = [f"{cases.counts[status]:,} {status}" for status in news if cases.counts[status]]
    style = "error" if cases.counts["broken"] else "warning" if cases.passed < total else "success"
    return Fragment(", ".join([f"{cases.passed:,}/{total:,}", *told[:2]]), style)


def status_words(entry: CaseEntry) -> str:
    """What a search finds it by."""
    if not entry.result:
        return "not run"
    return f"{entry.result.status} {'fail' if entry.fails else 'pass'}"


def case_row(entry: CaseEntry, name_style: str, id_width: int, width: int) -> Row:
    result = entry.result
    sign, style = _SIGNS[result.status] if result else ("·", "muted")
    status = Fragment(
        f"{sign} {result.status if result else 'not run'}", style if entry.is_current else "faint"
    )
    said = (
        Fragment(f"{entry.case.id!s:{min(id_width, width // 8)}}  ", name_style or "strong"),
        Fragment(entry.case.messages[0], name_style),
    )
    room = width - _STATUS - 1
    left = room // 2
    text = (
        (*fit(said, left), *fit([Fragment(f"  {why}", "muted")], room - left))
        if (why := next(reasons(entry), ""))
        else fit(said, room)
    )
    return (*fit([status], _STATUS), *text, Fragment(" "))


def reasons(entry: CaseEntry) -> Iterator[str]:
    """Why it fails, or what has changed."""
    if result := entry.result:
        yield from (f"turn {number}: " * (len(result.turns) > 1) + text for number, text in result.problems)
        if result.status == "changed":
            yield from list(_differences(entry.before, result)) or ["other output than in the last run"]


def _differences(before: CaseChecked | None, now: CaseChecked) -> Iterator[str]:
    for name in before.got | now.got if before else ():
        was, got = (one.got.get(name, "nothing") for one in (before, now) if one)
        if was != got:
            yield f"{name}: was {was}, now {got}"


def case_rows(entry: CaseEntry, width: int) -> list[Row]:
    """Each turn, with why it fails. In a case that fails, a turn that passes shows only its message."""

    def labelled(label: str, style: str, text: str) -> list[Row]:
        return hang(fit([Fragment(label, style)], _LABEL), wrap_text(text, width - _LABEL)) if text else []

    result, case = entry.result or CaseChecked(0, "pass", (), {}), entry.case
    changes = () if result.problems else reasons(entry)
    rows = [row for change in changes for row in note_rows(change, "warning", width)]
    got = "; ".join(f"{name} {'= ' * (name != 'calls')}{value}" for name, value in result.got.items())
    got_in = result.problems[0][0] if result.problems else len(case.messages)
    for number, (said, expected, passed) in enumerate(
        zip_longest(case.messages, case.expected, result.turns), 1
    ):
        sign, style = ("", "muted") if passed is None else _SIGNS["pass" if passed else "fail"]
        rows += labelled(f"Turn {number} {sign}", style, shortened(said, _LONGEST_MESSAGE) or " ")
        for text in (text for turn, text in result.problems if turn == number):
            rows += hang(fit([], _LABEL), note_rows(text, "error", width - _LABEL))
        if not (passed and entry.fails):
            rows += labelled("  Expects", "muted", expected) + labelled(
                "  Got", "muted", got * (number == got_in)
            )
    return rows
