"""`tuichat run --each`: a conversation for each line, and its row in the same order."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from tuichat.cli.console import Console, json_line
from tuichat.cli.headless import standard_input
from tuichat.language.errors import TuichatError
from tuichat.language.events import Progress
from tuichat.language.tools import Call
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat
from tuichat.text import as_text
from tuichat.threads import in_thread

Row = dict[str, Any]


async def run_each(new_chat: Callable[[], Chat], models: ModelPool, console: Console) -> None:
    """Goes on after a failed line, and raises at the end if there was one. Empty lines are skipped."""
    trial = new_chat()
    await trial.open()  # a wrong parameter is one error, not one for each line
    await trial.close()
    slots = asyncio.Semaphore((await models.get()).concurrency)
    rows: asyncio.Queue[asyncio.Task[Row] | None] = asyncio.Queue()

    async def start_rows() -> None:
        try:
            async for line in _lines():
                await slots.acquire()
                rows.put_nowait(asyncio.create_task(_row(new_chat(), line)))
        finally:
            rows.put_nowait(None)

    starting = asyncio.create_task(start_rows())
    done = failed = 0
    while task := await rows.get():
        row = await task
        slots.release()
        done, failed = done + 1, failed + (row["error"] is not None)
        console.progress(Progress("", finished=True))
        console.write(json_line(row) + "\n")
        console.progress(Progress("Lines done:", done))
    await starting
    console.progress(Progress("", finished=True))
    if failed:
        raise TuichatError(f"{failed:,} of {done:,} lines failed. Their rows have the error.")
    console.note(f"tuichat: {done:,} of {done:,} lines done.")


async def _lines() -> AsyncIterator[str]:
    """Read on a thread, so that rows come out while a slow producer is still writing."""
    stream = standard_input(errors="surrogateescape")
    while line := await in_thread(lambda job: stream.readline()):
        if line.strip(" \t\n\0"):
            yield line.rstrip()


async def _row(chat: Chat, line: str) -> Row:
    reply = error = None
    try:
        if as_text(line) != line or "\0" in line:
            raise TuichatError("This line is not UTF-8 text. Convert the input with iconv.")
        async with chat:
            reply = await chat.send(line)
    except TuichatError as failure:
        error = str(failure)
    holes = {name: _plain(value) for name, value in chat.last.holes.items()}
    return {"input": as_text(line), "reply": reply, "holes": holes, "cut": chat.last.cut, "error": error}


def _plain(value: object) -> Any:
    if isinstance(value, Call):
        value = {"name": value.name, "arguments": value.arguments}
    return to_jsonable_python(value, fallback=str)
