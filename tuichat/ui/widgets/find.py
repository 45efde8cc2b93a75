"""Finds text in the script as it is typed."""

import re

from textual.widgets.text_area import Selection

from tuichat.ui.layout.status import Hint
from tuichat.ui.widgets.editor import Editor
from tuichat.ui.widgets.text_box import Field


class Find(Field):
    KEY_SCOPES = ("find", "app")

    def __init__(self, editor: Editor) -> None:
        super().__init__("Find")
        self.editor = editor
        self.display = False
        self._tally = ""

    def hints(self) -> list[Hint]:
        return [
            ("", self._tally and f"{self._tally} found"),
            ("next_match", "next"),
            ("previous_match", "previous"),
            ("stop", "edit here"),
        ]

    def type(self, text: str) -> None:
        super().type(text)
        self._go(0)

    def on_text_area_changed(self) -> None:
        self._go(0)
        self.editor.session.changed()

    def on_blur(self) -> None:
        self.display = not self.app.app_focus or self.screen.focused is self

    def action_next_match(self) -> None:
        self._go(1)

    action_find = action_next_match

    def action_previous_match(self) -> None:
        self._go(-1)

    def action_stop(self) -> None:
        self.screen.set_focus(self.editor)

    def _go(self, by: int) -> None:
        """Selects the match `by` places from the one at the cursor. Case counts once a capital is typed."""
        query = self.text
        pattern = re.compile(re.escape(query), re.IGNORECASE if query == query.lower() else 0)
        lines = enumerate(self.editor.document.lines if query else ())
        found = [Selection((y, m.start()), (y, m.end())) for y, line in lines for m in pattern.finditer(line)]
        if not found:
            self._tally = "none" if query else ""
            return
        before = sum(match.start < min(self.editor.selection) for match in found)
        index = (before + by) % len(found)
        self.editor.selection = found[index]
        self._tally = f"{index + 1}/{len(found)}"
