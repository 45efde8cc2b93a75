"""Runs each peer in a process of its own. One that tuichat does not need gets an environment of its own."""

import json
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import contenders
from benchmarks.peers.jobs import Job, JobFailed, Run, Runner
from tests.support.real_servers import llama_server
from tuichat import paths
from tuichat.engines.hardware import thread_count

GUIDANCE = "guidance==0.3.1"


def as_here(*packages: str) -> list[str]:
    """The versions that tuichat runs on, so that the engines are the same."""
    return [f"{name}=={version(name).partition('+')[0]}" for name in packages]


def environment(name: str, requirements: list[str]) -> Path:
    folder = paths.cache_folder() / "peers" / name
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists() or installed.read_text().split() != requirements:
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text(" ".join(requirements))
    return python


@contextmanager
def _contender(python: Path | str, name: str, source: Path | str, *settings: str) -> Iterator[Runner]:
    command = [python, "-P", contenders.__file__, name, source, str(thread_count()), *settings]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        async def run(job: Job) -> Run:
            print(json.dumps(asdict(job)), file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                raise SystemExit(f"{name} failed.")
            if "error" in (reply := json.loads(line)):
                raise JobFailed(f"{name}: {reply['error']}")
            return Run(**reply)

        yield run


def bare_loop(gguf: Path):
    return _contender(sys.executable, "bare_loop", gguf)


def bare_batch(gguf: Path):
    return _contender(sys.executable, "bare_batch", gguf)


def llama_cpp_python(gguf: Path):
    return _contender(sys.executable, "llama_cpp_python", gguf)


def client(url: str, key: str = ""):
    return _contender(sys.executable, "client", url, key)


@contextmanager
def guidance(gguf: Path, prompt: str = "rendered") -> Iterator[Runner]:
    python = environment("guidance", [GUIDANCE, *as_here("llama-cpp-python")])
    with _contender(python, "guidance", gguf, prompt) as run:
        yield run


def generate(checkpoint: Path, dtype: str):
    return _contender(sys.executable, "transformers", checkpoint, dtype)


@contextmanager
def started_anew(start: Callable[[], AbstractContextManager[Runner]]) -> Iterator[Runner]:
    """Times each job from the start of a process to its end."""

    async def run(job: Job) -> Run:
        began = time.perf_counter()
        with start() as once:
            done = await once(job)
        return replace(done, seconds=time.perf_counter() - began)

    yield run


@contextmanager
def server(gguf: Path, slots: int = 1) -> Iterator[Runner]:
    options = f"--parallel {slots} --threads {thread_count()} --ctx-size {slots * contenders.CONTEXT} -ngl 0"
    with (
        tempfile.TemporaryDirectory() as folder,
        llama_server(gguf, Path(folder, "log"), options) as url,
        client(url) as run,
    ):
        yield run
