"""`tuichat run --each` as a contender. It stays open between jobs, so loading is not timed."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from benchmarks.peers.jobs import Job, JobFailed, Run

BOT = """\
import json

from tuichat import answer, listen, schema, system, user

async def bot():
    job = json.loads((yield listen(add=False)))
    instructions, request = (message["content"] for message in job["messages"])
    yield system(instructions)
    yield user(request)
    yield answer(schema(job["schema"]) if job["schema"] else str, max_tokens=job["max_tokens"])
"""


class EachCommand:
    def __init__(self, child: subprocess.Popen[str], count_tokens: Callable[[str], int]) -> None:
        self.pid = child.pid
        self._child, self._count_tokens = child, count_tokens

    async def together(self, job: Job) -> Run:
        return self._timed([job.rows()])

    async def in_turn(self, job: Job) -> Run:
        return self._timed([[row] for row in job.rows()])

    def _timed(self, batches: list[list[Job]]) -> Run:
        start, replies = time.perf_counter(), []
        for batch in batches:
            print(*(json.dumps(asdict(row)) for row in batch), sep="\n", file=self._child.stdin, flush=True)
            for _ in batch:
                row = json.loads(self._child.stdout.readline() or '{"error": "it has exited"}')
                if row["error"]:
                    raise JobFailed(f"tuichat: {row['error']}")
                replies.append(row["reply"])
        return Run(time.perf_counter() - start, "\n".join(replies), sum(map(self._count_tokens, replies)))


@contextmanager
def each(gguf: Path, count_tokens: Callable[[str], int], threads: str | None = None) -> Iterator[EachCommand]:
    """`threads` replaces OMP_NUM_THREADS; an empty one leaves the choice to tuichat."""
    environment = os.environ | ({} if threads is None else {"OMP_NUM_THREADS": threads})
    environment = {name: value for name, value in environment.items() if value}
    with tempfile.TemporaryDirectory() as folder:
        bot = Path(folder, "rows.py")
        bot.write_text(BOT)
        options = ["--each", "-m", str(gguf), "--device", "cpu", "--temperature", "0"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-m", "tuichat", "run", str(bot), *options]
        with subprocess.Popen(command, env=environment, text=True, **pipes) as child:
            yield EachCommand(child, count_tokens)
