"""`tuichat run --each`: a conversation for each line or row, and its row in the same order."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from tuichat.cli.console import Console, json_line
from tuichat.cli.headless import standard_input
from tuichat.evaluation.cases import messages_in
from tuichat.evaluation.conversations import Output, converse, in_order
from tuichat.evaluation.rows import BadFile, Row, is_text, read_rows
from tuichat.language.errors import TuichatError
from tuichat.language.events import Progress
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat
from tuichat.text import as_text
from tuichat.threads import in_thread

GIVEN = "given_"  # before the name of a field that is passed through, if a row has that key of its own


async def run_each(
    new_chat: Callable[[], Chat], models: ModelPool, console: Console, column: str | None
) -> None:
    """Goes on after a failed line, and raises at the end if there was one. Empty lines are skipped."""
    trial = new_chat()
    await trial.open()  # a wrong parameter is one error, not one for each line
    await trial.close()
    concurrency = (await models.get()).concurrency
    stream = standard_input(errors="surrogateescape")
    rows = _lines(stream) if column is None else read_rows(stream, column)
    counts: Counter[str] = Counter()
    chats: dict[int, Chat] = {}  # by line, until its row is printed
    finished: dict[int, dict[str, Any]] = {}  # rows that wait for an earlier one

    async def work(row: Row) -> int:
        chat = chats[row.line] = new_chat()
        finished[row.line] = await _printed(chat, row, column or "input")
        return row.line

    def print_row(line: int) -> None:
        row = finished.pop(line)
        counts.update(done=1, failed=row["error"] is not None, overridden=bool(row["overridden"]))
        console.clear_progress()
        console.write(json_line(row) + "\n")
        if not console.error:
            del chats[line]

    try:
        async with aclosing(in_order(_on_a_thread(rows), work, concurrency)) as lines:
            async for line in lines:
                print_row(line)
                console.progress(Progress("Lines done:", counts["done"]))
    finally:  # after Ctrl+C, no effect may go untold
        for line in sorted(finished):
            print_row(line)
        console.clear_progress()
        for line, chat in chats.items():
            if begun := [call.name for turn in chat.turns for call in turn.effects]:
                console.note(f"tuichat: line {line} has no row, but began effects: {', '.join(begun)}.")
    done = counts["done"]
    if counts["overridden"]:
        console.note(f"tuichat: {counts['overridden']:,} of {done:,} rows have an overridden value.")
    if counts["failed"]:
        raise TuichatError(f"{counts['failed']:,} of {done:,} lines failed. Their rows have the error.")
    console.note(f"tuichat: {done:,} of {done:,} lines done.")


def _lines(stream: Iterator[str]) -> Iterator[Row]:
    for number, line in enumerate(stream, 1):
        if line.replace("\0", "").strip():
            problem = None if is_text(line) else "it is not UTF-8 text. Convert the input with iconv"
            yield Row(number, {"input": as_text(line.rstrip())}, problem)


async def _on_a_thread(rows: Iterator[Row]) -> AsyncIterator[Row]:
    """So that rows come out while a slow producer is still writing."""
    try:
        while row := await in_thread(lambda job: next(rows, None)):
            yield row
    except BadFile as error:
        raise TuichatError(f"Standard input, {error}.") from None


async def _printed(chat: Chat, row: Row, column: str) -> dict[str, Any]:
    try:
        messages = messages_in(row, column)
    except ValueError as error:
        output = Output(error=f"Line {row.line}: {error}.")
    else:
        output = await converse(chat, messages)
    own = {"input": row.fields.get(column), **output.as_json()}
    others = {}
    for key, value in row.fields.items():
        if key != column:
            name = key
            while name in own or name in others or (name != key and name in row.fields):
                name = GIVEN + name
            others[name] = value
    return others | own
