"""Times tuichat, the bare engine and its peers on the same weights, threads and prompts, on the CPU."""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import peers, screen
from benchmarks.peers.jobs import Runner
from benchmarks.speed import batching, caching, ours, turns, work
from benchmarks.speed.race import race
from tests.support.real_servers import LLAMA_SERVER
from tuichat.engines.hardware import thread_count
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import pull
from tuichat.models.pool import ModelPool

ALONE = {
    "each": batching.eight_rows,
    "slots": batching.prose_beside_server,
    "slots-json": batching.calls_beside_server,
    "vote": batching.vote,
    "busy": batching.shared_machine,
    "inspected": batching.inspected,
    "serve": caching.four_chats,
    "hybrid": caching.hybrid,
    "memory": caching.many_rows,
}


async def measure(rows: list[str], repository: str, runs: int | None, scale: float) -> None:
    # Every contender on llama.cpp gets the Q8_0 file that tuichat converts the checkpoint to.
    gguf, checkpoint = [
        await pull(repository, ModelOptions(engine, "cpu"), lambda _: None)
        for engine in ("llama", "transformers")
    ]
    print(f"{repository} at Q8_0, {thread_count()} threads")
    if set(rows) - {*ALONE, "screen"}:
        await _one_sequence(rows, gguf, checkpoint, runs or 3)
    for row in filter(ALONE.__contains__, rows):
        await ALONE[row](batching.Bench(gguf, checkpoint, runs or 2, scale))


async def _one_sequence(rows: list[str], gguf: Path, checkpoint: Path, runs: int) -> None:
    print(f"Greedy, prompts cached, median of {runs} runs")
    models = ModelPool(checkpoint, ModelOptions(device="cpu"))
    await models.get()
    tuichat = {"tuichat": ours.library(models)}
    with ExitStack() as stack:
        bare = {"bare loop": stack.enter_context(peers.bare_loop(gguf))}
        rivals = _rivals(stack, gguf)
        if "prose" in rows:
            watched = {
                "tuichat, inspected": ours.library(models, inspect=True),
                "tuichat, in the app": stack.enter_context(ours.app(gguf, work.PROSE[0].max_tokens)),
            }
            await race("Prose", work.PROSE, bare | tuichat | watched | rivals, runs)
        if "json" in rows:
            await race("A JSON function call", work.CALLS, tuichat | rivals, runs, per_token=False)
        if "copying" in rows:
            await race("An answer that copies from the prompt", work.COPYING, bare | tuichat, runs)
    if "checkpoint" in rows:
        with peers.generate(checkpoint, "float32") as wide, peers.generate(checkpoint, "bfloat16") as narrow:
            short = [replace(job, max_tokens=48) for job in work.PROSE[:2]]
            generate = {"generate, float32": wide, "generate, bfloat16": narrow}
            await race("A safetensors checkpoint", short, generate | tuichat, runs)
    if "reflect" in rows:
        await turns.late_turn(models)
    await models.close()
    if "ahead" in rows:
        await turns.first_token(gguf)


def _rivals(stack: ExitStack, gguf: Path) -> dict[str, Runner]:
    starts = {
        "Guidance, role blocks": partial(peers.guidance, prompt="roles"),
        "Guidance, prompt handed over": peers.guidance,
        "llama-cpp-python": peers.llama_cpp_python,
    }
    if LLAMA_SERVER:
        starts["llama-server"] = peers.server
    return {name: stack.enter_context(start(gguf)) for name, start in starts.items()}


def main(rows: list[str], repository: str, runs: int | None, scale: float) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["TUICHAT_HOME"] = home
        asyncio.run(measure(rows, repository, runs, scale))
    if "screen" in rows:
        print()
        screen.main()
