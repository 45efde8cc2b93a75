"""Slow, blocking work that reports progress, stops when cancelled and never holds up exit.

Downloads and conversions run in a child process, since their libraries cannot be interrupted from another
thread and write to the terminal. A child stops when its stdin closes: on cancellation, or its parent's death.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, NoReturn, TypeVar, cast

from tuichat.engines.base import Cancelled
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress

T = TypeVar("T")
Report = Callable[[Progress], None]

_CLEANUP_SECONDS = 3


class ChildDied(ModelError):
    def __init__(self, status: int) -> None:
        super().__init__(f"its process ended with status {status}")
        self.status = status


class Work:
    def __init__(self, report: Report = lambda progress: None) -> None:
        self.report = report
        self._cancelled = threading.Event()
        self._lifeline: IO[bytes] | None = None

    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def check(self) -> None:
        if self.cancelled():
            raise Cancelled

    def cancel(self) -> None:
        self._cancelled.set()
        if lifeline := self._lifeline:
            lifeline.close()

    def in_child(self, module: str, job: Mapping[str, object]) -> Any:
        """Runs `module`, which calls `serve`, and returns its result."""
        self.check()
        with subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                module,
                json.dumps(job),
            ],  # -P: import nothing from the current folder
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            self._lifeline = child.stdin
            self.check()
            for line in cast(IO[bytes], child.stdout):
                message = json.loads(line)
                if "result" in message:
                    return message["result"]
                self.report(Progress(**message))
        self.check()
        raise ChildDied(child.returncode)


def serve(perform: Callable[[Any, Report], object]) -> NoReturn:
    """The child's side of `Work.in_child`."""
    channel = os.dup(1)
    os.dup2(2, 1)

    def send(message: Mapping[str, object]) -> None:
        with suppress(BrokenPipeError):  # the parent has gone, which the watcher deals with
            os.write(channel, json.dumps(message).encode() + b"\n")

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_CLEANUP_SECONDS)
        os._exit(1)

    def report(progress: Progress) -> None:
        send({name: getattr(progress, name) for name in ("text", "done", "total", "unit")})

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=watch, daemon=True).start()
        send({"result": perform(json.loads(sys.argv[1]), report)})
    except KeyboardInterrupt:
        os._exit(1)
    os._exit(0)


async def in_thread(
    perform: Callable[[Work], T], on_progress: Report, discard: Callable[[T], None] = lambda result: None
) -> T:
    """Cancelling returns at once. A result that comes too late goes to `discard`."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def on_loop(callback: Callable[[Any], None], value: object) -> bool:
        try:
            loop.call_soon_threadsafe(callback, value)
        except RuntimeError:  # the loop has closed
            return False
        return True

    def show(progress: Progress) -> None:
        if not future.done():
            on_progress(progress)

    def succeed(result: T) -> None:
        (discard if future.done() else future.set_result)(result)

    def fail(error: BaseException) -> None:
        if not future.done():
            future.set_exception(error)

    def report(progress: Progress) -> None:
        on_loop(show, progress)

    def run() -> None:
        try:
            result = perform(work)
        except BaseException as error:
            on_loop(fail, error)
        else:
            if work.cancelled() or not on_loop(succeed, result):
                discard(result)

    work = Work(report)
    threading.Thread(target=run, name="tuichat-opening", daemon=True).start()
    try:
        return await future
    except asyncio.CancelledError:
        work.cancel()
        if future.done() and not future.cancelled() and not future.exception():
            discard(future.result())
        raise
