"""Times tuichat, the bare engine and its peers on the same weights, threads and prompts, on the CPU."""

import asyncio
import os
import tempfile
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any

from benchmarks import peers, screen
from benchmarks.speed import batching, caching, host, ours, rows, turns
from benchmarks.speed.ours import Bench
from benchmarks.speed.race import Race, run_race
from tests.support.real_servers import LLAMA_SERVER
from tuichat.engines.hardware import thread_count
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import pull

OTHERS = {
    "host": lambda bench: host.main(bench.runs),
    "reflect": turns.late_turn,
    "ahead": turns.first_token,
    "vote": batching.vote,
    "busy": batching.shared_machine,
    "serve": caching.four_chats,
    "hybrid": caching.hybrid,
    "memory": caching.many_rows,
}


def _contenders(bench: Bench, max_tokens: int) -> dict[str, Any]:
    """A context manager for each, which starts it when it is entered."""
    gguf = bench.gguf
    return {
        rows.BARE: peers.bare_loop(gguf),
        rows.BATCHED: peers.bare_batch(gguf),
        rows.PYTHON: peers.llama_cpp_python(gguf),
        rows.STARTED: peers.started_anew(lambda: peers.llama_cpp_python(gguf)),
        rows.SERVER: peers.server(gguf, slots=8),
        rows.GUIDANCE[0]: peers.guidance(gguf, "roles"),
        rows.GUIDANCE[1]: peers.guidance(gguf),
        rows.GENERATE[0]: peers.generate(bench.checkpoint, "float32"),
        rows.GENERATE[1]: peers.generate(bench.checkpoint, "bfloat16"),
        "tuichat": ours.library(bench),
        "tuichat, inspected": ours.library(bench, inspect=True),
        "tuichat, vote": ours.library(bench, votes=True),
        "tuichat, eval": ours.evaluation(bench),
        "tuichat, gen": ours.one_shot(bench, "gen"),
        "tuichat, run": ours.one_shot(bench, "run"),
        "tuichat, --each": ours.each(bench),
        "tuichat, --each in turn": ours.each(bench, together=False),
        "tuichat, serve": ours.served(bench),
        "tuichat, the app": ours.app(bench, max_tokens),
    }


async def _race(race: Race, bench: Bench, cpu_time: bool) -> None:
    jobs = [job if job.schema else replace(job, max_tokens=bench.scaled(job.max_tokens)) for job in race.jobs]
    size = bench.count(" ".join(message["content"] for message in jobs[0].messages))
    print(f"\n{race.title}: the first has {size:,} tokens of text, {'cached' if race.is_cached else 'new'}")
    contenders, runners = _contenders(bench, jobs[0].max_tokens), {}
    async with AsyncExitStack() as stack:
        for name in race.contenders:
            if name == rows.SERVER and not LLAMA_SERVER:
                print("  llama-server is left out, since it is not on the PATH")
            elif isinstance(contenders[name], AbstractAsyncContextManager):
                runners[name] = await stack.enter_async_context(contenders[name])
            else:
                runners[name] = stack.enter_context(contenders[name])
        await run_race(replace(race, jobs=jobs), runners, bench.runs, cpu_time)


async def measure(names: list[str], repository: str, runs: int, scale: float, cpu_time: bool) -> None:
    # Every contender on llama.cpp gets the Q8_0 file that tuichat converts the checkpoint to.
    gguf, checkpoint = [
        await pull(repository, ModelOptions(engine, "cpu"), lambda _: None)
        for engine in ("llama", "transformers")
    ]
    clock = "CPU time" if cpu_time else "by the clock"
    print(f"{repository} at Q8_0, {thread_count()} threads, greedy, median of {runs} runs, {clock}")
    bench = Bench(gguf, checkpoint, runs, scale)
    for name in names:
        if name in rows.RACES:
            await _race(rows.RACES[name], bench, cpu_time)
        elif name in OTHERS:
            await OTHERS[name](bench)


def main(names: list[str], repository: str, runs: int, scale: float, cpu_time: bool) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["TUICHAT_HOME"] = home
        asyncio.run(measure(names, repository, runs, scale, cpu_time))
    if "screen" in names:
        print()
        screen.main()
