"""How code that a script calls finds the bot that is running: through one context variable."""

import re
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.language.events import Event, Progress
from tuichat.language.images import Picture
from tuichat.text import file_text

ToolCaller = Callable[..., Coroutine[Any, Any, Any]]  # takes a tool and its bound arguments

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
    call_tool: ToolCaller | None = None  # traces, records and approves a call
    call_inner_effect: ToolCaller | None = None  # takes the effects of a chat that the bot has opened
    on_progress: Callable[[Progress], None] | None = None  # set inside a tool
    emit: Callable[[Event], None] | None = None  # adds an event to the turn's trace
    on_unused: Callable[[str, str, int], None] | None = None  # takes a discarded step's name, file and line
    # Takes a picture's name and what reads it. Set in a turn, but not in a tool, whose result is kept.
    record_image: Callable[[str, Callable[[], Picture]], Picture] | None = None


@dataclass(frozen=True, eq=False)
class _OpenChat:
    folder: Path | None  # of its bot, if that is a function, whose code has no `BOT_PREFIX`
    withholds_effects: Callable[[], bool]


_scope = ContextVar("scope", default=Scope())  # noqa: B039  # it is frozen
_open_chats: list[_OpenChat] = []
_thread = threading.local()


def current_scope() -> Scope:
    return _scope.get()


def may_be_a_bot() -> bool:
    """Could a bot have started what is running? A plain thread or a pool's has no scope to say so."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if current_scope().files or any(BOT_PREFIX.match(str(one.f_globals.get("__name__"))) for one in frames):
        return True
    if threading.current_thread() is threading.main_thread() or hasattr(_thread, "has_opened_chat"):
        return False
    folders = {chat.folder for chat in tuple(_open_chats)}
    files = (frame.f_code.co_filename for frame in frames)
    return _withholds_effects() or any(Path(file).parent in folders for file in files if file[:1] != "<")


def _withholds_effects() -> bool:
    return any(chat.withholds_effects() for chat in tuple(_open_chats))


@contextmanager
def chat_is_open(folder: Path | None, withholds_effects: Callable[[], bool]) -> Iterator[None]:
    """A thread that opens a chat is the program's own, unless a case or a rerun may have started it."""
    if not _withholds_effects():
        _thread.has_opened_chat = True
    _open_chats.append(chat := _OpenChat(folder, withholds_effects))
    try:
        yield
    finally:
        _open_chats.remove(chat)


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
