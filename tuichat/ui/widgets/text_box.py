"""The text area under every place where the user types."""

from typing import Any

from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from tuichat.terminal import printable
from tuichat.ui.files.script import line_feeds
from tuichat.ui.widgets.painting import RenderCache

_EDITING = {
    key: binding.action
    for binding in TextArea.BINDINGS
    if isinstance(binding, Binding)
    for key in binding.key.split(",")
}


class TextBox(RenderCache, TextArea, inherit_bindings=False):
    """Takes its keys from the dispatcher, one at a time. Textual's own bindings run after later keys."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.cursor_blink = False  # An idle screen sends nothing.

    async def press(self, key: events.Key) -> None:
        if key.key in _EDITING:
            await self.run_action(_EDITING[key.key])
        elif key.is_printable and key.character:
            self.type(key.character)

    def type(self, text: str) -> None:
        if not self.read_only:
            self.replace(text, *self.selection, maintain_selection_offset=False)
            self.scroll_cursor_visible()  # Textual does so before it has counted a new row

    def paste(self, text: str) -> None:
        self.type(printable(line_feeds(text)))

    def action_paste(self) -> None:
        self.paste(self.app.clipboard)

    def set_text(self, text: str) -> None:
        """Unlike `load_text`, this can be undone."""
        self.history.checkpoint()
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)


class Field(TextBox):
    """One line."""

    def __init__(self, placeholder: str = "") -> None:
        super().__init__(placeholder=placeholder, soft_wrap=False, highlight_cursor_line=False)

    def paste(self, text: str) -> None:
        super().paste(" ".join(text[:4000].splitlines()))
