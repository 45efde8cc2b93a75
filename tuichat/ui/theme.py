"""The default theme. Its greys are among the 256 colours, so it looks the same over any link."""

from textual.theme import Theme

DEFAULT = Theme(
    name="tuichat",
    primary="#5fafff",
    secondary="#5fd7d7",
    accent="#d787ff",
    success="#87d787",
    warning="#ffaf5f",
    error="#ff5f5f",
    foreground="#dadada",
    background="#121212",
    surface="#1c1c1c",
    panel="#262626",
    dark=True,
)
# With NO_COLOR this theme leaves only bold, underline and reverse, on the terminal's own colours.
COLOURLESS = "ansi-dark"
