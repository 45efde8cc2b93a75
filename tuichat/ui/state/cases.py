"""The bot's cases, and how each went when it last ran."""

from collections import Counter
from dataclasses import dataclass

from tuichat.kernel import messages
from tuichat.kernel.messages import CaseChecked, CaseListing, CasesRun, CaseStatus
from tuichat.language.events import Event

FAILING: tuple[CaseStatus, ...] = ("fail", "broken")


@dataclass(eq=False)
class CaseEntry:
    case: CaseListing
    result: CaseChecked | None = None
    is_current: bool = False  # the result is from the newest run
    before: CaseChecked | None = None  # the result that `result` was compared with, if this app has seen it
    settled: CaseChecked | None = None  # in the last whole run

    @property
    def fails(self) -> bool:
        return self.result is not None and self.result.status in FAILING


class Cases:
    """Old results stay until new ones replace them, so the list does not go blank at each save."""

    def __init__(self) -> None:
        self.path = ""
        self.problem = ""
        self.entries: list[CaseEntry] = []
        self.run = CasesRun("new")
        self.counts: Counter[CaseStatus] = Counter()  # in the newest run
        self.turns: Counter[bool] = Counter()  # likewise, by whether they passed
        self.revision = 0

    @property
    def passed(self) -> int:
        return self.counts.total() - sum(self.counts[status] for status in FAILING)

    def apply(self, event: Event) -> None:
        match event:
            case CaseChecked(index, status):
                entry = self.entries[index]
                entry.result, entry.before, entry.is_current = event, entry.settled, True
                self.counts[status] += 1
                self.turns.update(passed for passed in event.turns if passed is not None)
            case messages.CasesListed(path, cases, problem):
                known = {_key(entry.case): entry for entry in self.entries} if path == self.path else {}
                self.path, self.problem = path, problem
                self.entries = [known.pop(_key(case), CaseEntry(case)) for case in cases]
                for entry, case in zip(self.entries, cases, strict=True):
                    entry.case = case
            case CasesRun():
                self._enter(event)
            case messages.KernelDied() if self.run.state == "running":
                self._enter(CasesRun("stopped"))
            case _:
                return
        self.revision += 1

    def _enter(self, run: CasesRun) -> None:
        self.run = run
        if run.state == "done":
            for entry in self.entries:
                entry.settled = entry.result
        elif run.state in ("new", "held", "running"):
            self.counts.clear()
            self.turns.clear()
            for entry in self.entries:
                entry.is_current = False


def _key(case: CaseListing) -> object:
    """The same after lines are added above it."""
    return None if case.id == case.line else case.id, case.messages
