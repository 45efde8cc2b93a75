"""Shows what the kernel asks. It never takes the focus, and no key that types can answer it."""

from textual.containers import Vertical

from tuichat.kernel.messages import Asked
from tuichat.language.events import Approval, Verdict
from tuichat.ui.layout.rows import Fragment, Row, hang, note_rows, wrap_text
from tuichat.ui.layout.status import hint_row
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.blocks import Sheet
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.panes import literal

# By kind: the title, and what yes and no do.
_WORDS = {
    "tool": ("Run {}?", "run once", "deny"),
    "carry_over": ("Carry the conversation over?", "carry over", "not now"),
    "stored_script": ("Use the stored script?", "use the stored script", "do not"),
}


class Question(Vertical):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.shown: Asked | None = None
        self._details = Sheet(self._detail_rows)
        self._answers = Caption(self._answer_rows)
        super().__init__(self._details, self._answers)
        self.display = False
        self.delegates = dict.fromkeys(("page_up", "page_down"), self._details)

    @property
    def KEY_SCOPES(self) -> tuple[str, ...]:
        """The paging keys stay with the chat unless the question needs them."""
        return ("question", "app", "view") if self._details.window.thumb() else ("question", "app")

    def sync(self) -> None:
        asked = next(iter(self.session.questions), None)
        if asked is not self.shown:
            self.shown, self.display = asked, asked is not None
            self._details.renew()
            self._details.action_first()
            self.border_title = literal(
                _WORDS[asked.approval.kind][0].format(asked.approval.name) if asked else ""
            )
        self._details.sync()
        self._answers.sync()

    def _detail_rows(self, width: int) -> list[Row]:
        return _question_rows(self.shown.approval, width) if self.shown else []

    def _answer_rows(self, width: int) -> list[Row]:
        keys = self.session.keys
        kind = self.shown.approval.kind if self.shown else "tool"
        _, yes, no = _WORDS[kind]
        always = [("approve_always", "allow in this conversation")] if kind == "tool" else []
        hints = [("approve", yes), *always, ("deny", no)]
        more = f" ↓ there is more ({keys.label('page_down')})" if self._details.window.more_below() else ""
        return [(Fragment(more, "warning"),), (Fragment(" "), *hint_row(keys, hints, width - 1))]

    def _answer(self, verdict: Verdict) -> None:
        # Only a question that has been on the screen can be answered.
        if self.shown and self.session.questions[:1] == [self.shown]:
            self.session.answer(verdict)

    def action_approve(self) -> None:
        self._answer("once")

    def action_approve_always(self) -> None:
        self._answer("always" if self.shown and self.shown.approval.kind == "tool" else "once")

    def action_deny(self) -> None:
        self._answer("deny")

    def action_new_conversation(self) -> None:
        """It would wait behind the question, and take the chat away once that is answered."""
        self.session.flash("Answer the question first.")


def _question_rows(approval: Approval, width: int) -> list[Row]:
    """Values are shown whole and as Python writes them, so that no character can hide."""
    rows = note_rows(approval.caution, "warning", width) if approval.caution else []
    column = max(map(len, approval.arguments), default=0) + 2
    for name, value in approval.arguments.items():
        rows += hang([Fragment(name.ljust(column), "tool")], wrap_text(repr(value), width - column))
    return rows or wrap_text("It takes no arguments.", width, "muted")
