"""How code that a script calls finds the bot that is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tuichat import paths

T = TypeVar("T")


@dataclass
class BotFiles:
    """The bot's folder, and the files that it was built from, with the bytes that were read."""

    folder: Path
    read: dict[Path, bytes] = field(default_factory=dict)


bot_files: ContextVar[BotFiles | None] = ContextVar("bot_files", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def read_beside_bot(path: Path) -> tuple[Path, str]:
    """Finds and reads a grammar or a schema, and has the bot reload when it changes.

    Outside a bot, the current folder stands in for the bot's. Raises `OSError` or `UnicodeError`.
    """
    files = bot_files.get()
    folders = (files.folder if files else Path.cwd(), paths.SHIPPED_GRAMMARS)
    candidates = [folder / path.expanduser() for folder in folders]
    # A running bot keeps what it first read, so that a broken save cannot break it.
    read = files.read if files else {}
    found = next((file for file in candidates if file in read or file.exists()), candidates[0])
    if found not in read:
        read[found] = found.read_bytes()
    return found, read[found].decode("utf-8-sig").replace("\r\n", "\n")
