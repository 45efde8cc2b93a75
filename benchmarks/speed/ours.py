"""Each of tuichat's features as a contender. All but `gen` and `run` stay open, so loading is not timed."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import peers
from benchmarks.peers.jobs import Job, JobFailed, Run, Runner
from benchmarks.speed import bot
from benchmarks.terminal import TUICHAT, drain, running
from tuichat import Chat, evaluate
from tuichat.journal.history import History
from tuichat.language.generation import ModelOptions
from tuichat.models.pool import ModelPool

_KEY = "benchmark"


@dataclass(frozen=True)
class Bench:
    gguf: Path
    checkpoint: Path
    runs: int
    scale: float = 1  # of each row's usual size

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.checkpoint / "tokenizer.json"))

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def scaled(self, size: int) -> int:
        return max(2, round(size * self.scale))

    def models(self) -> ModelPool:
        return ModelPool(self.gguf, ModelOptions(device="cpu"))

    def command(self, *words: str) -> list[str]:
        options = ["-m", str(self.gguf), "--device", "cpu", "--temperature", "0"]
        return [sys.executable, "-m", "tuichat", *words, *options]


def _message(row: Job) -> str:
    return json.dumps(asdict(row))


def _runner(bench: Bench, replies: Callable[[Job], Awaitable[list[str]]]) -> Runner:
    async def run(job: Job) -> Run:
        start = time.perf_counter()
        texts = await replies(job)
        return Run(time.perf_counter() - start, "\n".join(texts), sum(map(bench.count, texts)))

    return run


@asynccontextmanager
async def _loaded(models: ModelPool) -> AsyncIterator[ModelPool]:
    try:
        await models.get()
        yield models
    finally:
        await models.close()


@asynccontextmanager
async def library(bench: Bench, inspect: bool = False, votes: bool = False) -> AsyncIterator[Runner]:
    """A `Chat` for each row, in turn. With `votes`, the rows are all alike, and are the samples of one."""

    async def run(job: Job) -> Run:
        rows, texts, tokens, passes = job.rows(), [], 0, engine.forward_passes
        options = {"parameters": {"samples": len(rows)}, "seed": 0} if votes else {"temperature": 0}
        start = time.perf_counter()
        for row in rows[:1] if votes else rows:
            async with Chat(bot.bot, models, inspect=inspect, **options) as chat:
                texts.append(await chat.send(_message(row)))
                tokens += chat.turns[-1].usage.generated_tokens
            chat.drop_cache()  # like the peers, it holds no earlier job's cells
        return Run(time.perf_counter() - start, "\n".join(texts), tokens, engine.forward_passes - passes)

    async with _loaded(bench.models()) as models:
        engine = (await models.get()).engine
        yield run


@asynccontextmanager
async def evaluation(bench: Bench) -> AsyncIterator[Runner]:
    async def replies(job: Job) -> list[str]:
        cases = [{"input": _message(row)} for row in job.rows()]
        report = await evaluate(bot.__file__, cases, models, fresh=True, temperature=0)
        turns = [result.turns[-1] for result in report.cases]
        if errors := [turn.error for turn in turns if turn.error]:
            raise JobFailed(f"tuichat: {errors[0]}")
        return [turn.reply for turn in turns]

    async with _loaded(bench.models()) as models:
        yield _runner(bench, replies)


@contextmanager
def one_shot(bench: Bench, command: str) -> Iterator[Runner]:
    """`gen` or `run`, from the start of its process to the end."""

    async def replies(job: Job) -> list[str]:
        instructions, request = (message["content"] for message in job.messages)
        gen = ["--system", instructions, "--max-tokens", str(job.max_tokens), request]
        words = bench.command(command, *(gen if command == "gen" else [bot.__file__, _message(job)]))
        done = await asyncio.to_thread(subprocess.run, words, input="", capture_output=True, text=True)
        if done.returncode:
            raise JobFailed(done.stderr)
        return [done.stdout.rstrip("\n")]

    yield _runner(bench, replies)


@contextmanager
def each_process(bench: Bench, threads: str | None = None) -> Iterator[subprocess.Popen[str]]:
    """`threads` replaces OMP_NUM_THREADS; an empty one leaves the choice to tuichat."""
    environment = os.environ | ({} if threads is None else {"OMP_NUM_THREADS": threads})
    environment = {name: value for name, value in environment.items() if value}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = bench.command("run", bot.__file__, "--each")
    with subprocess.Popen(command, env=environment, text=True, **pipes) as child:
        yield child


def each_replies(child: subprocess.Popen[str], rows: list[Job]) -> list[str]:
    print(*map(_message, rows), sep="\n", file=child.stdin, flush=True)
    printed = [json.loads(child.stdout.readline() or '{"error": "it has exited"}') for _ in rows]
    if errors := [row["error"] for row in printed if row["error"]]:
        raise JobFailed(f"tuichat: {errors[0]}")
    return [row["reply"] for row in printed]


@contextmanager
def each(bench: Bench, together: bool = True, threads: str | None = None) -> Iterator[Runner]:
    async def replies(job: Job) -> list[str]:
        batches = [job.rows()] if together else [[row] for row in job.rows()]
        return [reply for batch in batches for reply in each_replies(child, batch)]

    with each_process(bench, threads) as child:
        yield _runner(bench, replies)


@contextmanager
def served(bench: Bench) -> Iterator[Runner]:
    command = bench.command("serve", bot.__file__, "--set", "plain=true", "--port", "0")
    environment = os.environ | {"TUICHAT_API_KEY": _KEY}
    with subprocess.Popen(command, env=environment, text=True, stderr=subprocess.PIPE) as child:
        try:
            url = next(found[1] for line in child.stderr if (found := re.search(r" at (http\S+)", line)))
            with peers.client(url, _KEY) as run:
                yield run
        finally:
            child.terminate()
            child.communicate()


@contextmanager
def app(bench: Bench, max_tokens: int) -> Iterator[Runner]:
    """Times from Enter until the reply's end is drawn, with script, chat and trace all live."""
    options = f"--set plain=true --set marked=true --device cpu --temperature 0 --max-tokens {max_tokens}"
    with running(TUICHAT, bot.__file__, "-m", str(bench.gguf), *options.split()) as child:
        child.expect_exact("context")

        async def run(job: Job) -> Run:
            child.send("\x0e")  # a new conversation
            drain(child, 0.3)
            child.send(f"\x1b[200~{job.messages[-1]['content']}\x1b[201~")  # a paste
            drain(child, 0.6)
            start = time.perf_counter()
            child.send("\r")
            child.expect_exact(bot.MARKER.encode(), timeout=300)
            seconds = time.perf_counter() - start
            drain(child, 0.3)
            with History() as history:
                journal = history.read(history.search()[0].id)
            turn = journal.turn(journal.head)
            return Run(seconds, turn.reply, turn.usage.generated_tokens, turn.usage.forward_passes)

        yield run
