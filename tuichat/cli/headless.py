"""What the commands without a screen share: the event loop, standard input and the model."""

import asyncio
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from io import TextIOWrapper
from types import FrameType
from typing import TextIO

from tuichat.bots.namespace import in_script
from tuichat.cli.console import Console
from tuichat.cli.options import ModelChoice
from tuichat.language.errors import TuichatError
from tuichat.models.pool import ModelPool

INPUT_LIMIT = 4_000_000  # characters in one message; far past any context


def run_with_models(
    choice: ModelChoice, console: Console, work: Callable[[ModelPool], Awaitable[None]]
) -> None:
    """Ctrl+C and a closed pipe stop the turn, so that it is saved, and are then raised."""
    interrupted = False

    async def main() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def cancel() -> None:
            if task and not task.cancelling():
                task.cancel()

        def interrupt(number: int, frame: FrameType | None) -> None:
            nonlocal interrupted
            again, interrupted = interrupted, True
            if again or in_script(frame) or (frame and frame.f_code.co_filename == __file__):
                raise KeyboardInterrupt  # these would not come back to the event loop
            loop.call_soon_threadsafe(cancel)

        console.on_broken = cancel
        signal.signal(signal.SIGINT, interrupt)
        models = ModelPool(choice.model, choice.options, console.show)
        try:
            await work(models)
        finally:
            if not interrupted:
                await models.close()

    before = signal.getsignal(signal.SIGINT)
    try:
        with redirect_stdout(sys.stderr):
            asyncio.run(main())
    except asyncio.CancelledError:
        if not (interrupted or console.broken):
            raise
    finally:
        signal.signal(signal.SIGINT, before)
    if interrupted:
        raise KeyboardInterrupt
    if console.broken:
        raise BrokenPipeError


def standard_input(errors: str = "strict") -> TextIO:
    if isinstance(sys.stdin, TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors=errors, newline=None)
    return sys.stdin


def read_message() -> str:
    """All of standard input, without the blank lines around it."""
    try:
        text = standard_input().read(INPUT_LIMIT + 1)
    except UnicodeDecodeError as error:
        raise TuichatError(
            f"Standard input is not UTF-8 text: {error.reason}. Convert it with iconv."
        ) from None
    if len(text) > INPUT_LIMIT:
        raise TuichatError(f"Standard input has more than {INPUT_LIMIT:,} characters.")
    if "\0" in text:
        raise TuichatError("Standard input is not UTF-8 text: it holds null bytes. Convert it with iconv.")
    return re.sub(r"\A\s*\n", "", text.rstrip())
