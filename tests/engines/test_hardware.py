import os

import pytest

from tuichat.engines import hardware
from tuichat.language.errors import ModelError

TWO = ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        (None, [], "cpu"),
        (None, TWO, "cuda:0"),
        ("CUDA", TWO, "cuda:0"),
        ("cuda:1", TWO, "cuda:1"),
        ("cpu", TWO, "cpu"),
    ],
)
def test_the_device_asked_for_is_the_one_used(asked, gpus, expected):
    assert hardware.pick_device(asked, gpus, "engine", "") == expected


@pytest.mark.parametrize(
    ("asked", "message"),
    [("cuda:2", "only cuda:0, cuda:1"), ("mps", "sees no mps"), ("gpu", "Use cpu, cuda")],
)
def test_another_device_is_never_taken_instead(asked, message):
    with pytest.raises(ModelError, match=message):
        hardware.pick_device(asked, TWO, "engine", "")


@pytest.mark.parametrize(
    ("asked", "trained", "expected"),
    [(None, 2048, 2048), (None, 131072, 8192), (None, None, 8192), (9000, 131072, 9000)],
)
def test_the_default_context_is_capped(asked, trained, expected):
    assert hardware.pick_context(asked, trained) == expected


@pytest.mark.parametrize(
    ("allowed", "quota", "expected"),
    [({3}, "max 100000", 1), (set(range(16)), "max 100000", 8), (set(range(16)), "300000 100000", 3)],
)
def test_threads_follow_affinity_cores_and_quota(monkeypatch, allowed, quota, expected):
    def setting(path):
        return quota if path.endswith("cpu.max") else f"core {int(path.split('/')[5][3:]) // 2}"

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: allowed, raising=False)
    monkeypatch.setattr(hardware, "_setting", setting)
    assert hardware.thread_count() == expected
