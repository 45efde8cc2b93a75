"""Searches the commands."""

from collections.abc import Callable, Sequence
from functools import partial

from textual import events

from tuichat.ui.dialogs.picker import Picker, PickerItem, matching
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.text_box import Field, TextBox


class Palette(Picker):
    """`slashed` is the input, if a `/` there opened it. Typing that fits no command goes back to that."""

    def __init__(self, session: Session, commands: Sequence[PickerItem], slashed: TextBox | None) -> None:
        super().__init__(session, "Commands", partial(matching, commands), "Search")
        if slashed:
            self.field = _AfterSlash(slashed, self.choices, self.close)


class _AfterSlash(Field):
    def __init__(self, origin: TextBox, choices: Callable[[], object], close: Callable[[], None]) -> None:
        super().__init__("Search, or go on with a message that starts with /")
        self._origin, self._choices, self._close = origin, choices, close

    async def press(self, key: events.Key) -> None:
        if key.key == "backspace" and not self.text:
            self._close()
            return
        await super().press(key)
        if self.text == " " or not self._choices():
            self._hand_back()

    def paste(self, text: str) -> None:
        self._hand_back()
        self._origin.paste(text)

    def _hand_back(self) -> None:
        self._close()
        self._origin.type(f"/{self.text}")
