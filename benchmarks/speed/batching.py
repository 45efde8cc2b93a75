"""Timed rows on several sequences at once, and on a shared machine. Each loads only what it needs."""

import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

import tuichat
from benchmarks import peers
from benchmarks.peers.jobs import Job
from benchmarks.speed import ours, work
from benchmarks.speed.commands import each
from benchmarks.speed.race import race
from tests.support.real_servers import LLAMA_SERVER
from tuichat.engines.hardware import thread_count
from tuichat.language.events import Event, TurnEnded
from tuichat.language.generation import ModelOptions
from tuichat.models.pool import ModelPool

VOTERS = 8


@dataclass(frozen=True)
class Bench:
    gguf: Path
    checkpoint: Path
    runs: int
    scale: float  # of each row's usual size

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.checkpoint / "tokenizer.json"))

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def scaled(self, size: int) -> int:
        return max(2, round(size * self.scale))

    def laps(self, job: Job) -> list[Job]:
        """One to warm up with, then one for each run. Their rows are new: only the system text is cached."""
        tokens = job.max_tokens if job.schema else self.scaled(job.max_tokens)
        laps = [replace(job.numbered(lap), max_tokens=tokens) for lap in range(self.runs + 1)]
        return [laps[0] if job.schema else replace(laps[0], max_tokens=2), *laps[1:]]

    def models(self) -> ModelPool:
        return ModelPool(self.gguf, ModelOptions(device="cpu"))


async def eight_rows(bench: Bench) -> None:
    warm_up, *jobs = bench.laps(work.EIGHT_PROSE)
    with ExitStack() as stack:
        # Two processes, or the later contender would find the rows cached.
        first, second = (stack.enter_context(each(bench.gguf, bench.count)) for _ in range(2))
        bare = stack.enter_context(peers.bare_batch(bench.gguf))
        contenders = {"in turn": first.in_turn, "bare batched loop": bare, "tuichat": second.together}
        await race("Eight rows of prose through --each", jobs, contenders, 1, warm_up=warm_up)


async def beside_server(bench: Bench, job: Job, title: str) -> None:
    if not LLAMA_SERVER:
        print(f"\n{title}: skipped, since llama-server is not on the PATH")
        return
    warm_up, *jobs = bench.laps(job)
    with each(bench.gguf, bench.count) as command, peers.server(bench.gguf, slots=8) as server:
        contenders = {"llama-server, 8 slots": server, "tuichat": command.together}
        await race(title, jobs, contenders, 1, per_token=not job.schema, warm_up=warm_up)


async def prose_beside_server(bench: Bench) -> None:
    await beside_server(bench, work.EIGHT_PROSE, "Eight rows of prose, beside llama-server")


async def calls_beside_server(bench: Bench) -> None:
    await beside_server(bench, work.EIGHT_CALLS, "Eight JSON calls, beside llama-server")


async def inspected(bench: Bench) -> None:
    jobs = [replace(job, max_tokens=bench.scaled(job.max_tokens)) for job in work.PROSE]
    models = bench.models()
    with peers.bare_loop(bench.gguf) as bare:
        contenders = {"bare loop": bare, "tuichat": ours.library(models, inspect=True)}
        await race("One chat's prose, the inspector recording", jobs, contenders, bench.runs)
    await models.close()


async def shared_machine(bench: Bench) -> None:
    cores = thread_count()
    warm_up, *jobs = bench.laps(replace(work.PROSE[0], max_tokens=48))
    settings = {f"OMP_NUM_THREADS={count}": str(count) for count in sorted({1, max(1, cores // 2), cores})}
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(each(bench.gguf, bench.count, threads)).together
            for name, threads in (settings | {"tuichat": ""}).items()
        }
        await race("An idle machine", jobs, contenders, 1, warm_up=warm_up)
        for _ in range(cores - 1):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        await race(f"{cores - 1} of {cores} cores busy", jobs, contenders, 1, warm_up=warm_up)


async def vote(bench: Bench) -> None:
    models = bench.models()
    engine = (await models.get()).engine
    passage = bench.tokenizer.encode(" ".join(work.PASSAGES * 3), add_special_tokens=False).ids
    request = (
        f"{bench.tokenizer.decode(passage[: bench.scaled(475)])}\n\nWrite a long story that uses all this."
    )

    events: list[Event] = []

    async def timed(samples: int, name: str) -> tuple[float, int, int]:
        async def bot():
            yield tuichat.system(f"{name}. {work.HELPFUL}")
            yield tuichat.listen()
            tokens = bench.scaled(48)
            sample = tuichat.hole("story", min_tokens=tokens, max_tokens=tokens)
            yield sample if samples == 1 else tuichat.vote(sample, n=samples)

        before, start = engine.evaluated_tokens, time.perf_counter()
        async with tuichat.Chat(bot, models, temperature=0.7, seed=before, on_event=events.append) as chat:
            await chat.send(request)
        size = next(event.prompt_tokens for event in reversed(events) if isinstance(event, TurnEnded))
        return time.perf_counter() - start, engine.evaluated_tokens - before, size

    # Each pair is a new prompt, and then the same one again.
    laps = [[await timed(n, f"{lap}{n}") for n in (1, 1, VOTERS, VOTERS)] for lap in range(bench.runs)]
    seconds = [median(lap[place][0] for lap in laps) for place in range(4)]
    print(f"\nA vote of {VOTERS}, of {bench.scaled(48)} tokens each, on a prompt of {laps[0][0][2]} tokens")
    for place, name in enumerate(("a new prompt", "a cached prompt")):
        one, all_ = seconds[place], seconds[place + 2]
        reads = f"{laps[-1][place + 2][1]} tokens read, against {laps[-1][place][1]}"
        print(f"  {name}: {all_:.2f} s, {all_ / one:.2f}x one sample; {reads}")
    await models.close()
