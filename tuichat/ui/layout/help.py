"""The help: what the signs mean, and every key as it is mapped now."""

from tuichat.ui.keys import ACTIONS, SCOPES, Keymap
from tuichat.ui.layout.rows import BLANK, Piece, Row, fit, hang, rule, wrap, wrap_text

_COLUMN = 20
_SIGNS = (
    (Piece("⟦name: …⟧", "hole strong"), "A hole, and what the model wrote in it"),
    (Piece("underlined", "forced"), "Text that the shape forced"),
    (Piece("┆", "muted"), "An aside: its text leaves the prompt when it ends"),
    (Piece("‹ 2/3 ›", "muted"), "The second of three branches of a turn"),
    (Piece("▶ ✗ ●", "accent"), "In the script: the running line, an error, unsaved edits"),
)


def help_rows(keys: Keymap, settings: str, width: int) -> list[Row]:
    rows: list[Row] = []
    for scope, heading in SCOPES.items():
        rows.append(rule(heading, width))
        for action in (action for action in ACTIONS if action.scope == scope):
            labels = keys.labels(action.name)
            label = Piece(" ".join(labels), "key") if labels else Piece("in the palette", "muted")
            meaning = wrap([Piece(action.title), Piece(f"  {action.name}", "faint")], width - _COLUMN)
            rows += hang(fit([label], _COLUMN), meaning)
        rows.append(BLANK)
    rows.append(rule("Signs", width))
    for sign, text in _SIGNS:
        rows += hang(fit([sign], _COLUMN), wrap_text(text, width - _COLUMN))
    remap = f'Use the name after each action. For example, in {settings}:\n\n[keys]\nredo = "f10"'
    return [*rows, BLANK, rule("Your own keys", width), *wrap_text(remap, width)]
