"""Where the user writes a message. Nothing typed here is dropped: it is sent, kept or can be recalled."""

from collections.abc import Callable

from textual.timer import Timer

from tuichat.kernel.messages import ReadAhead, Redo, Refused, Send
from tuichat.language.events import Event
from tuichat.terminal import printable
from tuichat.ui.files.script import line_feeds
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.pastes import LONGEST_INLINE, Pastes
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import TurnBlock
from tuichat.ui.widgets.text_box import TextBox

READ_AHEAD_SECONDS = 0.25  # between read-aheads, also while typing goes on


class Composer(TextBox):
    KEY_SCOPES = ("input",)

    def __init__(self, session: Session, sent: Callable[[], None]) -> None:
        super().__init__(placeholder="Write a message", highlight_cursor_line=False)
        self.match_cursor_bracket = False
        self.session = session
        self.editing: TurnBlock | None = None
        self._sent = sent
        self._pastes = Pastes()
        self._aside = ""  # the unsent text, while an old message is being edited or recalled
        self._typed: list[str] = []
        self._recalled: list[str] = []
        self._recall_depth = 0
        self._read_ahead_timer: Timer | None = None
        self._last_read = ""
        session.listeners.append(self._hear)

    @property
    def message(self) -> str:
        return self._pastes.unfold(self.text)

    def unsent(self) -> str:
        """All that the user wrote and no turn has taken."""
        parts = (*self.session.waiting, self._aside, self.message)
        return "\n".join(part for part in parts if part.strip())

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        if self.editing:
            return [(label("send"), "send on a new branch"), (label("stop"), "cancel")]
        return [
            (label("send"), "send"),
            (label("newline"), "new line"),
            (label("redo"), "redo"),
            (label("inspect_last"), "inspect"),
            (label("palette"), "commands"),
            (label("focus_previous"), "select a turn"),
            (label("pin_last"), "pin"),
            (label("cases"), "cases"),
            (label("bots"), "bots"),
            (label("models"), "models"),
            (label("conversations"), "history"),
            (label("quit"), "quit"),
        ]

    def paste(self, text: str) -> None:
        self.type(self._pastes.fold(printable(line_feeds(text))))

    def give_back(self, text: str) -> None:
        """Puts `text` before whatever has been typed since."""
        self.set_text("\n".join(filter(None, (self._folded(text), self.text))))

    def edit_message(self, turn: TurnBlock) -> None:
        self.cancel_edit()
        self._aside, self.editing, self._recall_depth = self._aside or self.message, turn, 0
        self._show(turn.start.message or "")

    def cancel_edit(self) -> None:
        if self.editing:
            self._typed.append(self.message)
            self._reset()

    def action_send(self) -> None:
        message = self.message
        if not message.strip():
            return
        self.session.send(Redo(self.editing.start.turn, message) if self.editing else Send(message))
        self._typed.append(message)
        self._reset()
        self._sent()

    def action_newline(self) -> None:
        self.type("\n")

    def action_recall_older(self) -> bool:
        return self.navigator.is_first_wrapped_line(self.cursor_location) and self._recall(1)

    def action_recall_newer(self) -> bool:
        return self.navigator.is_last_wrapped_line(self.cursor_location) and self._recall(-1)

    def _recall(self, older: int) -> bool:
        if not self._recall_depth:
            said = [turn.start.message or "" for turn in self.session.timeline.turns.values()]
            self._recalled = [text for text in dict.fromkeys(reversed(said + self._typed)) if text.strip()]
        depth = self._recall_depth + older
        if self.editing or not 0 <= depth <= len(self._recalled):
            return False
        if self._recall_depth:
            self._recalled[self._recall_depth - 1] = self.message
        else:
            self._aside = self.message
        self._recall_depth = depth
        if depth:
            self._show(self._recalled[depth - 1])
        else:
            self._reset()
        return True

    def _reset(self) -> None:
        self._show(self._aside)
        self._aside, self.editing, self._recall_depth = "", None, 0

    def _folded(self, text: str) -> str:
        return self._pastes.fold(printable(text))

    def _show(self, text: str) -> None:
        self.load_text(self._folded(text))
        self.move_cursor(self.document.end)

    def _hear(self, event: Event) -> None:
        if isinstance(event, Refused) and event.unsent:
            self.give_back(event.unsent)

    def on_text_area_changed(self) -> None:
        self._read_ahead_timer = self._read_ahead_timer or self.set_timer(
            READ_AHEAD_SECONDS, self._read_ahead
        )

    def _read_ahead(self) -> None:
        self._read_ahead_timer = None
        typed = "" if self.editing else self.message[: 4 * LONGEST_INLINE]
        if typed and typed != self._last_read:
            self.session.client.send(ReadAhead(typed))
        self._last_read = typed
