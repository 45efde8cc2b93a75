"""How an approval prompt looks."""

from tuichat.language.events import Approval
from tuichat.ui.keys import Keymap
from tuichat.ui.layout.notes import note_rows
from tuichat.ui.layout.rows import Fragment, Row, hang, wrap_text
from tuichat.ui.layout.status import Hint

_WORDS = {
    "carry_over": ("Carry the conversation over?", "carry over", "not now"),
    "stored_script": ("Use the stored script?", "use the stored script", "do not"),
}


def title(approval: Approval) -> str:
    return f"Run {approval.name}?" if approval.kind == "tool" else _WORDS[approval.kind][0]


def answers(approval: Approval, keys: Keymap) -> list[Hint]:
    if approval.kind != "tool":
        _, yes, no = _WORDS[approval.kind]
        return [(keys.label("approve"), yes), (keys.label("deny"), no)]
    return [
        (keys.label("approve"), "run once"),
        (keys.label("approve_always"), "allow in this conversation"),
        (keys.label("deny"), "deny"),
    ]


def question_rows(approval: Approval, width: int) -> list[Row]:
    """Values are shown whole and as Python writes them, so that no character can hide."""
    rows = note_rows(approval.caution, "warning", width) if approval.caution else []
    column = max(map(len, approval.arguments), default=0) + 2
    for name, value in approval.arguments.items():
        rows += hang([Fragment(name.ljust(column), "tool")], wrap_text(repr(value), width - column))
    return rows or wrap_text("It takes no arguments.", width, "muted")
