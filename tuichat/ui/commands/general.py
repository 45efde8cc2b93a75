"""Stop, help, the palette and quit."""

from collections.abc import Sequence
from functools import partial

from textual import events
from textual.app import App

from tuichat import paths
from tuichat.kernel.messages import Stop
from tuichat.ui.commands.copying import copy
from tuichat.ui.dialogs.picker import Picker, PickerItem, matching
from tuichat.ui.dialogs.text import ReaderDialog
from tuichat.ui.keys import ACTIONS, perform
from tuichat.ui.layout.help import help_rows
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.composer import Composer
from tuichat.ui.widgets.text_box import Field, TextBox

_NOT_IN_PALETTE = {"palette", "interrupt", "focus_next", "focus_previous"}


class General:
    def __init__(
        self, app: App[None], session: Session, composer: Composer, others: Sequence[object]
    ) -> None:
        self.app = app
        self.session = session
        self.composer = composer
        self._handlers = (self, *others)
        composer.open_palette = partial(self.action_palette, composer)

    def action_stop(self) -> None:
        """A download is cancelled only from the input, so that leaving a pane never does it."""
        writing = self.composer.screen.focused is self.composer
        if self.session.busy or (self.session.stoppable and writing):
            self.session.send(Stop())
        elif writing:
            self.composer.cancel_edit()
        else:
            self.composer.screen.set_focus(self.composer)

    def action_interrupt(self) -> None:
        focused = self.app.focused
        if isinstance(focused, TextBox) and focused.selected_text:
            copy(self.app, self.session, focused.selected_text, "the selection")
        elif self.session.stoppable:
            self.session.send(Stop())
        else:
            self.session.flash(f"{self.session.keys.label('quit')} quits.")

    def action_quit(self) -> None:
        self.app.exit()

    def action_help(self) -> None:
        rows = partial(help_rows, self.session.keys, str(paths.config_folder() / "settings.toml"))
        self.app.push_screen(ReaderDialog(self.session, "Help", rows))

    def action_palette(self, slashed: Composer | None = None) -> None:
        label = self.session.keys.label
        items = [
            PickerItem(action.title, "", partial(self._perform, action.name), label(action.name) + place)
            for scope, place in (("app", ""), ("chat", " in the chat"), ("trace", " in the trace"))
            for action in ACTIONS
            if action.scope == scope and action.name not in _NOT_IN_PALETTE
        ]
        palette = Picker(self.session, "Commands", partial(matching, items), "Search")
        if slashed:
            palette.field = _AfterSlash(slashed, palette)
        self.app.push_screen(palette)

    def _perform(self, action: str) -> bool:
        return any(perform(action, handler) for handler in self._handlers)


class _AfterSlash(Field):
    """The search of a palette that `/` opened. Typing that fits no command goes back to the input."""

    def __init__(self, origin: TextBox, palette: Picker) -> None:
        super().__init__("Search, or go on with a message that starts with /")
        self._origin, self._palette = origin, palette

    async def press(self, key: events.Key) -> None:
        if key.key == "backspace" and not self.text:
            self._palette.close()
            return
        await super().press(key)
        if self.text == " " or not self._palette.items():
            self._hand_back()

    def paste(self, text: str) -> None:
        self._hand_back()
        self._origin.paste(text)

    def _hand_back(self) -> None:
        self._palette.close()
        self._origin.type(f"/{self.text}")
