"""tuichat as a contender: through `Chat`, and through the real app in a pseudo-terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.jobs import Job, Run, Runner
from benchmarks.speed.work import HELPFUL
from benchmarks.terminal import TUICHAT, drain, running
from tuichat import Chat, answer, listen, paths, schema, system
from tuichat.journal.history import History
from tuichat.language.events import Event, TurnEnded
from tuichat.models.pool import ModelPool

# The marker is what tells that the whole reply is on the screen.
BOT = f"""\
from tuichat import answer, listen, say, system

async def bot():
    yield system({HELPFUL!r})
    while True:
        yield listen()
        yield answer()
        yield say(chr(0x2602), add=False)
"""


def library(models: ModelPool, inspect: bool = False) -> Runner:
    async def run(job: Job) -> Run:
        instructions, request = (message["content"] for message in job.messages)
        events: list[Event] = []

        async def bot():
            yield system(instructions)
            yield listen()
            yield answer(schema(job.schema) if job.schema else str, max_tokens=job.max_tokens)

        start = time.perf_counter()
        async with Chat(bot, models, temperature=0, inspect=inspect, on_event=events.append) as chat:
            text = await chat.send(request)
        seconds = time.perf_counter() - start
        chat.drop_cache()  # like the bare loop, it holds no earlier job's cells
        last = next(event for event in reversed(events) if isinstance(event, TurnEnded))
        return Run(seconds, text, last.generated_tokens, last.forward_passes)

    return run


@contextmanager
def app(gguf: Path, max_tokens: int) -> Iterator[Runner]:
    """Times from Enter until the reply's end is drawn, with script, chat and trace all live."""
    bot = paths.private_folder(paths.user_bots()) / "timed.py"
    bot.write_text(BOT)
    options = f"--device cpu --temperature 0 --max-tokens {max_tokens}".split()
    with running(TUICHAT, str(bot), "-m", str(gguf), *options) as child:
        child.expect_exact("context")

        async def run(job: Job) -> Run:
            child.send("\x0e")  # a new conversation
            drain(child, 0.3)
            child.send(job.messages[-1]["content"])
            drain(child, 0.6)
            start = time.perf_counter()
            child.send("\r")
            child.expect_exact("☂".encode(), timeout=120)
            seconds = time.perf_counter() - start
            drain(child, 0.3)
            with History() as history:
                journal = history.read(history.search()[0].id)
            turn = journal.turn(journal.head)
            return Run(seconds, turn.reply, turn.usage.generated_tokens, turn.usage.forward_passes)

        yield run
