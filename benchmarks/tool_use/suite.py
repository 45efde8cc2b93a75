"""Runs one bot in each form, on rows of the Berkeley Function Calling Leaderboard and on errands.

The sets are `bfcl-simple.jsonl`, `bfcl-multiple.jsonl` and `bfcl-irrelevance.jsonl`, in which the right
thing is to call nothing.
"""

import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.accuracy import scoring, sets, weights
from benchmarks.accuracy.paired import compare
from benchmarks.accuracy.suite import heading, line
from benchmarks.tool_use.errands import TOOLS, errands
from tuichat import (
    Chat,
    ConstraintError,
    ToolError,
    answer,
    assistant,
    call,
    describe,
    hole,
    listen,
    result,
    system,
)
from tuichat.decoding.prompt.call_format import OUR_FORM
from tuichat.language.generation import ModelOptions
from tuichat.language.tools import SchemaTool, Tool
from tuichat.models.pool import ModelPool

FORMS = {"null": "tuichat's form", "talk": "With `may_talk`", "own": "Own format"}
INSTRUCTIONS = "You help the user. Call a function only if the request needs it."
STEPS = 5


@dataclass(frozen=True)
class Task:
    id: str
    run: Callable[[ModelPool, str], Awaitable[tuple[bool, Any]]]  # whether it was right, and what it gave
    group: str = ""


def tasks(folder: Path, split: str, rows: int) -> dict[str, list[Task]]:
    named = {name: _bfcl(folder / f"bfcl-{name}.jsonl") for name in ("simple", "multiple", "irrelevance")}
    named["errands"] = (Task(request, partial(_errand, request, word)) for request, word in errands())
    return {name: sets.split(found)[split][:rows] for name, found in named.items()}


async def main(
    models: Sequence[str], chosen: dict[str, list[Task]], forms: Sequence[str], show: bool
) -> None:
    """Each form is compared with the first."""
    heading("Model", "Set", "Rows", "Form", "Right", "Won", "Lost", "p")
    for model in models:
        first: dict[str, list[scoring.Score]] = {}
        for form in forms:
            pool = ModelPool(model if "://" in model else weights.gguf(model), ModelOptions(device="cpu"))
            if form != "own":
                (await pool.get())._decoder.prompter.call_format = OUR_FORM
            for name, rows in chosen.items():
                scores = [await _scored(task, pool, form, show) for task in rows]
                won, lost, p = compare(scores, first.setdefault(name, scores))
                right = sum(score.right for score in scores)
                line(Path(model).name, name, len(rows), FORMS[form], right, won, lost, f"{p:.2g}")
                sys.stdout.flush()
            await pool.close()


async def _scored(task: Task, pool: ModelPool, form: str, show: bool) -> scoring.Score:
    try:
        is_right, gave = await task.run(pool, form)
    except ConstraintError as error:
        is_right, gave = False, error
    if show:
        print(f"{task.id}, {form}: {'right' if is_right else 'WRONG'} {gave}", file=sys.stderr)
    return scoring.Score(int(is_right))


def _bfcl(file: Path) -> Iterator[Task]:
    if not file.is_file():
        raise SystemExit(f"{file} is missing. Name the folder of labelled sets with --data FOLDER.")
    for record in sets.records(file.read_text(encoding="utf-8-sig").splitlines()):
        yield Task(record["id"], partial(_one_call, record))


def _tool(function: dict[str, Any]) -> Tool:
    schema = sets.bfcl_schema(function["parameters"])
    return SchemaTool(lambda **_: None, "bfcl", function["name"], function["description"], schema, True, 1)


def _instructions(tools: Sequence[Tool]) -> Any:
    return system(f"{INSTRUCTIONS}\n\n{describe(call(*tools, optional=True))}")


def _next_call(tools: Sequence[Tool], form: str) -> Any:
    return hole("call", call(*tools, optional=True, may_talk=form == "talk"), max_tokens=160)


async def _one_call(record: dict[str, Any], pool: ModelPool, form: str) -> tuple[bool, Any]:
    async def bot():
        tools = [_tool(one) for one in record["function"]]
        yield _instructions(tools)
        yield listen()
        yield _next_call(tools, form)

    async with Chat(bot, pool, temperature=0, think=False) as chat:
        await chat.send(record["question"][0][-1]["content"])
        made = chat.last.holes["call"]
    if "ground_truth" not in record or made is None:
        return ("ground_truth" in record) == (made is not None), made
    [(name, allowed)] = record["ground_truth"][0].items()
    names = [*allowed, *made.arguments]
    return made.name == name and bool(
        scoring.arguments(allowed, names, json.dumps(made.arguments)).right
    ), made


async def _errand(request: str, word: str, pool: ModelPool, form: str) -> tuple[bool, Any]:
    made = []

    async def bot():
        yield _instructions(TOOLS)
        yield listen()
        while len(made) < STEPS and (chosen := (yield _next_call(TOOLS, form))):
            made.append(chosen)
            try:
                yield result(await chosen.run())
            except ToolError as error:
                yield result(str(error))
        yield assistant("\nAnswer: " if form == "null" else "", answer(max_tokens=48))

    async with Chat(bot, pool, temperature=0, think=False) as chat:
        reply = await chat.send(request)
    return word.lower() in reply.lower(), (made, reply)
