"""What training gives on public data: a bot with its trained model, against the same bot with `examples()`.

Each bot is copied to a folder of its own with the training rows as its cases, trained with the default
settings, and scored on test rows that `train` never sees.
"""

import json
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.accuracy.scoring import plain_words
from benchmarks.accuracy.sets import records
from tuichat import evaluate, train
from tuichat.cli.console import Console
from tuichat.evaluation.cases import read_cases
from tuichat.evaluation.report import Report
from tuichat.evaluation.statistics import mcnemar
from tuichat.models.pool import ModelPool
from tuichat.tools import examples

HERE = Path(__file__).parent
CHAT = "smollm2-135m"  # the chat's model, which fills no hole once they are trained
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Task:
    title: str
    bot: Path
    cases: Rows
    test: Rows
    parameters: Mapping[str, Any]
    examples: int  # that the untrained bot shows


def snips(folder: Path, sizes: Sequence[int]) -> Iterator[Task]:
    """Coucke et al. 2018."""
    known, test = (_records(folder / name) for name in ("snips-train.jsonl", "snips.jsonl"))
    for intent in dict.fromkeys(row["intent"] for row in known):
        cases, unseen = ([_slots(row) for row in rows if row["intent"] == intent] for rows in (known, test))
        names = " ".join(sorted({name for case in cases for name in case["holes"]["slots"]}))
        for size in sizes:
            yield Task(
                f"{intent}, {size} cases", HERE / "slots.py", cases[:size], unseen, {"names": names}, 6
            )


def _slots(row: dict[str, Any]) -> dict[str, Any]:
    slots = {part["entity"]: part["text"].strip() for part in row["data"] if "entity" in part}
    return {"input": "".join(part["text"] for part in row["data"]).strip(), "holes": {"slots": slots}}


def dialogues(folder: Path, sizes: Sequence[int]) -> Iterator[Task]:
    """Rastogi et al. 2020."""
    cases, test = (_records(folder / f"dialogues-{part}.jsonl") for part in ("train", "test"))
    yield Task("Dialogues", HERE.parent / "dialogues" / "restaurant.py", cases, test, {}, 0)


def banking(folder: Path, sizes: Sequence[int]) -> Iterator[Task]:
    """Casanueva et al. 2020."""
    cases, test = (
        [{"input": case.input, "holes": dict(case.fields)} for case in read_cases(file, "text")]
        for file in (folder / "banking77-train.csv", folder / "banking77-test.csv")
    )
    labels = " ".join(sorted({case["holes"]["category"] for case in cases}))
    yield Task("Banking77", HERE / "intents.py", cases, test, {"labels": labels}, 0)


TASKS = {"snips": snips, "dialogues": dialogues, "banking": banking}


def _records(file: Path) -> Rows:
    if not file.is_file():
        raise SystemExit(f"{file} is missing. Name the folder of labelled sets with --data FOLDER.")
    return records(file.read_text(encoding="utf-8").split("\n"))


@contextmanager
def copied(task: Task) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        bot = Path(shutil.copy(task.bot, folder))
        bot.with_suffix(".cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in task.cases))
        yield bot


async def measure(task: Task, base: str, epochs: int | None, rivals: Sequence[tuple[str, int]]) -> None:
    """The `rivals` are slow, so each model gets only so many of the test rows."""
    test, show = random.Random(0).sample(task.test, len(task.test)), Console().show
    with copied(task) as bot:
        training = await train(
            bot, None, CHAT, base=base, epochs=epochs, parameters=task.parameters, on_event=show
        )
        print(f"\n{task.title}: {training!r}")
        ours = await _run(bot, test, CHAT, task.parameters)
        _line("Trained", ours)
        for model, rows in rivals if task.examples else ():
            theirs = await _run(
                bot, test[:rows], model, {**task.parameters, "count": task.examples}, trained=False
            )
            _line(
                "Trained, on the next line's rows",
                Report("", ours.cases[:rows], ours.seconds * rows / ours.total),
            )
            _line(f"{task.examples} examples, on {Path(model).name}", theirs)
        if task.bot.stem == "intents":
            await _nearest(bot, test, ours)


async def _run(bot: Path, cases: Rows, model: str, parameters: Mapping[str, Any], **options: Any) -> Report:
    """One case goes first, so that the CPU time is of rows and not of loading."""
    pool = ModelPool(model)
    options |= {
        "parameters": parameters,
        "fresh": True,
        "temperature": 0,
        "think": False,
        "on_event": Console().show,
    }
    try:
        await evaluate(bot, cases[-1:], pool, **options)
        started = time.process_time()
        report = await evaluate(bot, cases, pool, **options)
        return replace(report, seconds=time.process_time() - started)
    finally:
        await pool.close()


def _line(title: str, report: Report) -> None:
    fields = [field for case in report.cases for check in case.checks for field in check.fields]
    wanted, given = (sum(getattr(one, side) is not None for one in fields) for side in ("expected", "got"))
    right = sum(
        one.expected is not None
        and (one.passed or plain_words(str(one.got)) == plain_words(str(one.expected)))
        for one in fields
    )
    f1 = f", slot F1 {2 * right / (wanted + given):.1%}" if fields else ""
    turns = f"{report.turns_passed} of {report.turns_total} turns wholly right"
    print(f"  {title}: {turns}{f1}, {report.turns_total / report.seconds:.2f} turns a CPU second")
    sys.stdout.flush()


async def _nearest(bot: Path, test: Rows, ours: Report) -> None:
    nearest = [(await examples(case["input"], 1, bot.with_suffix(".cases.jsonl")))[0] for case in test]
    marks = [one.holes == case["holes"] for one, case in zip(nearest, test, strict=True)]
    margins = [case.passed - mark for case, mark in zip(ours.cases, marks, strict=True)]
    won, lost = margins.count(1), margins.count(-1)
    print(f"  The nearest case: {sum(marks)} right. Won {won}, lost {lost}, p = {mcnemar(won, lost):.2g}")
