"""Writes unsent text and unsaved edits to disk soon after each change, and at the end."""

from tuichat.ui.files.unsaved import Unsaved
from tuichat.ui.workbench import Workbench

_AFTER = 2.0  # seconds


class Autosave:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._unsent = Unsaved("draft")  # the name that its files have
        self._restored = False
        self._due = False

    def restore(self) -> None:
        session = self._bench.session
        if kept := self._unsent.take(session.bot, prefer=session.conversation):
            self._bench.chat.composer.give_back(kept[0])
        self._restored = True

    def keep_soon(self) -> None:
        if not self._due:
            self._due = True
            self._bench.set_timer(_AFTER, self.keep)

    def keep(self) -> OSError | None:
        """Returns the error, if any. It is reported only on exit: until then the text is on the screen."""
        self._due = False
        if not self._restored:
            return None
        session = self._bench.session
        try:
            if text := self._bench.chat.composer.unsent():
                self._unsent.keep(session.bot, text, session.conversation or "")
            else:
                self._unsent.forget()
            self._bench.script.keep()
        except OSError as error:
            return error
        return None

    def close(self) -> str:
        """Keeps everything for the next instance, and returns what the user should be told."""
        error, script = self.keep(), self._bench.script
        self._unsent.release()
        script.unsaved.release()
        self._restored = False
        if error:
            unsaved = (self._bench.chat.composer.unsent(), script.editor.source if script.edited else "")
            return "\n\n".join((f"This could not be kept on disk ({error}):", *filter(None, unsaved)))
        return f"Your unsaved edits to {script.file.path} are kept for when you next open it." * script.edited
