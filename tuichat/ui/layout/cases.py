"""How cases look: their tally, a line for each, and the whole of one."""

from collections.abc import Iterator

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
_LABEL = 9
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


def case_row(entry: CaseEntry, name_style: str, width: int) -> Row:
    result = entry.result
    sign, style = _SIGNS[result.status] if result else ("·", "muted")
    status = Fragment(
        f"{sign} {result.status if result else 'not run'}", style if entry.is_current else "faint"
    )
    said = Fragment(entry.case.messages[-1] if entry.case.messages else "(no message)", name_style)
    room = width - _STATUS - 1
    left = room * 9 // 20
    text = (
        (*fit([said], left), *fit([Fragment(f"  {why}", "muted")], room - left))
        if (why := (result and result.brief) or next(reasons(entry), ""))
        else fit([said], room)
    )
    return (*fit([status], _STATUS), *text, Fragment(" "))


def reasons(entry: CaseEntry) -> Iterator[str]:
    """Why it fails, or what has changed."""
    if result := entry.result:
        yield from result.problems
        if result.status == "changed":
            yield from list(_differences(entry.before, result)) or ["other output than in the last run"]


def _differences(before: CaseChecked | None, now: CaseChecked) -> Iterator[str]:
    for name in before.got | now.got if before else ():
        was, got = (one.got.get(name, "nothing") for one in (before, now) if one)
        if was != got:
            yield f"{name}: was {was}, now {got}"


def case_rows(entry: CaseEntry, width: int) -> list[Row]:
    """The reasons come first, since a small screen may have room for no more."""
    rows = [
        row
        for reason in reasons(entry)
        for row in note_rows(reason, "error" if entry.fails else "warning", width)
    ]
    got = entry.result.got if entry.result else {}
    parts = (
        *(("Message", shortened(message, _LONGEST_MESSAGE)) for message in entry.case.messages),
        ("Expects", "; ".join(entry.case.expected) or "no error"),
        ("Got", "; ".join(f"{name} {'= ' * (name != 'calls')}{value}" for name, value in got.items())),
    )
    for label, text in parts:
        if text:
            rows += hang(fit([Fragment(label, "muted")], _LABEL), wrap_text(text, width - _LABEL))
    return rows
