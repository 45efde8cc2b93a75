"""Runs a program in a pseudo-terminal of 200x50, for timing."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pexpect

ROWS, COLUMNS = 50, 200
TUICHAT = str(Path(sys.executable).with_name("tuichat"))


@contextmanager
def running(*command: str) -> Iterator[pexpect.spawn]:
    env = {**os.environ, "TERM": "xterm-256color"}
    child = pexpect.spawn(command[0], list(command[1:]), dimensions=(ROWS, COLUMNS), env=env, maxread=1 << 16)
    child.delaybeforesend = child.delayafterread = None
    try:
        yield child
    finally:
        child.send("\x11")
        child.expect(pexpect.EOF)
        child.close()


def drain(child: pexpect.spawn, seconds: float) -> int:
    """Reads for that long, and returns the count of bytes."""
    deadline, count = time.perf_counter() + seconds, 0
    while (left := deadline - time.perf_counter()) > 0:
        try:
            count += len(child.read_nonblocking(1 << 16, left))
        except pexpect.TIMEOUT:
            break
    return count
