"""What a vote does for the `solve` bot's right answers, on SVAMP's word problems (Patel et al. 2021).

Nine samples are drawn once for each problem. Under one seed a sample depends only on its index, and stopping
early never changes a winner, so the first 1, 5 and 9 give what votes of those sizes would.
"""

import runpy
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.accuracy import weights
from benchmarks.accuracy.paired import compare
from benchmarks.accuracy.scoring import Score
from benchmarks.accuracy.sets import Row
from benchmarks.accuracy.suite import heading, line
from tuichat import Chat, ConstraintError, done, listen, parallel
from tuichat.evaluation.statistics import wilson
from tuichat.language.generation import ModelOptions
from tuichat.models.pool import ModelPool
from tuichat.runtime.ranking import Tally

SIZES = (1, 5, 9)
SEED = 0
SOLVE = Path(__file__).parents[2] / "bots" / "solve.py"

Drawn = list[tuple[Row, list[Any]]]  # each row with its solutions; None for a sample that failed


async def main(models: Sequence[str], rows: Sequence[Row], show: bool) -> None:
    print_table({Path(model).name: await _draw(weights.gguf(model), rows, show) for model in models})


def print_table(results: Mapping[str, Drawn]) -> None:
    heading("Model", "Rows", "Vote of", "Right", "95% interval", "Won", "Lost", "p against one sample")
    for model, drawn in results.items():
        scores = {size: [_score(row, samples[:size]) for row, samples in drawn] for size in SIZES}
        for size, scored in scores.items():
            right = sum(score.right for score in scored)
            low, high = wilson(right, len(drawn))
            won, lost, p = compare(scored, scores[1])
            shares = f"{right} ({right / len(drawn):.0%})", f"{low:.0%} to {high:.0%}"
            line(model, len(drawn), size, *shares, *([won, lost, f"{p:.2g}"] if size > 1 else [""] * 3))
    for model, drawn in results.items():
        share = mean(_score(row, [sample]).right for row, samples in drawn for sample in samples)
        print(f"\nOf all the samples of {model}, {share:.0%} are right.")


async def _draw(gguf: Path, rows: Sequence[Row], show: bool) -> Drawn:
    solve = runpy.run_path(str(SOLVE))
    drawn: Drawn = []

    async def sample():
        try:
            yield done((yield solve["attempt"]()))
        except ConstraintError:
            yield done(None)

    async def bot():
        yield solve["instructions"]()
        yield listen()
        drawn.append((row, (yield parallel(*(sample() for _ in range(max(SIZES)))))))

    pool = ModelPool(gguf, ModelOptions(device="cpu"))
    try:
        for row in rows:
            async with Chat(bot, pool, seed=SEED) as chat:
                await chat.send(row.job.messages[-1]["content"])
            samples = drawn[-1][1]
            numbers = " ".join(str(one.number) if one else "-" for one in samples)
            print(
                f"{row.id}: {row.answer:g}; drew {numbers}; {time.process_time():.0f} s of CPU",
                file=sys.stderr,
            )
            if show:
                print(row.job.messages[-1]["content"], *samples, sep="\n  ", flush=True)
    finally:
        await pool.close()
    return drawn


def _score(row: Row, samples: Sequence[Any]) -> Score:
    values = {index: sample for index, sample in enumerate(samples) if sample}
    return row.score(f"{values[Tally(values).winner].number:f}" if values else "")
