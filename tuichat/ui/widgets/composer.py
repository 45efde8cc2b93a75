"""Where the user writes a message. Nothing typed here is dropped: it is sent, kept or can be recalled."""

import re
from collections.abc import Callable

from textual.timer import Timer

from tuichat.kernel.messages import ReadAhead, Redo, Refused, Send
from tuichat.language.attachments import Attachment, AttachmentError, UserMessage, as_message
from tuichat.language.events import Event
from tuichat.terminal import printable
from tuichat.text import common_prefix
from tuichat.ui.files import mentions
from tuichat.ui.files.script import line_feeds
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import TurnBlock
from tuichat.ui.widgets.text_box import TextBox

READ_AHEAD_SECONDS = 0.25  # between read-aheads, also while typing goes on
LONGEST_INLINE = 10_000  # characters
_LABEL = re.compile(r"(⟦\w+ \d+: [^⟦⟧\n]*⟧)(\n{0,2})")


class Pastes:
    """Stands a short label in the input for a long paste, or for the files of an old message."""

    def __init__(self) -> None:
        self._folded: dict[str, str | Attachment] = {}
        self._labels: dict[str | Attachment, str] = {}

    def fold(self, what: str | Attachment, kind: str, about: str) -> str:
        about = re.sub("[⟦⟧@]", "_", about)
        label = self._labels.setdefault(what, f"⟦{kind} {len(self._labels) + 1}: {about}⟧")
        self._folded[label] = what
        return label

    def unfold(self, text: str) -> UserMessage:
        files = []

        def unfolded(label: re.Match[str]) -> str:
            if isinstance(found := self._folded.get(label[1], label[1]), str):
                return found + label[2]
            files.append(found)
            return ""

        return UserMessage(_LABEL.sub(unfolded, text), files)


