import shutil
import subprocess
from importlib import metadata

import pytest
from pip._vendor.packaging.requirements import Requirement

from scripts.install.builds import Machine, llama_builds, nvcc, torch_build
from scripts.install.packages import NEED_TORCH, requirements
from tuichat.installation import CHECKOUT


def gpu(driver, *capabilities, **rest):
    return Machine(driver=driver, capabilities=capabilities, **rest)


@pytest.mark.parametrize(
    ("machine", "torch", "llama"),
    [
        (Machine(), "cpu", "cpu compile:cpu"),
        (Machine(has_nvcc=True), "cpu", "cpu compile:cpu"),
        (Machine(has_compiler=False), "cpu", "cpu"),
        (Machine(has_avx2=False), "cpu", "compile:cpu"),
        (Machine(processor="aarch64", has_avx2=False), "cpu", "cpu compile:cpu"),
        (Machine("darwin", "arm64"), None, "metal compile:metal"),
        (Machine("darwin", "x86_64"), None, "cpu compile:cpu"),
        (gpu(580, 9.0), "cu130", "cu130 cpu compile:cpu"),
        (gpu(595, 12.0, has_nvcc=True), "cu130", "cu130 compile:cuda cpu compile:cpu"),
        (gpu(580, 9.0, processor="aarch64", has_nvcc=True), "cu130", "compile:cuda cpu compile:cpu"),
        (gpu(580, 8.6, 7.0), "cu126<2.11", "cu125 cu124 cu123 cu122 cu121 cpu compile:cpu"),
        (gpu(570, 12.0), "cu128<2.11", "cu125 cu124 cu123 cu122 cu121 cpu compile:cpu"),
        (gpu(535, 8.0), "cu126<2.11", "cu122 cu121 cpu compile:cpu"),
        (gpu(535, 6.1), "cu126<2.8", "cu122 cu121 cpu compile:cpu"),
        (gpu(535, 5.2), "cu126<2.8", "cpu compile:cpu"),
        (gpu(520, 8.6), "cu118", "cu118 cpu compile:cpu"),
        (gpu(470, has_nvcc=True), "cpu", "compile:cuda cpu compile:cpu"),
    ],
)
def test_the_builds_suit_the_driver_and_the_cards(machine, torch, llama):
    build = torch_build(machine)
    assert (build.tag and build.tag + build.on_pypi) == torch
    assert " ".join("compile:" * build.compiled + build.tag for build in llama_builds(machine)) == llama


def test_nothing_that_the_first_frame_waits_for_brings_torch():
    waiting = [Requirement(wanted) for name, wanted in requirements().items() if name not in NEED_TORCH]
    seen = set()
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, *sorted(wanted.extras))) not in seen:
            seen.add(key)
            for need in map(Requirement, metadata.requires(wanted.name) or ()):
                if not need.marker or any(need.marker.evaluate({"extra": x}) for x in ("", *wanted.extras)):
                    assert need.name != "torch", f"add {wanted.name}, or what needs it, to NEED_TORCH"
                    waiting.append(need)
    assert len(seen) > len(requirements())


def test_nvcc_is_looked_for_where_the_toolkit_puts_it(monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDACXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(shutil, "_access_check", lambda path, mode: path == "/usr/local/cuda/bin/nvcc")
    assert nvcc() == "/usr/local/cuda/bin/nvcc"


@pytest.mark.parametrize("name", ["python3.11", "python3.14", "python3.15", "python3.27", "python"])
def test_make_finds_any_python_that_is_new_enough(name, tmp_path):
    (programs := tmp_path / "my programs").mkdir()
    for program, status in (("python3", 1), ("python3.10", 1), (name, 0)):
        (programs / program).write_text(f"#!/bin/sh\nexit {status}\n")
        (programs / program).chmod(0o755)
    command = [shutil.which("make"), "--dry-run", "-f", CHECKOUT / "Makefile", ".venv/bin/pip"]
    said = subprocess.check_output(command, cwd=tmp_path, env={"PATH": f"/nowhere:{programs}"}, text=True)
    assert f"{name} -m venv .venv" in said.splitlines()
