"""What the user has set: keys in `settings.toml`, which is only ever read, and the remembered theme."""

import tomllib
from contextlib import suppress

from textual.theme import Theme

from tuichat import paths
from tuichat.ui.keys import Keymap


def read_keymap() -> tuple[Keymap, list[str]]:
    """The keys, and a message for each setting that had to be left out."""
    path = paths.config_folder() / "settings.toml"
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        settings = {}
    except (OSError, ValueError) as error:
        return Keymap({}), [f"{path} cannot be read as UTF-8 TOML, so the default keys apply: {error}"]
    changes = settings.pop("keys", {})
    problems = [f"There is no setting named {name!r}. Keys go under [keys]." for name in settings]
    if not isinstance(changes, dict):
        problems.append("keys must be a table: write [keys] on a line of its own.")
        changes = {}
    keymap = Keymap(changes)
    return keymap, [f"{path}: {problem}" for problem in problems + keymap.problems]


def remembered_theme() -> str | None:
    with suppress(OSError, ValueError):
        return (paths.data_folder() / "theme").read_text(encoding="utf-8").strip()
    return None


def remember_theme(name: str) -> None:
    (paths.private_folder(paths.data_folder()) / "theme").write_text(name, encoding="utf-8")


# Its greys are among the 256 colours, so it looks the same over any link.
DEFAULT_THEME = Theme(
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
COLOURLESS_THEME = "ansi-dark"
