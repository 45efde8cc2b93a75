"""Runs contenders in turn on the same jobs, and prints their medians and ratios."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from benchmarks.peers.jobs import Job, Run, Runner


async def race(
    title: str,
    jobs: Sequence[Job],
    contenders: Mapping[str, Runner],
    runs: int,
    per_token: bool = True,
    warm_up: Job | None = None,
) -> None:
    """Ratios are to the first contender: of tokens a second, or else of calls a second.

    Without a `warm_up` job, each job warms up with its own prompt.
    """
    results: dict[str, list[Run]] = {name: [] for name in contenders}
    for run in contenders.values() if warm_up else ():
        await run(warm_up)
    for job in jobs:
        for run in () if warm_up else contenders.values():  # caches the prompt, and compiles any schema
            await run(job if job.schema else replace(job, max_tokens=2))
        timed = [{name: await _rested(run, job) for name, run in contenders.items()} for _ in range(runs)]
        for name in contenders:
            seconds = median(lap[name].seconds for lap in timed)
            results[name].append(replace(timed[-1][name], seconds=seconds))

    def speed(of: Sequence[Run]) -> float:
        return (sum(run.tokens for run in of) if per_token else len(of)) / sum(run.seconds for run in of)

    base, *_ = results.values()
    print(f"\n{title}\n  {'':32}{'seconds':>8}{'tokens':>8}{'passes':>8}{'ratio':>8}   by prompt")
    for name, found in results.items():
        seconds, tokens, passes = (
            sum(getattr(run, field) for run in found) / len(found)
            for field in ("seconds", "tokens", "passes")
        )
        each = " ".join(
            f"{speed([run]) / speed([first]):.2f}" for run, first in zip(found, base, strict=True)
        )
        counts = f"{tokens:8.1f}{f'{passes:.1f}' if passes else '':>8}"
        print(f"  {name:32}{seconds:8.3f}{counts}{speed(found) / speed(base):8.2f}   {each}", flush=True)
    ours = speed(results["tuichat"])
    others = (
        f"{ours / speed(found):.2f}x {name}" for name, found in results.items() if "tuichat" not in name
    )
    print(f"  tuichat: {', '.join(others)}")


async def _rested(run: Runner, job: Job) -> Run:
    await asyncio.sleep(0.2)  # the last contender's threads spin for a while
    return await run(job)
