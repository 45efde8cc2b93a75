"""A loaded version of a bot, and its errors placed at their lines."""

import hashlib
import inspect
import linecache
import os
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import decode_source
from pathlib import Path

from tuichat.bots.namespace import Namespace
from tuichat.bots.resolve import find_bot
from tuichat.language.errors import ScriptError, TuichatError
from tuichat.language.events import Frame
from tuichat.language.scope import BotFiles
from tuichat.language.steps import Steps
from tuichat.text import as_text

BotFunction = Callable[..., Steps]

_MOST_FRAMES = 30
_LONGEST_LINE = 200
# What carries a call to its tool.
_CARRIERS = ("asyncio.", "concurrent.", "tuichat.language.", "tuichat.runtime.", "tuichat.threads")


@dataclass(frozen=True)
class Script:
    """One version of a bot. Its namespace lives as long as it does."""

    function: BotFunction
    path: Path  # of the file that defines it
    namespace: Namespace
    source: str | None = None  # None for a function that was handed over ready
    digest: str = ""  # of it and its helpers

    @property
    def files(self) -> BotFiles:
        return self.namespace.files

    def read_again(self) -> "Script":
        if self.source is None:
            return load_script(self.function)
        return load_file(find_bot(self.path), BotFiles(self.path.parent), self)


Bot = Script | BotFunction | str | os.PathLike[str]


def load_script(bot: Bot) -> Script:
    if isinstance(bot, Script):
        return bot
    if callable(bot):
        code = getattr(bot.func if isinstance(bot, partial) else bot, "__code__", None)
        path = Path(code.co_filename if code else "<bot>")
        return Script(bot, path, Namespace(path, BotFiles(path.parent)), digest=f"{id(bot):x}")
    path = find_bot(bot)
    return load_file(path, BotFiles(path.parent))


def load_file(path: Path, files: BotFiles, previous: Script | None = None) -> Script:
    """Runs the file, or the source that `files` already holds for it. `files` gains all that was read.

    The new version starts with what a `previous` version of the same file has kept.
    """
    kept = previous.namespace.scope.kept if previous and previous.path == path else None
    namespace = Namespace(path, files, dict(kept or {}))
    try:
        script = _run(namespace)
    except BaseException:
        namespace.unregister()
        raise
    weakref.finalize(script, namespace.unregister)
    return script


def _run(namespace: Namespace) -> Script:
    path, files = namespace.path, namespace.files
    try:
        module = namespace.run()
    except (Exception, SystemExit) as error:
        raise script_error(error, path) from error
    function = getattr(module, "bot", None)
    if not callable(function):
        raise ScriptError(f"{path.name} defines no bot: it needs `async def bot():` with a yield.", str(path))
    if not inspect.isasyncgenfunction(inspect.unwrap(function)):
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", None)
        problem = "bot must be an async generator: `async def bot():` with at least one yield."
        raise ScriptError(f"{place(path, line)}: {problem}", str(path), line)
    digest = hashlib.sha256(b"\0".join(files.read.values())).hexdigest()[:16]
    return Script(function, path, namespace, decode_source(files.read[path]), digest)


def place(path: Path, line: int | None) -> str:
    return f"{path.name}, line {line}" if line else path.name


def line_of(error: BaseException, path: Path) -> int | None:
    """The innermost line of the file at `path` that `error` passed through."""
    if isinstance(error, ScriptError) and error.line:
        return error.line
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    return next((n for frame, n in reversed(list(frames)) if frame.f_code.co_filename == str(path)), None)


def script_error(error: BaseException, path: Path) -> ScriptError:
    """Says what went wrong and where: in the bot, and in a helper beside it if that is where it arose."""
    if isinstance(error, ScriptError) and error.path:
        return error
    line = line_of(error, path)
    places = [(frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 0))
    own = [(Path(file), n) for file, n in places if is_beside(Path(file), path)]
    inner = f" (in {place(*own[-1])})" if own and own[-1][0] != path else ""
    cause = error.msg if isinstance(error, SyntaxError) else str(error)
    if not isinstance(error, TuichatError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    return ScriptError(f"{place(path, line)}: {cause}{inner}", str(path), line)


def tool_frames(error: BaseException, bot: Path) -> tuple[Frame, ...]:
    """Those of the error and of its cause, the innermost last. They hold no value of any variable."""
    walked = [
        (frame.f_code, line)
        for one in filter(None, (error, error.__cause__))
        for frame, line in traceback.walk_tb(one.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(_CARRIERS)
    ]
    frames = []
    for code, line in walked[-_MOST_FRAMES:]:
        linecache.checkcache(code.co_filename)  # the bot may have been saved since its last error
        text, file = linecache.getline(code.co_filename, line or 0).strip(), Path(code.co_filename)
        is_own = is_beside(file, bot)
        name = as_text(str(file.relative_to(bot.parent) if is_own else file))
        frames.append(Frame(name, line or 0, code.co_name, text[:_LONGEST_LINE], is_own))
    return tuple(frames)


def is_beside(file: Path, bot: Path) -> bool:
    installed = {"site-packages", "tuichat"}
    return file.is_relative_to(bot.parent) and installed.isdisjoint(file.relative_to(bot.parent).parts)
