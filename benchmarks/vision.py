"""Times the first token after a picture, against llama-mtmd-cli: python -m benchmarks.vision FOLDER

The folder holds a GGUF and its projector. The tool may be another build of llama.cpp than ours, so its calls
are also made on our build. All stay loaded, and each run has a new picture. The first run, in which tuichat
loads the projector, is shown apart. CPU seconds are for a busy machine.
"""

import argparse
import asyncio
import ctypes
import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import pexpect
import psutil

from tests.support.vision import drawn
from tuichat import Chat, answer, listen
from tuichat.engines import llama_library
from tuichat.engines.hardware import thread_count
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model
from tuichat.models.store.backends import Backend
from tuichat.models.store.sight import Sight

FIRST, SECOND = "What number is this?", "What colour is it?"
OURS, AGAIN = "tuichat", "tuichat, second question"
Times = list[tuple[float, float]]


async def bot():
    while True:
        yield listen()
        yield answer(max_tokens=1, temperature=0, think=False, on_limit="cut")


@contextmanager
def timed(times: Times, pid: int | None = None):
    process = psutil.Process(pid)
    wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    yield
    times.append((time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu))


@contextmanager
def tool(gguf: Path, projector: Path, context: int):
    options = [
        "-m",
        gguf,
        "--mmproj",
        projector,
        "-n",
        1,
        "-t",
        thread_count(),
        "-c",
        context,
        "-dev",
        "none",
    ]
    with pexpect.spawn("llama-mtmd-cli", [*map(str, options), "--no-mmproj-offload"], timeout=900) as child:
        child.delaybeforesend = None
        child.expect_exact("\n> ")

        def enter(line: str) -> None:
            child.sendline(line)
            child.expect_exact("\n> ")

        def ask(picture: Path, times: Times) -> None:
            enter("/clear")
            with timed(times, child.pid):
                enter(f"/image {picture}")
                enter(FIRST)

        yield ask


@contextmanager
def tools_calls(gguf: Path, projector: Path, context: int):
    llama, mtmd = llama_library.library(), llama_library.mtmd()
    mtmd.mtmd_helper_log_set(llama_library._LOG_CALLBACK, None)
    loading, running = llama.llama_model_default_params(), llama.llama_context_default_params()
    seeing = mtmd.mtmd_context_params_default()
    loading.n_gpu_layers, running.n_ctx, seeing.use_gpu = 0, context, False
    running.n_threads = running.n_threads_batch = seeing.n_threads = thread_count()
    model = llama.llama_model_load_from_file(os.fsencode(gguf), loading)
    state = llama.llama_init_from_model(model, running)
    encoder = mtmd.mtmd_init_from_file(os.fsencode(projector), model, seeing)
    prompt = f"User: <__media__>{FIRST}\nAssistant:".encode()

    def ask(picture: Path, times: Times) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(state), False)
        with timed(times):
            bitmap = ctypes.c_void_p(
                mtmd.mtmd_helper_bitmap_init_from_file(encoder, os.fsencode(picture), False)
            )
            chunks, text = (
                mtmd.mtmd_input_chunks_init(),
                mtmd.mtmd_input_text(prompt, len(prompt), True, True),
            )
            assert not mtmd.mtmd_tokenize(encoder, chunks, text, bitmap, 1)
            assert not mtmd.mtmd_helper_eval_chunks(
                encoder, state, chunks, 0, 0, 512, True, llama.llama_pos()
            )
        mtmd.mtmd_input_chunks_free(chunks)
        mtmd.mtmd_bitmap_free(bitmap)

    yield ask
    mtmd.mtmd_free(encoder)
    llama.llama_free(state)
    llama.llama_model_free(model)


async def race(folder: Path, peers: dict, runs: int) -> dict[str, Times]:
    results: dict[str, Times] = defaultdict(list)
    gguf = Backend("gguf", folder).on_disk()
    model = await open_model(str(folder), ModelOptions(device="cpu"), lambda progress: None)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = gguf, Sight(gguf).locate(), model.info.context
        started = {name: stack.enter_context(peer(*files)) for name, peer in peers.items()}
        for run in range(1 + runs):
            (picture := scratch / f"{run}.png").write_bytes(drawn(40 + run, "red", (640, 480)))
            for name, ask in started.items():
                ask(picture, results[name])
            async with Chat(bot, model) as chat:
                with timed(results[OURS]):
                    await chat.send(FIRST, files=[picture])
                with timed(results[AGAIN]):
                    await chat.send(SECOND)
    await model.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-tool", action="store_true", help="make only its calls, on our build")
    options = parser.parse_args()
    peers = {"its calls, on our build": tools_calls}
    peers = peers if options.no_tool else {"llama-mtmd-cli": tool, **peers}
    results = asyncio.run(race(options.folder.absolute(), peers, options.runs))
    print(f"{'':26}{'first run':>10}{'seconds':>10}{'CPU':>10}")
    seconds = {}
    for name, (first, *rest) in results.items():
        seconds[name], cpu = map(median, zip(*rest, strict=True))
        print(f"{name:26}{first[0]:10.2f}{seconds[name]:10.2f}{cpu:10.2f}")
    print(
        "Time to the first token:", ", ".join(f"{seconds[OURS] / seconds[one]:.2f}x {one}" for one in peers)
    )
    print(f"The second question: {seconds[AGAIN] / seconds[OURS]:.2f}x the first")


if __name__ == "__main__":
    main()
