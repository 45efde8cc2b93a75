"""How often `functions` picks the right tool, and what `guard` catches beside the paper's method.

    python -m benchmarks.applications -m smollm2-1.7b

The requests are model-labelled, in applications.toml. No search is made and no event is written.
"""

import argparse
import asyncio
import runpy
import tomllib
from pathlib import Path

from tuichat import Chat, ToolError, paths
from tuichat.models.pool import ModelPool
from tuichat.threads import Job
from tuichat.tools import resemblance
from tuichat.tools.screening import closest

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
THRESHOLD = 0.7  # the paper's, and the bot's default


def refuse(*arguments: object) -> None:
    raise ToolError("Only the choice of tool is measured.")


async def tool_chosen(request: str, models: ModelPool) -> str:
    stubs = dict.fromkeys(("web_search", "image_search", "create_event"), refuse)
    # The hidden holes set their own budgets, so this one only keeps a plain answer short.
    async with Chat(paths.SHIPPED_BOTS / "functions.py", models, tools=stubs, max_tokens=1) as chat:
        await chat.send(request)
        chosen = chat.last.holes.get("call")
    return chosen.name if chosen else "none"


async def right_choices(labelled: dict[str, list[str]], models: ModelPool) -> list[bool]:
    marks = []
    for wanted, requests in labelled.items():
        for request in requests:
            chosen = await tool_chosen(request, models)
            marks.append(chosen == wanted)
            if chosen != wanted:
                print(f"  {request!r}: {chosen}, not {wanted}", flush=True)
    return marks


async def measure_functions(model: str) -> None:
    models = ModelPool(model)
    try:
        print(f"functions, on {(await models.get()).info.name}")
        for group in ("blog", "requests"):
            print(f"{group}: {share(await right_choices(DATA[group], models))} right", flush=True)
    finally:
        await models.close()


async def measure_guard() -> None:
    examples = runpy.run_path(str(paths.SHIPPED_BOTS / "guard.py"))["DISALLOWED"]
    print(f"{'guard, flagged':<16}{'whole message':>16}{'tuichat':>16}")
    for group, messages in DATA["guard"].items():
        paper = [closest([message], examples, Job()).score > THRESHOLD for message in messages]
        ours = [(await resemblance(message, examples)).score > THRESHOLD for message in messages]
        print(f"{group:<16}{share(paper):>16}{share(ours):>16}", flush=True)


def share(marks: list[bool]) -> str:
    return f"{sum(marks)}/{len(marks)} ({sum(marks) / len(marks):.0%})"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-m", "--model", default="smollm2-1.7b")
    parser.add_argument("--only", choices=("functions", "guard"))
    options = parser.parse_args()
    if options.only != "guard":
        await measure_functions(options.model)
    if options.only != "functions":
        await measure_guard()


if __name__ == "__main__":
    asyncio.run(main())
