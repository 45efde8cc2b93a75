"""Times a reload as a conversation grows, and counts the forward passes that it makes.

python -m benchmarks.replay
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tuichat import Chat
from tuichat.testing import ScriptedModel

LENGTHS = (200, 500, 1000, 2000)
RUNS = 7

BOT = """\
from tuichat import answer, assistant, choice, hole, listen, result, system, tool

@tool(read_only=True)
async def look(text: str) -> dict[str, int]:
    return {"length": len(text)}

async def bot():
    yield system("Be brief.")
    while True:
        text = yield listen()
        yield assistant("This is ", hole("kind", choice("a question", "a remark")), ".")
        yield result(await look(text))
        yield answer()
"""


async def measure(bot: Path) -> None:
    model = ScriptedModel({"kind": ["a question"], "answer": ["It depends on the owl."]}, context=1024)
    first = None
    print("turns  reload (ms)  each turn, against the first row  forward passes")
    async with Chat(bot, model, on_event=lambda event: None) as chat:
        for length in LENGTHS:
            for number in range(len(chat.turns), length + 1):
                await chat.send(f"Question {number}?")
            passes, times = model.forward_passes, []
            for _ in range(RUNS):
                started = time.perf_counter()
                if reason := await chat.reload():
                    raise RuntimeError(f"The chat was carried over, not replayed: {reason}")
                times.append(time.perf_counter() - started)
            seconds = statistics.median(times)
            first = first or seconds / length
            made = model.forward_passes - passes
            print(f"{length:5}  {seconds * 1000:11.0f}  {seconds / length / first:31.2f}x  {made:14}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bot = Path(folder) / "bot.py"
        bot.write_text(BOT)
        asyncio.run(measure(bot))


if __name__ == "__main__":
    main()
