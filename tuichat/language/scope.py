"""How code that a script calls finds the bot that is running: through one context variable."""

from __future__ import annotations

import re
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuichat import paths
from tuichat.text import file_text

if TYPE_CHECKING:
    from tuichat.language.events import Event, Progress
    from tuichat.language.tools import ToolCaller

BOT_PREFIX = re.compile(r"tuichat_bot_\w+_\d+\b\.?")  # starts the names of a bot's own modules


@dataclass
class BotFiles:
    """The bot's folder, and the files that it was built from, with the bytes that were read."""

    folder: Path
    read: dict[Path, bytes] = field(default_factory=dict)

    def content(self, path: Path) -> bytes:
        """A running bot keeps what it first read, so that a broken save cannot break it."""
        if path not in self.read:
            self.read[path] = path.read_bytes()
        return self.read[path]

    def has(self, path: Path) -> bool:
        return path in self.read or path.is_file()

    def has_folder(self, path: Path) -> bool:
        return path.is_dir() or any(path in file.parents for file in self.read)


@dataclass(frozen=True)
class Scope:
    """Outside a bot, all is None. A task or a tool's thread keeps the scope in which it was started."""

    files: BotFiles | None = None
    kept: dict[Any, Any] | None = None  # the values of `keep`
    bot: Path | None = None  # its file
    call_tool: ToolCaller | None = None
    on_progress: Callable[[Progress], None] | None = None  # set inside a tool
    emit: Callable[[Event], None] | None = None  # adds an event to the turn's trace
    on_unused: Callable[[str, str, int], None] | None = None  # takes a discarded step's name, file and line


_scope = ContextVar("scope", default=Scope())  # noqa: B039  # it is frozen
_function_folders: list[Path] = []  # one for each open chat with a function as its bot
_thread = threading.local()


def current_scope() -> Scope:
    return _scope.get()


def has_lost_scope() -> bool:
    """Is a bot's code running on a thread that it started without its context, as a pool's are?"""
    if current_scope().files or threading.current_thread() is threading.main_thread():
        return False
    folders = () if getattr(_thread, "has_opened_chat", False) else tuple(_function_folders)
    return any(
        BOT_PREFIX.match(str(frame.f_globals.get("__name__")))
        or Path(frame.f_code.co_filename).parent in folders
        for frame, _ in traceback.walk_stack(None)
        if not frame.f_code.co_filename.startswith("<frozen")
    )


@contextmanager
def function_as_bot(file: Path) -> Iterator[None]:
    """While its chat is open, the files beside a function count as the bot's code, as a loaded bot's do.

    A thread that opens a chat is the program's own, though, and no bot's.
    """
    _thread.has_opened_chat = True
    _function_folders.append(file.parent)
    try:
        yield
    finally:
        _function_folders.remove(file.parent)


@contextmanager
def in_scope(scope: Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def read_beside_bot(path: Path) -> tuple[Path, str]:
    """Finds and reads a grammar or a schema, and has the bot reload when it changes.

    Outside a bot, the current folder stands in for the bot's. Raises `OSError` or `UnicodeError`.
    """
    files = current_scope().files or BotFiles(Path.cwd())
    candidates = [folder / path.expanduser() for folder in (files.folder, paths.SHIPPED_GRAMMARS)]
    found = next(filter(files.has, candidates), candidates[0])
    return found, file_text(files.content(found), errors="strict")
