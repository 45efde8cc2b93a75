"""Timed rows on a shared machine, and on a vote against one sample."""

import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

import tuichat
from benchmarks.speed import work
from benchmarks.speed.ours import Bench, each
from benchmarks.speed.race import Race, run_race
from tuichat.engines.hardware import thread_count
from tuichat.language.events import Event, TurnEnded

VOTERS = 8


async def shared_machine(bench: Bench) -> None:
    cores = thread_count()
    settings = {f"OMP_NUM_THREADS={count}": str(count) for count in sorted({1, max(1, cores // 2), cores})}
    settings["tuichat"] = ""
    race = Race("", [replace(work.PROSE[0], max_tokens=bench.scaled(48))], list(settings), per_token=True)
    with ExitStack() as stack:
        contenders = {name: stack.enter_context(each(bench, threads=settings[name])) for name in settings}
        print("\nAn idle machine")
        await run_race(race, contenders, bench.runs)
        for _ in range(cores - 1):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        print(f"\n{cores - 1} of {cores} cores busy")
        await run_race(race, contenders, bench.runs)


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
