"""Finds bots by name or path, without running any."""

import ast
import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from tuichat import paths
from tuichat.language.errors import ScriptError

DEFAULT_BOT = "chat"


@dataclass(frozen=True)
class BotListing:
    name: str
    path: Path
    description: str
    shipped: bool


def is_shipped(path: Path) -> bool:
    return path.resolve().parent == paths.SHIPPED_BOTS


def beside(bot: Path, suffix: str) -> Path:
    """Where a file of the bot's is written: beside it, or for a shipped bot among the user's own bots."""
    return (paths.user_bots() if is_shipped(bot) else bot.parent) / f"{bot.stem}{suffix}"


def is_copy_of_shipped(path: Path) -> bool:
    """Is it the shipped bot of its name, edited or not? A copy keeps the first line, or most others."""
    try:
        own, shipped = (
            [line.strip() for line in file.read_bytes().splitlines() if line.strip()]
            for file in (path, paths.SHIPPED_BOTS / path.name)
        )
    except OSError:
        return False
    return own[:1] == shipped[:1] or 2 * len({*own} & {*shipped}) > max(len({*own}), len({*shipped}))


def _named() -> dict[str, Path]:
    """The user's bots hide shipped ones. The current folder is never searched."""
    folders = (paths.SHIPPED_BOTS, paths.user_bots())
    files = (path for folder in folders for path in sorted(folder.glob("[!._]*.[pP][yY]")))
    return {path.stem: path for path in files if not path.name.lower().endswith(".score.py")}


def find_bot(name: str | os.PathLike[str]) -> Path:
    """The absolute path of a bot's file."""
    text = os.fspath(name)
    if not isinstance(name, str) or os.sep in text or text.lower().endswith(".py"):
        path = Path(text).expanduser().resolve()
        if not path.is_file():
            raise ScriptError(f"There is no bot file at {path}.")
        return path
    named = _named()
    if text not in named:
        near = get_close_matches(text, named, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The bots are: {', '.join(sorted(named))}."
        raise ScriptError(f"There is no bot named {text!r}. {hint} To run a file, give its path.")
    return named[text].resolve()


def bot_today(stored: Path) -> Path:
    """A shipped bot is the same bot after a reinstall elsewhere, and once the user has their own copy."""
    if is_shipped(stored) or stored.match("tuichat/shipped/bots/*"):
        return _named().get(stored.stem, stored).resolve()
    return stored.resolve()


def with_links(name: str) -> Path:
    """`find_bot`, with the links in the path kept: `current/shop.py` is one bot wherever `current` leads."""
    path, folders = find_bot(name), (os.environ.get("PWD", ""), "")  # the shell's has the links
    given = (Path(os.path.normpath(Path(folder, Path(name).expanduser()).absolute())) for folder in folders)
    return next((one for one in given if one.resolve() == path), path)


def list_bots() -> list[BotListing]:
    found = ((name, path, _description(path)) for name, path in sorted(_named().items()))
    return [
        BotListing(name, path.resolve(), description, is_shipped(path))
        for name, path, description in found
        if description is not None
    ]


def _description(path: Path) -> str | None:
    """The docstring's first line, or None for a helper module."""
    try:
        module = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, OSError) as error:
        return f"(cannot be read: {error})"
    if not any(isinstance(node, ast.AsyncFunctionDef) and node.name == "bot" for node in module.body):
        return None
    return (ast.get_docstring(module) or "").partition("\n")[0]
