"""The script's text area: syntax colours, marks in the gutter, and Python's indentation."""

import re

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Offset
from textual.strip import Strip
from textual.widgets.text_area import Selection, TextAreaTheme

from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.styles import named_styles
from tuichat.ui.widgets.text_box import TextBox

_INDENT = "    "
_CAPTURES = {
    "keyword": "keyword keyword.function keyword.return keyword.operator "
    "conditional repeat exception include",
    "string": "string",
    "comment": "comment",
    "number": "number float boolean constant.builtin string.escape",
    "function": "function function.call method method.call",
    "type": "type type.builtin type.class",
}
_MARKS = {"error": "✗", "accent": "▶"}

# A text area would send control characters to the terminal, and turn some of them and U+2028 into line
# feeds. While it holds the script they are private-use characters instead.
_HIDDEN = {code: 0x10_0000 + code for code in (*range(9), *range(11, 32), *range(127, 160), 0x2028, 0x2029)}
_RESTORED = {stand_in: code for code, stand_in in _HIDDEN.items()}


class Editor(TextBox):
    KEY_SCOPES = ("editor",)

    def __init__(self, session: Session) -> None:
        super().__init__(show_line_numbers=True, soft_wrap=True)
        self.session = session
        self.marks: dict[int, str] = {}  # from a line's number to its style

    @property
    def source(self) -> str:
        return self.text.translate(_RESTORED)

    def load_source(self, source: str) -> None:
        self.load_text(source.translate(_HIDDEN))

    def change_source(self, source: str) -> None:
        """Keeps the cursor's place, and can be undone."""
        if source != self.source:
            cursor = self.cursor_location
            self.set_text(source.translate(_HIDDEN))
            self.move_cursor(self.clamp_visitable(cursor))

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        return [
            (label("save"), "save and reload"),
            (label("find"), "find"),
            (label("undo_edit"), "undo"),
            (label("external_editor"), "$EDITOR"),
            (label("stop"), "back"),
            (label("zoom"), "zoom"),
        ]

    def colour_syntax(self) -> None:
        styles = {
            capture: Style(color=self._named_style(style).color)
            for style, captures in _CAPTURES.items()
            for capture in captures.split()
        }
        self.register_theme(TextAreaTheme("tuichat", syntax_styles=styles))
        self.theme, self.language = "tuichat", "python"

    def _named_style(self, style: str) -> Style:
        return named_styles(self).resolve(style, self.styles.color, self.background_colors[1])

    def mark(self, marks: dict[int, str]) -> None:
        changed = {line for line, _ in marks.items() ^ self.marks.items() if line <= self.document.line_count}
        self.marks = marks
        for line in changed:
            y = self._top_of(line - 1)
            self.refresh_line(y)
            if line in marks and not self.has_focus and y not in self.window_region.line_range:
                self.scroll_to(y=y - self.size.height // 2, animate=False)

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        y += self.scroll_offset.y
        row, _ = self.wrapped_document.offset_to_location(Offset(0, y))
        if (style := self.marks.get(row + 1)) and y == self._top_of(row):
            gutter = Segment(
                f"{row + 1:>{self.gutter_width - 2}}{_MARKS[style]} ", self._named_style(f"{style} strong")
            )
            return Strip.join([Strip([gutter]), strip.crop(self.gutter_width)])
        return strip

    def _top_of(self, row: int) -> int:
        """Where a line begins, once long ones are wrapped."""
        return self.wrapped_document.location_to_offset((row, 0)).y

    def go_to(self, line: int) -> None:
        row = min(line, self.document.line_count) - 1
        self.move_cursor((row, len(_indentation(self.document[row]))), center=True)

    async def press(self, key: events.Key) -> None:
        if key.key not in {"enter", "ctrl+j"}:
            return await super().press(key)
        row, column = min(self.selection)
        before = self.document[row][:column]
        return self.type("\n" + _indentation(before) + (_INDENT if before.rstrip().endswith(":") else ""))

    def action_delete_left(self) -> None:
        row, column = self.cursor_location
        if self.selection.is_empty and column and not self.document[row][:column].strip(" "):
            self.selection = Selection((row, (column - 1) // len(_INDENT) * len(_INDENT)), (row, column))
        super().action_delete_left()

    def action_select_script(self) -> None:
        self.select_all()

    def action_first_line(self) -> None:
        self.move_cursor((0, 0))

    def action_last_line(self) -> None:
        self.move_cursor(self.document.end)

    def action_undo_edit(self) -> None:
        self.undo()

    def action_redo_edit(self) -> None:
        self.redo()

    def action_indent(self) -> None:
        if self.selection.is_empty:
            self.type(_INDENT[self.cursor_location[1] % len(_INDENT) :])
        else:
            self._reindent(r"(?m)^(?=.)", _INDENT)

    def action_dedent(self) -> None:
        self._reindent(r"(?m)^( {1,4}|\t)", "")

    def _reindent(self, pattern: str, indentation: str) -> None:
        (first, _), (last, column) = sorted(self.selection)
        last -= last > first and column == 0
        had_selection, start = not self.selection.is_empty, (first, 0)
        self.selection = Selection(start, (last, len(self.document[last])))
        self.type(re.sub(pattern, indentation, self.selected_text))
        if had_selection:
            self.selection = Selection(start, self.cursor_location)
        else:
            self.go_to(first + 1)


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
