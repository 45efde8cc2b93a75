"""The script's text area: syntax colours, signs in the gutter, Python's indentation, and completion."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.document._document_navigator import DocumentNavigator
from textual.geometry import Offset
from textual.strip import Strip
from textual.widgets.text_area import Document, Selection, TextAreaTheme

from tuichat.kernel.messages import ListNames, NamesListed, PublicName
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.completion import Help, help_at, import_edit
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.painting import named_styles
from tuichat.ui.widgets.text_box import TextBox
from tuichat.ui.widgets.wrapping import HangingDocument, indentation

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
_SIGNS = {"error": "✗", "accent": "▶"}

# A text area would send control characters to the terminal, and turn some of them and U+2028 into line
# feeds. While it holds the script they are private-use characters instead.
_HIDDEN = {code: 0x10_0000 + code for code in (*range(9), *range(11, 32), *range(127, 160), 0x2028, 0x2029)}
_RESTORED = {stand_in: code for code, stand_in in _HIDDEN.items()}

_help_at = lru_cache(maxsize=1)(help_at)  # each frame asks


class Editor(TextBox):
    KEY_SCOPES = ("editor",)
    wrapped_document: HangingDocument

    def __init__(self, session: Session) -> None:
        super().__init__(show_line_numbers=True, soft_wrap=True)
        self.session = session
        self.signs: dict[int, str] = {}  # from a line's number to its style

    def _set_document(self, text: str, language: str | None) -> None:
        super()._set_document(text, language)
        self.wrapped_document = HangingDocument(self.document, tab_width=self.indent_width)
        self.navigator = DocumentNavigator(self.wrapped_document)
        self._rewrap_and_refresh_virtual_size()

    def on_focus(self) -> None:
        if not self._names:
            self.session.send(ListNames())

    @property
    def _names(self) -> tuple[PublicName, ...]:
        return (self.session.latest(NamesListed) or NamesListed(())).names

    def on_resize(self) -> None:
        if self.has_focus:
            self.call_after_refresh(self.scroll_cursor_visible)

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
        return [
            ("save", "save and reload"),
            ("find", "find"),
            ("undo_edit", "undo"),
            ("comment", "comment"),
            ("external_editor", "$EDITOR"),
            ("stop", "back"),
            ("jump_to_line", "go to line"),
            ("zoom", "zoom"),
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

    def wrap_lines(self, wraps: bool) -> None:
        """In a narrow pane beside the one in use, long lines are cut off. The top line stays."""
        if wraps != self.soft_wrap:
            top, _ = self.wrapped_document.offset_to_location(Offset(0, self.scroll_offset.y))
            self.soft_wrap = wraps
            self.call_after_refresh(lambda: self.scroll_to(0, self._top_of(top), animate=False))

    def show_signs(self, signs: dict[int, str]) -> None:
        changed = {line for line, _ in signs.items() ^ self.signs.items() if line <= self.document.line_count}
        self.signs = signs
        for line in changed:
            y = self._top_of(line - 1)
            self.refresh_line(y)
            if line in signs and not self.has_focus and y not in self.window_region.line_range:
                self.scroll_to(y=y - self.size.height // 2, animate=False)

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        y += self.scroll_offset.y
        if hang := self.wrapped_document.hang_at(y):
            margin, text = strip.divide([self.gutter_width, strip.cell_length])
            blank = Strip.blank(hang, next(iter(margin)).style)
            return Strip.join([margin, blank, text]).crop(0, strip.cell_length)
        row, _ = self.wrapped_document.offset_to_location(Offset(0, y))
        if (style := self.signs.get(row + 1)) and y == self._top_of(row):
            gutter = Segment(
                f"{row + 1:>{self.gutter_width - 2}}{_SIGNS[style]} ", self._named_style(f"{style} strong")
            )
            return Strip.join([Strip([gutter]), strip.crop(self.gutter_width)])
        return strip

    def _top_of(self, row: int) -> int:
        """Where a line begins, once long ones are wrapped."""
        return self.wrapped_document.location_to_offset((row, 0)).y

    def go_to(self, line: int) -> None:
        row = min(line, self.document.line_count) - 1
        self.move_cursor((row, len(indentation(self.document[row]))), center=True)

    async def press(self, key: events.Key) -> None:
        if key.key not in {"enter", "ctrl+j"}:
            return await super().press(key)
        row, column = min(self.selection)
        before = self.document[row][:column]
        return self.type("\n" + indentation(before) + (_INDENT if before.rstrip().endswith(":") else ""))

    def action_delete_left(self) -> None:
        row, column = self.cursor_location
        if self.selection.is_empty and column and not self.document[row][:column].strip(" "):
            self.selection = Selection((row, (column - 1) // len(_INDENT) * len(_INDENT)), (row, column))
        super().action_delete_left()

    def get_cursor_line_start_location(self, smart_home: bool = False) -> tuple[int, int]:
        """Home and End go by the script's lines, not by the rows that they wrap to."""
        row, column = self.cursor_location
        indent = len(indentation(self.document[row]))
        return row, indent if smart_home and column != indent else 0

    def get_cursor_line_end_location(self) -> tuple[int, int]:
        row, _ = self.cursor_location
        return row, len(self.document[row])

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

    def help(self) -> Help:
        if not self.selection.is_empty:
            return Help()
        return _help_at(self.text, len(self.get_text_range((0, 0), self.cursor_location)), self._names)

    def action_indent(self) -> None:
        if not self.selection.is_empty:
            self._change_lines(lambda text: re.sub(r"(?m)^(?=.)", _INDENT, text))
        elif (found := self.help()).candidates:
            self._complete(found)
        else:
            self.type(_INDENT[self.cursor_location[1] % len(_INDENT) :])

    def _complete(self, found: Help) -> None:
        first = found.candidates[0]
        self.type(first.text.removeprefix(found.word))
        if not self.read_only and (edit := import_edit(self.text, first, self._names)):
            start, end, text = edit
            place = cast(Document, self.document).get_location_from_index
            self.replace(text, place(start), place(end))

    def action_dedent(self) -> None:
        self._change_lines(lambda text: re.sub(r"(?m)^( {1,4}|\t)", "", text))

    def action_comment(self) -> None:
        self._change_lines(_toggle_comment)

    def _change_lines(self, change: Callable[[str], str]) -> None:
        """Changes the selected lines, or else the cursor's, in one step that can be undone."""
        (first, _), (last, column) = sorted(self.selection)
        last -= last > first and column == 0
        had_selection, start = not self.selection.is_empty, (first, 0)
        from_end = len(self.document[last]) - column
        self.selection = Selection(start, (last, len(self.document[last])))
        self.history.checkpoint()
        self.type(change(self.selected_text))
        self.history.checkpoint()
        if had_selection:
            self.selection = Selection(start, self.cursor_location)
        else:
            self.move_cursor((first, max(0, len(self.document[first]) - from_end)))


def _toggle_comment(text: str) -> str:
    lines = [line for line in text.split("\n") if line.strip()]
    if all(line.lstrip().startswith("#") for line in lines):
        return re.sub(r"(?m)^([ \t]*)# ?", r"\1", text)
    column = min(len(indentation(line)) for line in lines)
    return "\n".join(
        f"{line[:column]}# {line[column:]}" if line.strip() else line for line in text.split("\n")
    )
