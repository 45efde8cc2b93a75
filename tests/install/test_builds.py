from importlib import metadata

import pytest
from pip._vendor.packaging.requirements import Requirement

from scripts.install.builds import Machine, llama_builds, torch_build
from scripts.install.packages import NEED_TORCH, requirements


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
