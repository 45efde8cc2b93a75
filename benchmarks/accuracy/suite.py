"""Scores the contenders on the same file and prompt tokens, and tests tuichat against the best other."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks.accuracy import weights
from benchmarks.accuracy.contenders import Contenders, Reply
from benchmarks.accuracy.paired import compare
from benchmarks.accuracy.scoring import Score, f1
from benchmarks.accuracy.sets import Row


@dataclass(frozen=True)
class Result:
    set: str
    model: str
    rows: Sequence[Row]
    replies: Mapping[str, Sequence[Reply]]  # by contender, in the order of the rows

    def scores(self, name: str) -> list[Score]:
        return [row.score(reply.text) for row, reply in zip(self.rows, self.replies[name], strict=True)]


async def main(
    models: Sequence[str], sets: Mapping[str, list[Row]], names: Sequence[str], show: str | None
) -> None:
    files = {Path(model).name: weights.gguf(model) for model in models}
    results = []
    for model, file in files.items():
        async with AsyncExitStack() as stack:
            contenders = Contenders(file, stack)
            for title, rows in sets.items():
                results.append(await _run(title, model, rows, contenders, names))
                if show:
                    print_replies(results[-1], lost_only=show == "lost")
    print_tables(results, names)


async def _run(
    title: str, model: str, rows: list[Row], contenders: Contenders, names: Sequence[str]
) -> Result:
    print(f"{title} on {model}: {len(rows)} rows", file=sys.stderr)
    rows = sorted(rows, key=lambda row: str(row.job.messages))  # keeps shared text cached
    replies: dict[str, list[Reply]] = {name: [] for name in names}
    for row in rows:
        for name in names:
            replies[name].append(await contenders.reply(name, row.job))
    return Result(title, model, rows, replies)


def print_replies(result: Result, lost_only: bool) -> None:
    for index, row in enumerate(result.rows):
        replies = {name: replies[index] for name, replies in result.replies.items()}
        scores = {name: f1([row.score(reply.text)]) for name, reply in replies.items()}
        lost = scores.get("tuichat", 1) < max(scores.values())
        if lost or not lost_only:
            print(f"\n{row.id} on {result.model}{', lost' if lost else ''}")
            print(f"  {'message':23}{row.job.messages[-1]['content']!r}\n  {'answer':23}{row.answer!r}")
            for name, reply in replies.items():
                text = f"error: {reply.error!r}" if reply.error else repr(reply.text)
                text += ", overridden" * reply.overridden
                print(f"  {name:17}{scores[name]:4.0%}  {text}", flush=True)


def print_tables(results: Sequence[Result], names: Sequence[str]) -> None:
    paired = ["Against", "Won", "Lost", "p", "tuichat is"] if "tuichat" in names and len(names) > 1 else []
    heading("Set", "Model", "Rows", *names, *paired)
    for result in results:
        scores = {name: result.scores(name) for name in names}
        shares = [f"{f1(one):.0%}" for one in scores.values()]
        line(result.set, result.model, len(result.rows), *shares, *(_against_best(scores) if paired else []))
    print("\nSeconds a row when it was run, and the rows that ended in an error, which count as wrong:")
    heading("Set", "Model", *names)
    for result in results:
        line(result.set, result.model, *(_cost(result.replies[name]) for name in names))
    if "tuichat" in names:
        print("\ntuichat's rows, by whether they are wholly right and whether it marked them as overridden:")
        heading("Set", "Model", "Right", "Right, marked", "Wrong, unmarked", "Wrong, marked", "Errors")
        for result in results:
            line(result.set, result.model, *_outcomes(result))


def _outcomes(result: Result) -> list[int]:
    replies, scores = result.replies["tuichat"], result.scores("tuichat")
    counts = Counter(
        (f1([score]) == 1, reply.overridden)
        for reply, score in zip(replies, scores, strict=True)
        if not reply.error
    )
    return [*(counts[key] for key in product((True, False), (False, True))), len(replies) - counts.total()]


def _against_best(scores: Mapping[str, list[Score]]) -> list[object]:
    ours = scores["tuichat"]
    best = max((name for name in scores if name != "tuichat"), key=lambda name: f1(scores[name]))
    won, lost, p = compare(ours, scores[best])
    verdict = "level" if p >= 0.05 else "ahead" if f1(ours) > f1(scores[best]) else "behind"
    return [best, won, lost, f"{p:.2g}", verdict]


def _cost(replies: Sequence[Reply]) -> str:
    errors = sum(bool(reply.error) for reply in replies)
    return f"{mean(reply.seconds for reply in replies):.1f}" + (f" ({errors} failed)" if errors else "")


def heading(*cells: str) -> None:
    print()
    line(*cells)
    print("|" + "---|" * len(cells))


def line(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")
