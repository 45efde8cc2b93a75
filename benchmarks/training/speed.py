"""The CPU time of one epoch, against TRL's `SFTTrainer` with the same rows, rank, number type and threads."""

import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import peers
from benchmarks.training.suite import Task, copied, dialogues, snips
from tuichat.engines.hardware import thread_count
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.language.generation import ModelOptions
from tuichat.models.pool import ModelPool
from tuichat.text import common_prefix
from tuichat.threads import Job
from tuichat.training.packing import BATCH, Sample
from tuichat.training.recipe import RANK, Recipe, prepare
from tuichat.training.student import Student, samples_of
from tuichat.training.trainer import Trainer

PREAMBLE = 200  # tokens


async def main(folder: Path, base: str, rows: int) -> None:
    recipe = replace(prepare(base, ModelOptions(device="cpu"), Job()), epochs=1)
    slots = await _samples(next(snips(folder, [rows])), recipe)
    talk = next(dialogues(folder, ()))
    shared = min(common_prefix(slots[0][0].tokens, case[0].tokens) for case in slots)
    preamble = (slots[0][0].tokens[:shared] * PREAMBLE)[:PREAMBLE]
    works = {
        "No preamble": _after([], slots, shared),
        f"A preamble of {PREAMBLE} tokens": _after(preamble, slots, shared),
        "Dialogues": await _samples(replace(talk, cases=talk.cases[: max(1, rows // 16)]), recipe),
    }
    python = peers.environment("trl", ["trl", *peers.as_here("transformers", "torch", "peft")])
    for title, cases in works.items():
        trainer, started = Trainer(recipe), time.process_time()
        trainer.fit(cases, lambda progress: None)
        ours, theirs = time.process_time() - started, _trl(python, recipe, cases)
        size = f"{sum(map(len, cases))} rows"
        print(f"{title}, {size}: {ours:.1f} s, and {theirs:.1f} s in TRL: {theirs / ours:.2f}x", flush=True)


async def _samples(task: Task, recipe: Recipe) -> list[list[Sample]]:
    student = Student(Path(recipe.folder), recipe.base)
    with copied(task) as bot:
        run = Evaluation(bot, None, ModelPool(recipe.folder), Settings(parameters=task.parameters))

        async def lesson(hole):
            return await student.lesson(hole) if hole.is_expected else None

        return [samples_of(list(filter(None, await run.rehearse(case, lesson)))) for case in run.cases]


def _after(preamble: list[int], cases: list[list[Sample]], shared: int) -> list[list[Sample]]:
    """With `preamble` in place of the tokens that they all begin with."""
    return [
        [Sample(preamble + tokens[shared:], start - shared + len(preamble))] for ((tokens, start),) in cases
    ]


def _trl(python: Path, recipe: Recipe, cases: list[list[Sample]]) -> float:
    task = {"rows": [row for case in cases for row in case], "folder": recipe.folder, "dtype": recipe.dtype}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(task | {"threads": thread_count(), "batch": BATCH, "rank": RANK}, file)
        file.flush()
        command = [python, "-P", Path(peers.__file__).with_name("sft.py"), file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"TRL failed:\n{done.stderr[-2000:]}")
    return float(done.stdout.split()[-1])
