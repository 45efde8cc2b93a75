"""Where a tool's error arose."""

import linecache
import traceback
from pathlib import Path

from tuichat.bots.script import is_beside
from tuichat.language.events import Frame
from tuichat.text import as_text

_MOST_FRAMES = 30
_LONGEST_LINE = 200
# What carries a call to its tool.
_CARRIERS = ("asyncio.", "concurrent.", "tuichat.language.", "tuichat.runtime.", "tuichat.threads")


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
