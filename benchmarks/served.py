"""What a request to `serve` costs, with no stored turns and with many: `python -m benchmarks.served [TURNS]`.

The bot has no model, so that the history's share is the largest that it can be.
"""

import asyncio
import json
import os
import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

from tuichat import listen, say, tool
from tuichat.bots.script import load_script
from tuichat.journal.history import delete_expired
from tuichat.language.steps import Steps
from tuichat.models.pool import ModelPool
from tuichat.serve.ledger import Ledger
from tuichat.serve.reply import Reply
from tuichat.serve.request import read_request
from tuichat.serve.service import Service
from tuichat.testing import ScriptedModel

REQUESTS = 4  # in a chat, which has an opening too
TIMED_CHATS = 40
numbers = count()


@tool(confirm=False)
async def book(text: str) -> int:
    return len(text)


async def bot() -> Steps:
    for number in count(1):
        text = yield listen()
        yield say(f"Booked {await book(text)}." if number == REQUESTS else f"Noted, {number}.")


async def started(stack: ExitStack, home: Path) -> tuple[Service, Ledger]:
    os.environ["TUICHAT_HOME"] = str(home)
    script = load_script(bot)
    ledger = stack.enter_context(Ledger(script.path, 30, 0))
    service = Service(script, ModelPool(ScriptedModel({})), {}, {}, ledger, print)
    await service.start()
    return service, ledger


async def chat(service: Service) -> tuple[float, float]:
    """The CPU time and the wall time of a request. All chats open alike, and every other is nameless."""
    number, messages = next(numbers), list[dict[str, str]]()
    cpu, wall = time.process_time(), time.perf_counter()
    for turn in range(REQUESTS):
        messages.append({"role": "user", "content": f"A table for {number}, please" if turn else "Hi"})
        body = {"messages": messages, "user": f"guest {number}" if number % 2 else None}
        reply = Reply((), lambda text: None, print)
        await service.answer(read_request(json.dumps(body).encode(), {}), reply)
        reply.mark_sent()
        assert reply.journal == ("continued" if turn else "new")
        messages.append({"role": "assistant", "content": reply.text})
    return (time.process_time() - cpu) / REQUESTS, (time.perf_counter() - wall) / REQUESTS


async def measure(folder: Path, turns: int) -> None:
    with ExitStack() as stack:
        full, ledger = await started(stack, folder / "full")
        database, chats = ledger.database, turns // (REQUESTS + 1)
        database.rows("PRAGMA synchronous = OFF")  # only while it is filled
        for part in range(1, 5):
            for _ in range(chats // 4):
                await chat(full)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
            size = database.path.stat().st_size / 1e6
            print(
                f"{turns * part // 4:9,} turns: {size:4.0f} MB on disk, peak memory {peak:.1f} MB", flush=True
            )
        database.rows("PRAGMA synchronous = FULL")
        empty, _ = await started(stack, folder / "empty")
        times: dict[Service, list[tuple[float, float]]] = {empty: [], full: []}
        for _ in range(TIMED_CHATS // 2):
            for service in (empty, empty, full, full):
                times[service].append(await chat(service))
        for index, clock in enumerate(("CPU", "wall")):
            none, many = (median(one[index] for one in times[service]) * 1000 for service in (empty, full))
            print(f"A request, {clock}: {none:.2f} ms with none, {many:.2f} ms with them, {many / none:.2f}x")
        database.rows("UPDATE conversations SET updated = 0 WHERE rowid <= ?", chats // 30)
        before = time.perf_counter()
        delete_expired(database)
        print(f"Deleting a thirtieth of them: {time.perf_counter() - before:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(measure(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 100_000))
