"""The four contenders on one model. Each reply is kept on disk, so that no run repeats another's work."""

import hashlib
import json
import time
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from benchmarks import peers
from benchmarks.accuracy import ours, weights
from benchmarks.peers.jobs import Job, JobFailed, Runner

NAMES = ("unmasked", "llama-cpp-python", "guidance", "tuichat")
REPLIES = weights.FOLDER / "replies"


@dataclass(frozen=True)
class Reply:
    text: str
    seconds: float
    error: str = ""
    overridden: bool = False  # tuichat marked the value as one that its mask chose


class Contenders:
    """Starts each when it is first needed, on `stack`."""

    def __init__(self, gguf: Path, stack: AsyncExitStack) -> None:
        self._gguf, self._stack = gguf, stack
        self._started: dict[str, Runner] = {}
        with gguf.open("rb") as file:
            self._shared = [
                hashlib.file_digest(file, "sha256").hexdigest(),
                *peers.as_here("llama-cpp-python"),
            ]
        self._versions = {"guidance": peers.GUIDANCE, "tuichat": ours.version()}

    async def reply(self, name: str, job: Job) -> Reply:
        if name == "unmasked":  # in the same process, so that the two read a prompt once
            name, job = "llama-cpp-python", replace(job, schema=None)
        key = json.dumps(
            [*self._shared, name, self._versions.get(name), job.messages, job.max_tokens, job.schema]
        )
        file = REPLIES / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        if not file.exists():
            reply = await self._ask(name, job)
            REPLIES.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=REPLIES, delete=False) as unfinished:
                json.dump(asdict(reply), unfinished)
            Path(unfinished.name).replace(file)
        return Reply(**json.loads(file.read_text()))

    async def _ask(self, name: str, job: Job) -> Reply:
        if name not in self._started:
            self._started[name] = await self._start(name)
        start = time.perf_counter()
        try:
            run = await self._started[name](job)
        except JobFailed as error:
            return Reply("", time.perf_counter() - start, str(error))
        return Reply(run.text, run.seconds, overridden=isinstance(run, ours.OurRun) and run.overridden)

    async def _start(self, name: str) -> Runner:
        if name == "tuichat":
            return await self._stack.enter_async_context(ours.library(self._gguf))
        peer = peers.guidance if name == "guidance" else peers.llama_cpp_python
        return self._stack.enter_context(peer(self._gguf))
