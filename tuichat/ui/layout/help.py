"""The help, with every key as it is mapped now, and the few tips that an empty chat shows."""

from tuichat.ui.keys import ACTIONS, SCOPES, Keymap
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, hang, rule, width_of, wrap, wrap_text

_COLUMN = 20
_SIGNS = (
    (Fragment("⟦name: …⟧", "hole strong"), "A hole, and what the model wrote in it"),
    (Fragment("underlined", "forced"), "Text that the shape forced"),
    (Fragment("▸ ▾", "hole strong"), "A fold, closed or open: long text, an aside or branches"),
    (Fragment("┆", "muted"), "An aside: its text leaves the prompt when it ends"),
    (Fragment("‹ 2/3 ›", "muted"), "The second of three branches of a turn"),
    (Fragment("11/12, 1 broken", "error"), "Of 12 cases 11 pass, and one that passed in the last run fails"),
    (Fragment("▶ ✗ ●", "accent"), "In the script: the running line, an error, unsaved edits"),
)


def help_rows(keys: Keymap, settings: str, width: int) -> list[Row]:
    rows: list[Row] = []
    for scope, heading in SCOPES.items():
        rows.append(rule(heading, width))
        for action in (action for action in ACTIONS if action.scope == scope):
            labels = keys.labels(action.name)
            label = Fragment(" ".join(labels), "key") if labels else Fragment("in the palette", "muted")
            meaning = wrap([Fragment(action.title), Fragment(f"  {action.name}", "faint")], width - _COLUMN)
            rows += hang(fit([label], _COLUMN), meaning)
        rows.append(BLANK)
    rows.append(rule("Signs", width))
    for sign, text in _SIGNS:
        rows += hang(fit([sign], _COLUMN), wrap_text(text, width - _COLUMN))
    remap = f'Use the name after each action. For example, in {settings}:\n\n[keys]\nredo = "alt+r"'
    return [*rows, BLANK, rule("Your own keys", width), *wrap_text(remap, width)]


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
