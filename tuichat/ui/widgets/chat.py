"""The chat pane: what the user sees of the conversation, and the input."""

from collections.abc import Callable, Sequence

from tuichat.kernel.messages import CaseOpened, KernelDied, Opened, Redo, Rerun, SwitchBranch
from tuichat.language.attachments import AttachmentError, as_message, preview
from tuichat.language.events import Event, Rebuilt, TurnStarted
from tuichat.ui.commands import copying
from tuichat.ui.dialogs.pin import PinDialog
from tuichat.ui.layout.chat import turn_rows
from tuichat.ui.layout.help import welcome_rows
from tuichat.ui.layout.markdown import MarkdownStream
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, note_rows, sign
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import Block, Note, TurnBlock
from tuichat.ui.widgets.blocks import BlockView
from tuichat.ui.widgets.composer import Composer
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.panes import Pane

_MOST_PATHS = 100  # offered; more than any line has room for


class ChatView(BlockView, can_focus=True):
    def __init__(self, session: Session, description: Callable[[], str]) -> None:
        super().__init__()
        self.session = session
        self._description = description
        self._stream = MarkdownStream()

    def look(self) -> bool:
        return self.session.authors.differ

    def blocks(self) -> Sequence[Block]:
        return self.session.timeline.chat

    def lay_out(self, block: Block, width: int) -> list[Row]:
        if isinstance(block, Note):
            return [*note_rows(block.text, block.kind, width), BLANK]
        assert isinstance(block, TurnBlock)
        return turn_rows(block, width, self._stream, self.session.authors)

    def draw(self, width: int, height: int) -> list[Row]:
        rows = super().draw(width, height)
        if next(self.targets(), None) or self.session.waiting:
            return rows
        used = len(self.window.visible())
        welcome = welcome_rows(
            self.session.bot.stem, self._description(), self.session.keys, width, height - used
        )
        return rows[:used] + welcome

    def hints(self) -> list[Hint]:
        return [
            ("previous next", "turn"),
            ("previous_branch next_branch", "branch"),
            ("redo_turn", "redo"),
            ("edit_message", "edit"),
            ("pin_turn", "pin"),
            ("copy_reply", "copy"),
            ("copy_code", "copy code"),
            ("save_reply", "to file"),
            ("stop", "back"),
        ]


class ChatPane(Pane):
    def __init__(self, session: Session, description: Callable[[], str]) -> None:
        self.session = session
        self.view = ChatView(session, description)
        self.composer = Composer(session, sent=self.view.action_last)
        self.delegates = dict.fromkeys(("page_up", "page_down"), self.view)
        self._remarks = Caption(self._remark_rows, id="remarks")
        super().__init__("chat", [self.view, self._remarks, self.composer], stops=[self.view, self.composer])
        self._conversation = session.conversation
        self.entitle("Chat")
        session.listeners.append(self._hear)

    @property
    def KEY_SCOPES(self) -> tuple[str, ...]:
        """From the input, only the paging keys reach the chat."""
        return ("chat",) if self.screen.focused is self.view else ("view",)

    def on_text_area_selection_changed(self) -> None:
        self._remarks.sync()

    def on_text_area_changed(self) -> None:
        self._remarks.sync()

    def _remark_rows(self, width: int) -> list[Row]:
        return [fit([Fragment(" "), *self._remark()], width)]  # always one row, so that the chat never jumps

    def _remark(self) -> list[Fragment]:
        label = self.session.keys.label
        if paths := self.composer.offered_paths():
            names = "  ".join(path[path.rstrip("/").rfind("/") + 1 :] for path in paths[:_MOST_PATHS])
            return [Fragment(f"{label('complete_path')} ", "key"), Fragment(names, "muted")]
        if paths := self.composer.attached_paths():
            if isinstance(found := preview(paths), AttachmentError):
                return [sign("error"), Fragment(str(found), "error")]
            return [Fragment("attaches ", "muted"), Fragment(", ".join(paths), "accent")]
        if waiting := self.session.waiting:
            more = f"{len(waiting)} messages wait: " if len(waiting) > 1 else "waiting: "
            return [Fragment(more, "accent"), Fragment(as_message(waiting[-1]).label, "muted")]
        if self.composer.editing:
            return [Fragment("✎ Editing an earlier message", "warning")]
        return [Fragment(f"↓ more below ({label('page_down')})", "muted")] * self.view.window.more_below()

    def _hear(self, event: Event) -> None:
        if isinstance(event, Opened) and event.conversation != self._conversation:
            self._conversation = event.conversation
            self.entitle("Chat")
            self.composer.cancel_edit()
            self.view.window.anchor = None
        elif isinstance(event, KernelDied):
            self.entitle("Chat")  # the next kernel resumes a case as an ordinary chat
        elif isinstance(event, CaseOpened):
            self.entitle("Case, with no effects")
            self._come_forward()
        elif isinstance(event, Rebuilt) and self.view.highlighted():
            self.view.select(self.view.selected)
        elif isinstance(event, TurnStarted) and not self.view.window.anchor:
            self.view.selected = event.turn

    def _turn(self) -> TurnBlock | None:
        turn = self.session.timeline.turns.get(self.view.current() or "")
        if not turn:
            self.session.flash("There is no turn yet.")
        return turn

    def action_redo(self) -> None:
        self.session.send(Redo())
        self.view.action_last()

    def action_redo_turn(self) -> None:
        if turn := self._turn():
            self.session.send(Redo(turn.start.turn))
            self.view.action_last()

    def action_rerun(self) -> None:
        self.session.send(Rerun())
        self._come_forward()

    def _come_forward(self) -> None:
        self.view.action_last()
        if not self.display:
            self.screen.set_focus(self.composer)

    def action_pin_last(self) -> None:
        self.view.selected = None
        self.action_pin_turn()

    def action_pin_turn(self) -> None:
        if turn := self._turn():
            self.app.push_screen(PinDialog(self.session, turn.start.turn))

    def action_edit_last(self) -> None:
        self.view.selected = None
        self.action_edit_message()

    def action_edit_message(self) -> None:
        turn = self._turn()
        if turn and turn.start.message is None:
            self.session.flash("The bot began this turn, so it has no message to edit.")
        elif turn:
            self.composer.edit_message(turn)
            self.screen.set_focus(self.composer)

    def action_previous_branch(self) -> None:
        self._switch(-1)

    def action_next_branch(self) -> None:
        self._switch(1)

    def _switch(self, by: int) -> None:
        if not (turn := self._turn()):
            return
        branches = turn.start.branches
        if len(branches) < 2:
            self.session.flash(
                f"This turn has one branch. {self.session.keys.label('redo_turn')} makes another."
            )
            return
        self.view.selected = branches[(branches.index(turn.start.turn) + by) % len(branches)]
        self.session.send(SwitchBranch(self.view.selected))

    def action_copy_reply(self) -> None:
        if turn := self._turn():
            copying.copy(self.app, self.session, turn.reply, "the reply")

    def action_copy_code(self) -> None:
        if turn := self._turn():
            copying.copy_code(self.app, self.session, turn.reply)

    def action_save_reply(self) -> None:
        if turn := self._turn():
            copying.save_to_file(self.app, self.session, turn.reply)
