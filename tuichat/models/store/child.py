"""Runs a download or a conversion in a child process.

Their libraries cannot be interrupted from another thread, and write to the terminal. A child stops when its
stdin closes: on cancellation, or when its parent dies.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from subprocess import DEVNULL, PIPE
from typing import IO, Any, NoReturn, cast

from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.threads import Job

Report = Callable[[Progress], None]

_CLEANUP_SECONDS = 3


class ChildDied(ModelError):
    def __init__(self, status: int) -> None:
        super().__init__(f"its process ended with status {status}")
        self.status = status


def in_child(module: str, arguments: Mapping[str, object], job: Job) -> Any:
    """Runs `module`, which calls `child_main`, and returns its result."""
    job.check()
    command = [sys.executable, "-P", "-m", module, json.dumps(arguments)]  # -P: no imports from the cwd
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True) as child:
        job.on_cancel = cast(IO[bytes], child.stdin).close
        job.check()
        for line in cast(IO[bytes], child.stdout):
            message = json.loads(line)
            if "result" in message:
                return message["result"]
            job.report(Progress(**message))
    job.check()
    raise ChildDied(child.returncode)


def child_main(work: Callable[[Any, Report], object]) -> NoReturn:
    """The child's side of `in_child`."""
    channel = os.dup(1)
    os.dup2(2, 1)

    def send(message: Mapping[str, object]) -> None:
        with suppress(BrokenPipeError):  # the parent has gone, which `watch` deals with
            os.write(channel, json.dumps(message).encode() + b"\n")

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_CLEANUP_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=watch, daemon=True).start()
        send({"result": work(json.loads(sys.argv[1]), lambda progress: send(asdict(progress)))})
    except KeyboardInterrupt:
        os._exit(1)
    os._exit(0)
