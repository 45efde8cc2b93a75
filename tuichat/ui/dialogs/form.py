"""The form for a bot's parameters, and for sampling and thinking, and when it opens."""

from dataclasses import asdict

from textual.containers import Horizontal, VerticalScroll
from textual.widget import Widget

from tuichat.kernel.messages import Configure, Form, FormAnswered, FormField, KernelDied, option_text
from tuichat.language.events import Event
from tuichat.language.generation import MAX_TOKENS, Sampling
from tuichat.terminal import printable
from tuichat.ui.dialogs.base import Commands, Dialog
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, rule, shortened
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Caption
from tuichat.ui.widgets.text_box import TextBox

_OPTIONS = {
    "think": "off, on, low, medium, high, or a budget in tokens",
    "temperature": "From 0, which always takes the likeliest token",
    "top_p": "From 0 to 1",
    "top_k": "0 keeps every token",
    "min_p": "From 0 to 1",
    "repeat_penalty": "1 is none",
    "max_tokens": "The most that one hole may write",
    "seed": "A whole number, to get the same reply again",
}
_UNSET = {"think": "as the model does", "max_tokens": MAX_TOKENS, "seed": "random"}
_AROUND = 9  # rows of the screen that the fields cannot have


class FormInput(TextBox):
    def __init__(self, field: FormField) -> None:
        default = "needed" if field.default is None else shortened(" ".join(field.default.split()), 200)
        super().__init__(
            text=printable(field.text), placeholder=printable(default), highlight_cursor_line=False
        )
        self.field = field
        self._first_text = self.text

    @property
    def change(self) -> dict[str, str]:
        return {} if self.text == self._first_text else {self.field.name: self.text.strip()}


class FormDialog(Dialog):
    """Stays open until the kernel has taken the values, so that a mistake costs no typing."""

    def __init__(self, session: Session, form: Form) -> None:
        super().__init__(session, f"Settings of {session.bot.stem}")
        model = session.status.model
        defaults = {**asdict(Sampling()), **_UNSET, **(model.defaults if model else {})}
        self._parameters = [FormInput(field) for field in form.parameters]
        self._options = [
            FormInput(
                FormField(name, option_text(form.options.get(name)), option_text(defaults.get(name)), wanted)
            )
            for name, wanted in _OPTIONS.items()
        ]
        self._entries = [*self._parameters, *self._options]
        rows: list[Widget] = [self._row(entry) for entry in self._entries]
        rows.insert(len(self._parameters), Caption(lambda width: [rule("for holes that set none", width)]))
        self._list = VerticalScroll(*rows, can_focus=False)
        self.is_waiting = False

    def _row(self, entry: FormInput) -> Widget:
        def label(width: int) -> list[Row]:
            mark, style = (" ▸ ", "accent strong") if self.focused is entry else ("   ", "")
            return [fit([Fragment(mark + entry.field.name, style)], width - 1)]

        return Horizontal(Caption(label), entry)

    def parts(self) -> list[Widget]:
        return [self._list, Caption(self._wanted_rows)]

    def _wanted_rows(self, width: int) -> list[Row]:
        return [BLANK, fit([Fragment(f"  {self._input.field.wanted}", "muted")], width)]

    def first_focus(self) -> Widget:
        lacking = (entry for entry in self._parameters if entry.field.default is None and not entry.text)
        entry = next(lacking, self._entries[0])
        entry.select_all()
        return entry

    def on_resize(self) -> None:
        self._list.styles.max_height = max(1, self.app.size.height - _AROUND)

    def on_descendant_focus(self) -> None:
        self.sync()

    def hints(self) -> list[Hint]:
        if self.is_waiting:
            return [("", "Waiting for the bot…")]
        return [("previous next", "select"), ("send", "apply")]

    @property
    def _input(self) -> FormInput:
        return self.focused if isinstance(self.focused, FormInput) else self._entries[0]

    def _move(self, by: int) -> bool:
        entry = self._entries[(self._entries.index(self._input) + by) % len(self._entries)]
        entry.select_all()
        self.set_focus(entry)
        return True

    def action_focus_next(self) -> None:
        self._move(1)

    def action_focus_previous(self) -> None:
        self._move(-1)

    def action_next(self) -> bool:
        """Within a text of several rows, the key moves the cursor."""
        return self._input.navigator.is_last_wrapped_line(self._input.cursor_location) and self._move(1)

    def action_previous(self) -> bool:
        return self._input.navigator.is_first_wrapped_line(self._input.cursor_location) and self._move(-1)

    def action_send(self) -> None:
        if not self.is_waiting:
            self.is_waiting = True
            self.session.send(Configure(_changes(self._parameters), _changes(self._options)))


def _changes(entries: list[FormInput]) -> dict[str, str]:
    return {name: text for entry in entries for name, text in entry.change.items()}


class Configuring(Commands):
    """Opens the form when asked, and when the bot lacks a parameter."""

    def _open_form(self) -> FormDialog | None:
        return next((screen for screen in self.app.screen_stack if isinstance(screen, FormDialog)), None)

    def action_settings(self) -> None:
        if not (form := self.session.latest(Form)):
            self.session.flash("The bot is still loading.")
        elif not self._open_form():
            self.app.push_screen(FormDialog(self.session, form))

    def hear(self, event: Event) -> None:
        if isinstance(event, Form) and event.is_needed:
            self.session.flashed = None  # the chat has the reason, and the footer is for the form's keys
            self.action_settings()
        if isinstance(event, FormAnswered):
            self.session.flash(
                event.error or "The settings are applied.", "error" if event.error else "success"
            )
        if (
            isinstance(event, FormAnswered | KernelDied)
            and (dialog := self._open_form())
            and dialog.is_waiting
        ):
            dialog.is_waiting = False
            if event == FormAnswered():
                dialog.close()
