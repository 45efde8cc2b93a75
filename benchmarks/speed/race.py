"""Runs contenders in turn on the same jobs, and prints their medians and ratios."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.peers.jobs import Job, Run, Runner


@dataclass(frozen=True)
class Race:
    title: str
    jobs: Sequence[Job]
    contenders: Sequence[str]  # the ratios are to the first
    is_cached: bool = False  # each contender has just read the prompt; else it has only the system text
    per_token: bool = False  # speed is in tokens a second, not in jobs


async def run_race(race: Race, contenders: Mapping[str, Runner], runs: int, cpu_time: bool = False) -> None:
    results: dict[str, list[Run]] = {name: [] for name in contenders}
    for job in race.jobs:
        greeting = replace(job.asking("Hello."), others=("Good day.",) if job.others else ())
        warm_up = job if race.is_cached else greeting
        for run in contenders.values():  # it also compiles any schema
            await run(warm_up if job.schema else replace(warm_up, max_tokens=2))
        laps = [job if race.is_cached else job.numbered(lap) for lap in range(runs)]
        timed = [{name: await _timed(run, lap, cpu_time) for name, run in contenders.items()} for lap in laps]
        for name in contenders:
            ranked = sorted((lap[name] for lap in timed), key=lambda run: _speed(race, [run]))
            middle = ranked[(runs - 1) // 2 : runs // 2 + 1]
            seconds, tokens = median(run.seconds for run in middle), median(run.tokens for run in middle)
            results[name].append(replace(middle[0], seconds=seconds, tokens=tokens))
    _report(race, results)


def _speed(race: Race, runs: Sequence[Run]) -> float:
    done = sum(run.tokens for run in runs) if race.per_token else len(runs)
    return done / sum(run.seconds for run in runs)


def _report(race: Race, results: Mapping[str, list[Run]]) -> None:
    base, *_ = results.values()
    print(f"  {'':32}{'seconds':>8}{'tokens':>8}{'passes':>8}{'ratio':>8}   by prompt")
    for name, found in results.items():
        seconds, tokens, passes = (
            sum(getattr(run, field) for run in found) / len(found)
            for field in ("seconds", "tokens", "passes")
        )
        each = (_speed(race, [run]) / _speed(race, [first]) for run, first in zip(found, base, strict=True))
        counts = f"{seconds:8.3f}{tokens:8.1f}{f'{passes:.1f}' if passes else '':>8}"
        ratios = f"{_speed(race, found) / _speed(race, base):8.2f}   {' '.join(f'{one:.2f}' for one in each)}"
        print(f"  {name:32}{counts}{ratios}", flush=True)
    speeds = {name: _speed(race, found) for name, found in results.items()}
    if peers := {name: speed for name, speed in speeds.items() if "tuichat" not in name}:
        ours, fastest = list(speeds)[-1], max(peers, key=peers.__getitem__)
        print(f"  {ours}: {speeds[ours] / peers[fastest]:.2f}x the fastest peer, {fastest}")


async def _timed(run: Runner, job: Job, cpu_time: bool) -> Run:
    await asyncio.sleep(0.2)  # the last contender's threads spin for a while
    if not cpu_time:
        return await run(job)
    before = _cpu_seconds(os.getpid())
    result = await run(job)
    return replace(result, seconds=_cpu_seconds(os.getpid()) - before)


def _cpu_seconds(pid: int) -> float:
    """Of a process and all that it has started, on Linux."""
    folder = Path("/proc", str(pid))
    ticks = sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:15]))
    children = [int(child) for file in folder.glob("task/*/children") for child in file.read_text().split()]
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, children))
