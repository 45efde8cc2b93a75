"""Fits the number of threads to the cores that other programs leave free.

An engine's threads meet at a barrier many times in each pass. If one of them has to share its core, all wait
for it: with one of two cores busy, two threads take twice as long as one.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

from tuichat.engines.hardware import chosen_threads, thread_count

_WINDOW = 0.2  # seconds; the kernel counts in hundredths
_PAUSE = 0.1  # seconds between passes, after which what others did meanwhile is beside the point
_TOLERATED = 0.35  # of a core. A busy program gets at least half of one that it shares with a thread of ours


class CpuTimes(NamedTuple):
    wall: float
    others: float  # seconds that other programs have spent on our cores
    cores: int


def cpu_times() -> CpuTimes | None:
    """None where the system does not tell, as on anything but Linux."""
    try:
        lines = Path("/proc/stat").read_text().splitlines()
    except OSError:
        return None
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    # User, nice and system time. Programs that are nicer than this one give way by themselves.
    columns = (1, 2, 3) if os.nice(0) > 0 else (1, 3)
    ticks = sum(int(row[column]) for row in map(str.split, lines) if row[0] in ours for column in columns)
    return CpuTimes(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time(), len(ours))


class CpuShare:
    """Entered around each pass. It gives the number of threads for that."""

    def __init__(self) -> None:
        self.most = self.threads = thread_count()
        self._adapts = self.most > 1 and chosen_threads() is None
        self._since: CpuTimes | None = None
        self._last_pass = float("-inf")

    def __enter__(self) -> int:
        if self._adapts and time.monotonic() - self._last_pass > _PAUSE:
            self._since = cpu_times()
        return self.threads

    def __exit__(self, *_: object) -> None:
        self._last_pass = time.monotonic()
        if (since := self._since) and self._last_pass - since.wall >= _WINDOW and (now := cpu_times()):
            free = now.cores - (now.others - since.others) / (now.wall - since.wall)
            self.threads, self._since = max(1, min(self.most, int(free + _TOLERATED))), now