class Composer(TextBox):
    """Its `text` may hold labels, `@path` and `\\@`. A message has what they stand for."""

    KEY_SCOPES = ("input",)

    def __init__(self, session: Session, sent: Callable[[], None]) -> None:
        super().__init__(placeholder="Write a message, or @ for a file", highlight_cursor_line=False)
        self.match_cursor_bracket = False
        self.session = session
        self.editing: TurnBlock | None = None
        self.open_palette: Callable[[], None] = lambda: None
        self._sent = sent
        self._pastes = Pastes()
        self._aside = ""  # the unsent text, while an old message is being edited or recalled
        self._typed: list[str] = []
        self._text_of: dict[str, str] = {}  # each message that was sent, as it was typed
        self._cycle: list[str] = []  # the paths that Tab goes through, with the one in the input last
        self._recalled: list[str] = []
        self._recall_depth = 0
        self._read_ahead_timer: Timer | None = None
        self._last_read = ""
        session.listeners.append(self._hear)

    def attached_paths(self) -> list[str]:
        return list(dict.fromkeys(mentions.resolved(self.text)[1]))

    def unsent(self) -> str:
        """All that the user wrote and no turn has taken."""
        drafts = (self._pastes.unfold(mentions.unescaped(text)) for text in (self._aside, self.text))
        parts = (*self.session.waiting, *drafts)
        return "\n".join(part for part in parts if part.strip())

    def hints(self) -> list[Hint]:
        if self.editing:
            return [("send", "send on a new branch"), ("stop", "cancel")]
        return [
            ("send", "send"),
            ("newline", "new line"),
            ("redo", "redo"),
            ("inspect_last", "inspect"),
            ("palette", "commands"),
            ("focus_previous", "select a turn"),
            ("pin_last", "pin"),
            ("cases", "cases"),
            ("bots", "bots"),
            ("models", "models"),
            ("conversations", "history"),
            ("quit", "quit"),
        ]

    def paste(self, text: str) -> None:
        self.type(self._inert(line_feeds(text), self._before(min(self.selection))))

    def give_back(self, text: str) -> None:
        """Puts `text` before whatever has been typed since."""
        self.set_text("\n".join(filter(None, (self._as_typed(text), self.text))))

    def edit_message(self, turn: TurnBlock) -> None:
        self.cancel_edit()
        self._aside, self.editing, self._recall_depth = self._aside or self.text, turn, 0
        self._show(self._as_sent(turn.start.message or ""))

    def cancel_edit(self) -> None:
        if self.editing:
            self._typed.append(self.text)
            self._reset()

    def action_send(self) -> None:
        try:
            message = as_message(self._pastes.unfold(mentions.resolved(self.text)[0]), self.attached_paths())
        except AttachmentError as error:
            hint = " To send an @ as text, write \\@." * isinstance(error.__cause__, FileNotFoundError)
            self.session.note(f"{error}{hint}", "error")
            return
        if not (message.files or message.strip()):
            return
        self.session.send(Redo(self.editing.start.turn, message) if self.editing else Send(message))
        self._typed.append(self.text)
        self._text_of[message] = self.text
        self._reset()
        self._sent()

    def action_newline(self) -> None:
        self.type("\n")

    def action_slash(self) -> bool:
        if self.text or self.editing:
            return False
        self.open_palette()
        return True

    def offered_paths(self) -> list[str]:
        """What Tab can make of the `@path` before the cursor."""
        line = self._before(self.cursor_location)
        if self._cycle and line.endswith(mentions.written(self._cycle[-1])):
            return self._cycle
        paths = mentions.completions(line)[1]
        return [] if len(paths) == 1 and line.endswith(mentions.written(paths[0])) else paths

    def action_complete_path(self) -> bool:
        """Writes as much as the paths have in common. If that is there, it goes through them."""
        row, line = self.cursor_location[0], self._before(self.cursor_location)
        start, found = mentions.completions(line)
        if not (paths := self.offered_paths() or found):
            return False
        word = mentions.written(paths[0][: min(common_prefix(paths[0], path) for path in paths)])
        if len(paths) == 1:
            word += "" if word.endswith("/") else " "
        elif paths is self._cycle or word == line[start:]:
            self._cycle, word = [*paths[1:], paths[0]], mentions.written(paths[0])
        self.replace(word, (row, start), self.cursor_location, maintain_selection_offset=False)
        return True

    def _before(self, location: tuple[int, int]) -> str:
        return self.document[location[0]][: location[1]]

    def action_recall_older(self) -> bool:
        return self.navigator.is_first_wrapped_line(self.cursor_location) and self._recall(1)

    def action_recall_newer(self) -> bool:
        return self.navigator.is_last_wrapped_line(self.cursor_location) and self._recall(-1)

    def _recall(self, older: int) -> bool:
        if not self._recall_depth:
            said = [self._as_typed(turn.start.message or "") for turn in self.session.timeline.turns.values()]
            self._recalled = [text for text in dict.fromkeys(reversed(said + self._typed)) if text.strip()]
        depth = self._recall_depth + older
        if self.editing or not 0 <= depth <= len(self._recalled):
            return False
        if self._recall_depth:
            self._recalled[self._recall_depth - 1] = self.text
        else:
            self._aside = self.text
        self._recall_depth = depth
        if depth:
            self._show(self._recalled[depth - 1])
        else:
            self._reset()
        return True

    def _reset(self) -> None:
        self._show(self._aside)
        self._aside, self.editing, self._recall_depth = "", None, 0

    def _inert(self, text: str, before: str = "") -> str:
        """Text that was not typed here, in a form that attaches nothing."""
        text = printable(text)
        if len(text) > LONGEST_INLINE:
            return self._pastes.fold(text, "text", f"{len(text):,} characters")
        return mentions.escaped(text, before)

    def _as_sent(self, message: str) -> str:
        """Its files are labels for the copies that it holds, so none is read again."""
        sent = as_message(message)
        labels = [self._pastes.fold(file, "file", file.summary) for file in sent.files]
        return "\n\n".join(filter(None, [*labels, self._inert(sent.words)]))

    def _as_typed(self, message: str) -> str:
        return self._text_of.get(message) or self._as_sent(message)

    def _show(self, text: str) -> None:
        self.load_text(text)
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
        words, paths = mentions.resolved(self.text)
        typed = "" if self.editing or paths else self._pastes.unfold(words)[: 4 * LONGEST_INLINE]
        if typed and typed != self._last_read:
            self.session.client.send(ReadAhead(typed))
        self._last_read = typed
