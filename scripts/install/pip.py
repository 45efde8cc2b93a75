"""Runs this environment's pip, so that the user's mirrors, proxies and certificates hold."""

import fcntl
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tuichat import installation

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
_CONNECT_SECONDS = 4
_QUERY_SECONDS = 20  # pip's own timeout does not cover a name server that hangs


class InstallError(Exception):
    pass


@dataclass(frozen=True)
class Pip:
    """The right to change one part of the environment. Each pip shares the lock, in case it outlives us."""

    lock: IO[str]

    @classmethod
    def if_free(cls, name: installation.Lock) -> "Pip | None":
        lock = (installation.folder() / f"{name}.lock").open("a")
        while not installation.is_held(name):
            with suppress(BlockingIOError):  # an app that looks at the lock holds it for a moment
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return cls(lock)
        lock.close()
        return None

    @classmethod
    def when_free(cls, name: installation.Lock) -> "Pip":
        if pip := cls.if_free(name):
            return pip
        pip = cls((installation.folder() / f"{name}.lock").open("a"))
        print(f"Waiting for the install that is under way; its log is {pip.log}.", flush=True)
        fcntl.flock(pip.lock, fcntl.LOCK_EX)
        return pip

    @property
    def log(self) -> Path:
        return Path(self.lock.name).with_suffix(".log")

    def install(self, *arguments: str, environment: dict[str, str] | None = None) -> None:
        with self.log.open("a") as log:
            print("$ pip install", *arguments, file=log, flush=True)
            start = log.tell()
            status = subprocess.call(
                [*_PIP, "install", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=[self.lock.fileno()],
            )
        if status:
            output = self.log.read_bytes()[start:].decode(errors="replace")
            errors = re.findall(r"^ERROR: (.{1,200})", output, re.MULTILINE)
            cause = errors[0].rstrip(".") if errors else f"pip ended with status {status}"
            raise InstallError(f"{cause}. The log is {self.log}.")


def wheel_versions(package: str, *sources: str) -> list[str]:
    """The versions that have a wheel for this machine, newest first. A silent index costs a few seconds."""
    command = [*_PIP, "index", "versions", package, "--only-binary=:all:", *sources]
    command += ["--retries=0", f"--timeout={_CONNECT_SECONDS}"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return []
    listed = re.search(r"^Available versions: (.*)", answer, re.MULTILINE)
    return listed[1].split(", ") if listed else []
