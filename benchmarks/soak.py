"""Works a real kernel for many turns, and prints its memory, threads and open files as it goes.

python -m benchmarks.soak [--turns 2000] [--model A --model B]

With no model, the bot brings a scripted one. With some, it switches between them. Linux only.
"""

import argparse
import asyncio
import os
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuichat.kernel import messages
from tuichat.kernel.client import KernelClient
from tuichat.language.events import Event, HoleStarted, TurnEnded
from tuichat.language.generation import ModelOptions

BOT = """\
from collections import deque

from tuichat import answer, assistant, hole, keep, listen, result, system, tool
from tuichat.testing import ScriptedModel

def scripted():
    model = ScriptedModel({{"size": ["7"], "answer": ["Quite so."]}}, context=512)
    model.requests = model.prompts = deque(maxlen=0)  # its own log would pass for a leak
    return model

@tool(read_only=True)
def look(text: str) -> int:
    return len(text)

async def bot():
    model = {model}
    yield system("Be brief. This is version {version}.")
    while True:
        yield result(await look((yield listen())))
        yield assistant("Size ", hole("size", int, max_tokens=2, model=model), ". ")
        yield answer(max_tokens=4, model=model)
"""


@dataclass(frozen=True)
class Sample:
    turn: int
    megabytes: float
    threads: int
    files: int


def sample(turn: int, pid: int | None) -> Sample:
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    files = len(list((process / "fd").iterdir()))
    return Sample(turn, int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), files)


async def soak(folder: Path, turns: int, samples: int, models: Sequence[str] = ()) -> list[Sample]:
    bot, chance, taken = folder / "soak.py", random.Random(0), []
    events: asyncio.Queue[Event] = asyncio.Queue()

    def save(version: int) -> None:
        bot.write_text(BOT.format(version=version, model="None" if models else "keep(scripted)"))

    async def finish(command: messages.Command | None = None, stop: bool = False) -> None:
        if command:
            client.send(command)
        while not isinstance(event := await events.get(), messages.Idle):
            if stop and isinstance(event, HoleStarted):
                client.send(messages.Stop())
                stop = False
            failed = isinstance(event, TurnEnded) and event.status == "failed"
            if failed or isinstance(event, messages.KernelDied | messages.ScriptFailed):
                raise RuntimeError(event)

    save(0)
    model = models[0] if models else "unused.gguf"
    client = KernelClient(
        messages.Launch(str(bot), None, model, ModelOptions(context=512)), events.put_nowait
    )
    await client.start()
    try:
        await finish()
        for turn in range(1, turns + 1):
            if turn % 20 == 5:
                await finish(messages.Send("Never mind."), stop=True)
            await finish(messages.Send(f"Message {turn}."))
            if turn % 40 == 10:
                save(turn)
                await finish(messages.Reload())
            elif turn % 40 == 30:
                await finish(messages.Redo())
            elif turn % 100 == 15 and models:
                await finish(messages.SwitchModel(chance.choice(models)))
            if turn % (turns // samples) == 0:
                taken.append(sample(turn, client.pid))
    finally:
        await client.close()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--model", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUICHAT_HOME"] = folder
        print(" turn  memory (MB)  threads  open files")
        for row in asyncio.run(soak(Path(folder), arguments.turns, 10, arguments.model)):
            print(f"{row.turn:5}  {row.megabytes:11.0f}  {row.threads:7}  {row.files:10}")


if __name__ == "__main__":
    main()
