"""Opens and runs the cases, and says what a pin, a rerun or an opened case did."""

from textual.app import App

from tuichat.kernel import messages
from tuichat.language.events import Event
from tuichat.ui.dialogs.cases import CasesDialog
from tuichat.ui.layout.cases import contents, counted, reasons
from tuichat.ui.state.session import Session


class Checking:
    def __init__(self, app: App[None], session: Session) -> None:
        self.app = app
        self.session = session
        session.listeners.append(self._hear)

    def action_cases(self) -> None:
        self.app.push_screen(CasesDialog(self.session))

    def action_run_all_cases(self) -> None:
        self.session.send(messages.RunCases())
        if not self.session.cases.entries:
            self.action_cases()  # which says why there are none

    def _hear(self, event: Event) -> None:
        session = self.session
        match event:
            case messages.Pinned(id, path, is_new=False):
                session.flash(f"This turn is pinned already, as {id}.")
            case messages.Pinned(id, path, count, results):
                session.note(
                    f"Pinned as {id}. {path} now holds this chat: {contents(count, results)}.", "success"
                )
            case messages.Reran():
                session.note(_reran(event))
            case messages.CaseOpened(id):
                session.flashed = None
                session.note(self._opened(id))
            case messages.CasesListed(problem=problem) if problem and not isinstance(
                self.app.screen, CasesDialog
            ):
                session.flash(problem.partition("\n")[0], "error")

    def _opened(self, id: str | int) -> str:
        entry = next((entry for entry in self.session.cases.entries if entry.case.id == id), None)
        lines = [f"This is the case {id}. No effect runs in it."]
        if entry:
            why = list(reasons(entry)) if entry.is_current else []
            lines += why or [f"It expects {'; '.join(entry.case.expected) or 'no error'}."]
        return "\n".join([*lines, f"{self.session.keys.label('conversations')} has the chat that you left."])


def _reran(event: messages.Reran) -> str:
    sent = counted(event.sent, "message")
    if event.sent < event.messages:
        sent += f" of {event.messages:,}, after which the bot returned"
    changed = {0: "no reply", 1: "1 reply"}.get(event.changed, f"{event.changed:,} replies")
    return f"Reran {sent}: {changed} changed. No effect ran, and the old branch is kept."
