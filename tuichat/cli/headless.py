"""What the commands without a screen share: the event loop, standard input and the model."""

import asyncio
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import TextIOWrapper
from types import FrameType
from typing import TextIO

import click

from tuichat.bots.namespace import in_script
from tuichat.cli.console import Console, printable_stream
from tuichat.cli.options import ModelChoice
from tuichat.language.errors import TuichatError
from tuichat.models.pool import ModelPool
from tuichat.signals import handling

INPUT_LIMIT = 4_000_000  # characters in one message; far past any context
EXIT_SECONDS = 15  # from SIGTERM or SIGHUP until the process ends, even if a full pipe holds it up

files_option = click.option(
    "-f",
    "--file",
    "paths",
    type=click.Path(readable=False),
    multiple=True,
    metavar="FILE",
    help="Attaches a text file, a picture or a PDF. Can be repeated.",
)


class Interrupted(KeyboardInterrupt):
    """Ctrl+C, SIGTERM or SIGHUP."""

    def __init__(self, number: int) -> None:
        self.number = number


def run_with_models(
    choice: ModelChoice, console: Console, work: Callable[[ModelPool], Awaitable[None]]
) -> None:
    """A signal, or output that cannot be written, stops the turn so that it is saved, and is then raised."""
    interrupted: Interrupted | None = None

    async def main() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def cancel() -> None:
            if task and not task.cancelling():
                task.cancel()

        def interrupt(number: int, frame: FrameType | None) -> None:
            nonlocal interrupted
            # A terminal that closes sends SIGHUP twice, so only other signals force the exit.
            again = interrupted is not None and number != signal.SIGHUP
            interrupted = interrupted or Interrupted(number)
            if number != signal.SIGINT:
                signal.alarm(EXIT_SECONDS)
            if again or in_script(frame) or (frame and frame.f_code.co_filename == __file__):
                raise interrupted  # a busy script or a blocked read never returns to the event loop
            if not loop.is_closed():
                loop.call_soon_threadsafe(cancel)

        console.on_error = cancel
        ending = (signal.SIGTERM, signal.SIGHUP)
        unignored = [number for number in ending if signal.getsignal(number) != signal.SIG_IGN]  # by nohup
        cleanup.enter_context(handling(interrupt, signal.SIGINT, *unignored))
        models = ModelPool(choice.model, choice.options, console.show)
        try:
            await work(models)
        finally:
            if not interrupted:
                await models.close()

    prints = printable_stream(sys.stderr)
    try:
        with redirect_stdout(prints), redirect_stderr(prints), ExitStack() as cleanup:
            asyncio.run(main())
    except asyncio.CancelledError:
        if not (interrupted or console.error):
            raise
    if error := interrupted or console.error:
        raise error


def standard_input(errors: str = "strict") -> TextIO:
    if sys.stdin is None:
        raise TuichatError("Standard input is closed, so there is nothing to read.")
    if isinstance(sys.stdin, TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors=errors, newline=None)
    return sys.stdin


def is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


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
