"""What `examples()` adds on Banking77 (Casanueva et al. 2020): one bot with it and without, and the label of
the nearest case alone."""

import random
from collections.abc import Sequence
from pathlib import Path

from benchmarks.accuracy import weights
from tuichat import evaluate
from tuichat.evaluation.cases import Case, read_cases
from tuichat.evaluation.statistics import mcnemar, wilson
from tuichat.evaluation.trial import under_test
from tuichat.models.pool import ModelPool
from tuichat.tools import examples

BOT = Path(__file__).with_name("banking.py")


async def main(models: Sequence[str], folder: Path, split: str, rows: int) -> None:
    """The rows to tune on are training rows, each of which is kept out of its own prompt."""
    train = folder.absolute() / "banking77-train.csv"
    cases = read_cases(train if split == "tune" else folder / "banking77-test.csv", "text")
    cases = random.Random(0).sample(cases, len(cases))[:rows]
    nearest = [await _nearest_is_right(case, train) for case in cases]
    for model in models:
        pool = ModelPool(weights.gguf(model))
        try:
            runs = [await evaluate(BOT, cases, pool, parameters={"train": train, "count": n}) for n in (4, 0)]
        finally:
            await pool.close()
        ours, without = ([case.passed for case in run.cases] for run in runs)
        print(f"\nBanking77, {len(cases)} {split} rows, on {Path(model).name}\n")
        print(
            "| Intent from | Right | 95% interval | The first row won | lost | p |\n|---|---|---|---|---|---|"
        )
        _line("The bot, with four examples", ours)
        _line("The same bot with none", without, ours)
        _line("The nearest case's label", nearest, ours)


async def _nearest_is_right(case: Case, train: Path) -> bool:
    with under_test(case):
        (nearest,) = await examples(case.input, 1, train, input="text")
    return nearest.holes["category"] == case.fields["category"]


def _line(title: str, marks: list[bool], ours: list[bool] | None = None) -> None:
    low, high = wilson(sum(marks), len(marks))
    paired = " | | "
    if ours:
        margins = [one - other for one, other in zip(ours, marks, strict=True)]
        won, lost = margins.count(1), margins.count(-1)
        paired = f"{won} | {lost} | {mcnemar(won, lost):.2g}"
    print(f"| {title} | {sum(marks) / len(marks):.0%} | {low:.0%} to {high:.0%} | {paired} |")
