"""The list of the bot's cases as they run, with the whole of the selected one below."""

import re
from functools import partial
from pathlib import Path

from textual.widget import Widget

from tuichat import paths
from tuichat.kernel import messages
from tuichat.kernel.messages import OpenCase, RunCases, Stop
from tuichat.language.events import Event
from tuichat.ui.commands.external import edit_file
from tuichat.ui.dialogs.base import Commands
from tuichat.ui.dialogs.listing import ListDialog
from tuichat.ui.dialogs.picker import PickerItem, ask
from tuichat.ui.layout.cases import case_row, case_rows, reasons, status_words, tally
from tuichat.ui.layout.rows import BLANK, Fragment, Row, hang, note_rows, rule, spread, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.cases import CaseEntry
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.blocks import Sheet
from tuichat.ui.widgets.lines import Caption

_REMARK_ROWS = 3


class CasesDialog(ListDialog[CaseEntry]):
    KEY_SCOPES = ("cases", *ListDialog.KEY_SCOPES)

    def __init__(self, session: Session) -> None:
        super().__init__(session, "Cases", "Search messages, ids, or a result such as fail")
        self.cases = session.cases
        self._details = Sheet(self._detail_rows, id="case")
        self.delegates = dict.fromkeys(("line_up", "line_down"), self._details)
        self._found: list[CaseEntry] = []
        self._found_for: object = None
        self._id_width = 0
        self._selected = next((entry for entry in self.cases.entries if entry.fails), None)
        self._detailed: object = None
        if self.cases.run.state == "new":
            session.send(RunCases(asked=False))

    def parts(self) -> list[Widget]:
        return [
            self.field,
            Caption(self._summary_rows),
            self.listing,
            Caption(self._rule_rows),
            self._details,
        ]

    def hints(self) -> list[Hint]:
        return [
            ("send", "open"),
            ("next_failure", "next failure"),
            ("run_cases", "stop" if self.cases.run.state == "running" else "run"),
            ("edit_cases", "edit the file"),
        ]

    def items(self) -> list[CaseEntry]:
        """In the file's order, so that no row moves as results come in."""
        words = self.field.text.casefold().split()
        if self._found_for != (words, self.cases.revision):
            self._found_for = words, self.cases.revision
            entries = self.cases.entries
            self._found = [entry for entry in entries if _holds(entry, words)] if words else entries
            self._id_width = max((len(str(entry.case.id)) for entry in entries), default=0)
            self._index = self._found.index(self._selected) if self._selected in self._found else 0
        return self._found

    def item_rows(self, item: CaseEntry, style: str, width: int) -> list[Row]:
        return [case_row(item, style, self._id_width, width)]

    def clicked(self, times: int) -> None:
        if times > 1:
            self.action_send()

    def move(self, by: int) -> None:
        super().move(by)
        self._selected = self.current()

    def sync(self) -> None:
        entry = self.current()
        if self._detailed != (detailed := entry and (entry, entry.case, entry.result)):
            self._detailed = detailed
            self._details.renew()
            self._details.window.anchor = (0, 0)
        super().sync()

    def empty_rows(self, width: int) -> list[Row]:
        label = self.session.keys.label
        if self.cases.problem:
            return note_rows(self.cases.problem, "error", width)
        if self.cases.entries:
            return super().empty_rows(width)
        how = f"{label('pin_last')} pins the last turn as one, and {label('pin_turn')} a selected turn."
        return wrap_text(f"This bot has no cases yet. {how}", width, "muted")

    def _summary_rows(self, width: int) -> list[Row]:
        run, name = self.cases.run, Path(self.cases.path).name
        if self.cases.problem:
            return [BLANK]
        turns, told = self.cases.turns, [tally(self.cases) or Fragment("")]
        if turns.total() > self.cases.counts.total():
            told.append(Fragment(f" · {turns[True]:,} of {turns.total():,} turns right", "muted"))
        head = spread(told, [Fragment(f" {name}", "muted")], width - 2)
        kind = {"held": "note", "failed": "error"}.get(run.state, "warning")
        remark = note_rows(run.remark, kind, width - 2)[:_REMARK_ROWS] if run.remark else []
        return hang([Fragment("  ")], [head, *remark])

    def _rule_rows(self, width: int) -> list[Row]:
        if not (entry := self.current()):
            return [BLANK]
        place = f"{self.position() + 1:,} of {len(self._found):,} · line {entry.case.line}"
        return [rule(place, width)]

    def _detail_rows(self, width: int) -> list[Row]:
        return case_rows(entry, width) if (entry := self.current()) else []

    def action_next_failure(self) -> None:
        found, here = self.items(), self.position()
        after = (index % len(found) for index in range(here + 1, here + 1 + len(found)))
        if (index := next((index for index in after if found[index].fails), None)) is None:
            self.session.flash("No case here has failed.")
        else:
            self.move(index - here)

    def action_send(self) -> None:
        if entry := self.current():
            self.close()
            self.session.send(OpenCase(entry.case.id))
            self.session.flash("Opening the case…")

    def action_run_cases(self) -> None:
        self.session.send(Stop(cases=True) if self.cases.run.state == "running" else RunCases())

    def action_edit_cases(self) -> None:
        path, entry = Path(self.cases.path), self.current()
        if path.parent == paths.SHIPPED_BOTS:
            self.session.flash("These cases are shipped. Pinning a turn gives you a copy of your own.")
        elif self.cases.path:
            bad = re.search(r", line (\d+)", self.cases.problem)
            edit_file(self.app, self.session, path, int(bad[1]) if bad else entry.case.line if entry else 1)

    def action_cases(self) -> None:
        self.close()


def _holds(entry: CaseEntry, words: list[str]) -> bool:
    case = entry.case
    text = " ".join((status_words(entry), str(case.id), *case.messages, *case.expected)).casefold()
    return all(word in text for word in words)


class Checking(Commands):
    """Opens and runs the cases, trains on them, and says why an opened one fails."""

    def action_cases(self) -> None:
        self.app.push_screen(CasesDialog(self.session))

    def action_run_all_cases(self) -> None:
        self.session.send(messages.RunCases())
        if not self.session.cases.entries:
            self.action_cases()  # which says why there are none

    def action_train(self) -> None:
        if self.session.status.training is None:
            self.session.send(messages.Train())
        else:
            stop = PickerItem(
                "Stop it", "what it has learnt is lost", partial(self.session.send, messages.Train(stop=True))
            )
            ask(self.app, self.session, "The bot is being trained", stop)

    def hear(self, event: Event) -> None:
        session = self.session
        match event:
            case messages.CaseOpened():
                session.flashed = None
                session.note(self._opened(event))
            case messages.CasesListed(problem=problem) if problem and not isinstance(
                self.app.screen, CasesDialog
            ):
                session.flash(problem.partition("\n")[0], "error")

    def _opened(self, opened: messages.CaseOpened) -> str:
        label, entries = self.session.keys.label, self.session.cases.entries
        listed = (
            why for one in entries if one.case.id == opened.id and one.is_current for why in reasons(one)
        )
        lines = [f"This is the case {opened.id}. No effect runs in it.", *(opened.problems or listed)]
        if opened.hole:
            lines.append(f"{label('inspect_last')} opens the hole {opened.hole}.")
        return "\n".join([*lines, f"{label('conversations')} has the chat that you left."])
