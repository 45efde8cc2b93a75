"""The script pane. A change on disk never replaces unsaved edits, nor the reverse, without a yes."""

import ast
import re
from functools import lru_cache
from pathlib import Path

from tuichat import paths
from tuichat.bots.resolve import is_shipped
from tuichat.kernel.messages import Opened, Reload, ScriptFailed, ScriptLoaded, ScriptRead
from tuichat.language.events import Event, Frame
from tuichat.ui.commands.external import edit_outside
from tuichat.ui.dialogs.picker import PickerItem, ask
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.files.script import ScriptFile
from tuichat.ui.files.unsaved import Unsaved
from tuichat.ui.layout.completion import help_lines
from tuichat.ui.layout.rows import Row, note_rows
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.editor import Editor
from tuichat.ui.widgets.find import Find
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.panes import Pane, is_chat_shown


class ScriptPane(Pane):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.editor = Editor(session)
        self.find = Find(self.editor)
        self.file = ScriptFile(session.bot)
        self.unsaved = Unsaved("script")
        remarks = Caption(self._remark_rows, id="problems")
        self._help = Caption(self._help_rows, id="completion")
        super().__init__("script", [self.editor, self._help, remarks, self.find], stops=[self.editor])
        self._trouble = ""  # with the file itself
        session.listeners.append(self._hear)

    def on_mount(self) -> None:
        self._open(self.session.bot)

    @property
    def edited(self) -> bool:
        return self.editor.source != self.file.text

    def description(self) -> str:
        return _description(self.file.text)

    def sync(self) -> None:
        edited, problem, running = self.edited, self.session.problem, self.session.running_line
        self.entitle(self.file.path.name + " ●" * edited + " ✗" * bool(problem))
        signs = {running: "accent"} if running and not edited and not problem else {}
        lines = (problem.line, problem.cause and self.line_of(problem.cause)) if problem else ()
        self.editor.show_signs(signs | {line: "error" for line in lines if line})
        self.editor.wrap_lines(self.has_class("current"))
        super().sync()

    def line_of(self, frame: Frame) -> int | None:
        """None if the script has changed there since."""
        lines = self.editor.document.lines[frame.line - 1 : frame.line]
        return frame.line if lines and frame.code and lines[0].strip().startswith(frame.code) else None

    def on_text_area_changed(self) -> None:
        self.session.changed()

    def on_text_area_selection_changed(self) -> None:
        self._help.sync()

    def _help_rows(self, width: int) -> list[Row]:
        """Always two while the editor has the keys, so that nothing jumps as one types."""
        if self.screen.focused is not self.editor:
            return []
        return help_lines(self.editor.help(), self.session.keys.label("indent"), width)

    def _remark_rows(self, width: int) -> list[Row]:
        rows = note_rows(self._trouble, "warning", width) if self._trouble else []
        # A failed turn has its error in the chat.
        if (problem := self.session.problem) and (problem.broken or not is_chat_shown(self)):
            rows += note_rows(problem.text, "error", width)
        return rows

    def keep(self) -> None:
        if self.edited:
            self.unsaved.keep(self.file.path, self.editor.source, self.file.seen)
        else:
            self.unsaved.forget()

    def _hear(self, event: Event) -> None:
        if isinstance(event, ScriptFailed) and not self.display:
            self.session.note(event.error, "error")
        if not isinstance(event, Opened | ScriptRead | ScriptLoaded):
            return
        if self.session.bot == self.file.path:
            self._follow_disk()
            return
        try:
            self.keep()
        except OSError as error:
            stays = f"so the editor stays on it until they are saved: {error}"
            self.session.note(f"The edits to {self.file.path.name} cannot be put aside, {stays}", "error")
            return
        if self.edited:
            self.session.note(
                f"Your unsaved edits to {self.file.path.name} are kept for when you next open it."
            )
        self._open(self.session.bot)

    def _open(self, path: Path) -> None:
        self.file = ScriptFile(path)
        self._read()
        self.editor.load_source(self.file.text)
        kept = self.unsaved.take(path)
        if kept and kept[0] != self.file.text:
            source, self.file.seen = kept
            self.editor.change_source(source)
            self.session.note(f"Your unsaved edits to {path.name} are back in the editor.")
            self._follow_disk()

    def _read(self) -> None:
        try:
            self.file.read()
            self._trouble, self.editor.read_only = "", False
        except (OSError, UnicodeError) as error:
            self._trouble = f"{self.file.path.name} cannot be read as UTF-8 text: {error}"
            self.editor.read_only = not self.edited

    def _follow_disk(self) -> None:
        if not self.file.changed_on_disk():
            return
        if self.edited and not _holds(self.file.path, self.editor.source):
            save = self.session.keys.label("save")
            self._trouble = f"The file changed on disk. Your edits are still here; {save} lets you choose."
        else:
            self.action_revert()

    def action_revert(self) -> None:
        self._read()
        self.editor.change_source(self.file.text)

    def action_find(self) -> None:
        self.find.display = True
        self.find.select_all()
        self.screen.set_focus(self.find)

    def action_jump_to_line(self) -> None:
        count = self.editor.document.line_count

        def jump(text: str) -> str | None:
            if not re.fullmatch("0*[1-9][0-9]{0,8}", text.strip()):
                return f"Give a line's number, from 1 to {count}."
            self.show_line(int(text))
            return None

        here = str(self.editor.cursor_location[0] + 1)
        self.app.push_screen(TextDialog(self.session, "Go to line", f"From 1 to {count}:", here, jump))

    def show_line(self, line: int) -> None:
        self.screen.set_focus(self.editor, scroll_visible=False)
        self.editor.go_to(line)
        self.call_after_refresh(self.editor.scroll_cursor_visible, center=True)

    def action_external_editor(self) -> None:
        if not self.editor.read_only and edit_outside(self.app, self.session, self.editor):
            self.action_save()

    def action_save(self) -> None:
        self._follow_disk()
        if not self.edited and (self.file.seen or self.editor.read_only):
            self.session.send(Reload())
            self.session.flash("There are no changes to save.")
        elif is_shipped(self.file.path):
            self._save_own_copy()
        elif self.file.changed_on_disk():
            undo = self.session.keys.label("undo_edit")
            ask(
                self.app,
                self.session,
                f"{self.file.path.name} has changed on disk",
                PickerItem("Take the file from disk", f"{undo} brings your edits back", self.action_revert),
                PickerItem("Overwrite it", "the change on disk is lost", lambda: self._write(self.file)),
            )
        else:
            self._write(self.file)

    def _save_own_copy(self) -> None:
        own = ScriptFile((paths.user_bots() / self.file.path.name).resolve())
        if not own.path.exists() or _holds(own.path, self.editor.source):
            self._write(own)
            return
        names = (own.path.with_stem(f"{own.path.stem}_{number}") for number in range(2, 10_000))
        spare = ScriptFile(next(path for path in names if not path.exists()))
        ask(
            self.app,
            self.session,
            f"You already have a different {own.path.name}",
            PickerItem(f"Save as {spare.path.name}", "both are kept", lambda: self._write(spare)),
            PickerItem("Overwrite it", "your earlier copy is lost", lambda: self._write(own)),
        )

    def _write(self, file: ScriptFile) -> None:
        try:
            file.write(self.editor.source)
        except OSError as error:
            self.session.note(
                f"{file.path} was not saved: {error.strerror}. Your edits are still here.", "error"
            )
            return
        moved, self.file, self._trouble = file is not self.file, file, ""
        self.unsaved.forget()
        self.session.send(Reload(str(file.path) if moved else None))
        if moved:
            self.session.note(f"Saved your own copy as {file.path}.")
        self.session.flash(f"Saved {file.path.name}.", "success")


def _holds(path: Path, source: str) -> bool:
    try:
        return path.read_text(encoding="utf-8-sig") == source
    except (OSError, UnicodeError):
        return False


@lru_cache(maxsize=1)
def _description(source: str) -> str:
    try:
        return " ".join((ast.get_docstring(ast.parse(source)) or "").partition("\n\n")[0].split())
    except (SyntaxError, ValueError, RecursionError):
        return ""
