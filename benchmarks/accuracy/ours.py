"""tuichat as a contender, through its public names and with its default options."""

import hashlib
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tuichat
from benchmarks.peers.jobs import Job, JobFailed, Run, Runner
from tuichat import Chat, ConstraintError, aside, choice, hole, listen, schema, system, user


@dataclass(frozen=True)
class OurRun(Run):
    overridden: bool = False


def version() -> str:
    """A digest of the source, so that any change to it is measured afresh."""
    files = sorted(Path(tuichat.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@asynccontextmanager
async def library(gguf: Path) -> AsyncIterator[Runner]:
    """One chat takes every job, each as an aside, so that the model loads once and keeps its cache."""
    outcomes: list[Any] = []
    events: list[Any] = []

    async def fill(job: Job):
        instructions, request = (message["content"] for message in job.messages)
        yield system(instructions)
        yield user(request)
        try:
            value = yield hole("reply", _shape(job.schema), max_tokens=job.max_tokens)
        except ConstraintError as error:
            value = error
        outcomes.append(value)

    async def bot():
        while True:
            yield aside(fill(Job(**json.loads((yield listen(add=False))))))

    async with Chat(bot, gguf, device="cpu", temperature=0, on_event=events.append) as chat:

        async def run(job: Job) -> Run:
            start = time.perf_counter()
            await chat.send(json.dumps(vars(job)))
            seconds = time.perf_counter() - start
            if isinstance(value := outcomes[-1], ConstraintError):
                raise JobFailed(str(value))
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            turn = next(event for event in reversed(events) if hasattr(event, "forward_passes"))
            ended = next(event for event in reversed(events) if hasattr(event, "overrides"))
            return OurRun(seconds, text, turn.generated_tokens, turn.forward_passes, bool(ended.overrides))

        yield run


def _shape(source: dict[str, Any] | None) -> Any:
    match source:
        case {"enum": options}:
            return choice(*options)
        case {"type": "integer"}:
            return int
    return schema(source)
