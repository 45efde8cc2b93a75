"""What an empty chat shows."""

from tuichat.ui.keys import Keymap
from tuichat.ui.layout.rows import BLANK, Fragment, Row, width_of, wrap_text

_TIPS = (
    ("go_script", "edit the script"),
    ("save", "save it and see the change"),
    ("inspect_last", "see why the model wrote that"),
    ("cases", "check the bot against its cases"),
    ("bots", "try another bot"),
    ("help", "all keys"),
)


def welcome_rows(bot: str, description: str, keys: Keymap, width: int, height: int) -> list[Row]:
    """Centred in `height` rows, or nothing where they are too few."""
    about = [*wrap_text(bot, width - 4, "accent strong"), *wrap_text(description, min(width - 4, 56))]
    column = max(len(keys.label(name)) for name, _ in _TIPS)
    tips = [
        (Fragment(keys.label(name).rjust(column), "key"), Fragment(f"  {tip}", "muted"))
        for name, tip in _TIPS
    ]
    rows = [_centred(row, width_of(row), width) for row in about]
    rows += [BLANK, *(_centred(row, max(map(width_of, tips)), width) for row in tips)]
    return [BLANK] * ((height - len(rows)) // 2) + rows if len(rows) <= height else []


def _centred(row: Row, size: int, width: int) -> Row:
    return Fragment(" " * ((width - size) // 2)), *row
