import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tuichat.engines import cpu_share, hardware
from tuichat.language.errors import ModelError

TWO = ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("CUDA", ["cuda:0"]),
        ("cuda:1", ["cuda:1"]),
        ("cuda:0,1", TWO),
        ("cuda:1, cuda:0,1", TWO[::-1]),
        ("cuda:1,cpu", ["cuda:1", "cpu"]),
    ],
)
def test_a_device_may_name_several_cards(asked, expected):
    assert hardware.device_names(asked) == hardware.device_names(hardware.checked_device(asked)) == expected


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("cuda:0,2", "no cuda:2, only cuda:0, cuda:1"),
        ("mps", "sees no mps"),
        *((text, "Use cpu, cuda") for text in ("gpu", "0,1", "cuda:0,", "cpu,1", "cuda:0,²")),
    ],
)
def test_another_device_is_never_taken_instead(asked, message):
    with pytest.raises(ModelError, match=message):
        hardware.pick_device(asked, TWO, "engine", "")


@pytest.mark.parametrize(
    ("allowed", "quota", "expected"),
    [({3}, "max 100000", 1), (set(range(16)), "max 100000", 8), (set(range(16)), "300000 100000", 3)],
)
def test_threads_follow_affinity_cores_and_quota(monkeypatch, allowed, quota, expected):
    def setting(path):
        return quota if path.endswith("cpu.max") else f"core {int(path.split('/')[5][3:]) // 2}"

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: allowed, raising=False)
    monkeypatch.setattr(hardware, "read_or_empty", setting)
    assert hardware.thread_count() == expected


def threads_after(monkeypatch, moments, chosen=""):
    """Passes of 0.05 s on four cores. Each moment is a pause, its seconds of passes, and the others' load."""
    clock = SimpleNamespace(now=0.0, others=0.0)
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    monkeypatch.setattr(cpu_share, "thread_count", lambda: int(chosen or 4))
    monkeypatch.setattr(cpu_share, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(cpu_share, "cpu_times", lambda: cpu_share.CpuTimes(clock.now, clock.others, 4))
    share, counts = cpu_share.CpuShare(), []
    for pause, seconds, load in moments:
        clock.now, clock.others = clock.now + pause, clock.others + 4 * pause
        for _ in range(round(seconds / 0.05)):
            with share:
                clock.now, clock.others = clock.now + 0.05, clock.others + 0.05 * load
        counts.append(share.threads)
    return counts


def test_threads_follow_the_cores_that_others_leave_free(monkeypatch):
    moments = [(0, 0.5, 0.2), (0, 0.5, 0.5), (0, 0.5, 3), (0, 0.5, 4), (0, 0.5, 0), (9, 0.3, 0)]
    assert threads_after(monkeypatch, moments) == [4, 3, 1, 1, 4, 4]
    assert threads_after(monkeypatch, moments, chosen="4") == [4] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_another_programs_time_is_counted():
    before = cpu_share.cpu_times()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    assert cpu_share.cpu_times().others - before.others > 0.1
