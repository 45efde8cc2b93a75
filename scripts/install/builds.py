"""Which builds of torch and llama.cpp suit a machine. The choices are pure functions of a `Machine`."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# llama-cpp-python's CUDA 12 wheels, each with the first driver that can compile its PTX.
_LLAMA_CUDA_12 = {"cu125": 555, "cu124": 550, "cu123": 545, "cu122": 535, "cu121": 530}
_CUDA_13_DRIVER, _CUDA_12_DRIVER, _CUDA_11_DRIVER = 580, 525, 520
_TURING, _BLACKWELL = 7.5, 10.0  # CUDA 13 starts at the first; the second needs CUDA 12.8


@dataclass(frozen=True)
class Machine:
    system: str = "linux"
    processor: str = "x86_64"
    has_avx2: bool = True
    driver: int = 0  # NVIDIA's, such as 580
    capabilities: tuple[float, ...] = ()  # each card's compute capability, where the driver tells
    has_nvcc: bool = False
    has_compiler: bool = True

    @property
    def cuda(self) -> int | None:
        """The newest major version of CUDA that the driver and every card can run."""
        if self.driver >= _CUDA_13_DRIVER and min(self.capabilities, default=_TURING) >= _TURING:
            return 13
        return 12 if self.driver >= _CUDA_12_DRIVER else 11 if self.driver >= _CUDA_11_DRIVER else None


@dataclass(frozen=True)
class TorchBuild:
    tag: str | None  # in PyTorch's index; None where PyPI's build is the only one
    on_pypi: str = ""  # the versions to take from PyPI when that index cannot be had


@dataclass(frozen=True)
class LlamaBuild:
    tag: str  # in the makers' index, or what to compile for: "cuda", "metal" or "cpu"
    compiled: bool = False

    @property
    def needs_cuda(self) -> bool:
        return self.tag.startswith("cu")


def torch_build(machine: Machine) -> TorchBuild:
    if machine.system != "linux":
        return TorchBuild(None)
    if machine.cuda == 12:  # PyPI's torch has CUDA 13 from 2.11, and no kernels for Pascal from 2.8
        tag = "cu128" if max(machine.capabilities, default=0) >= _BLACKWELL else "cu126"
        return TorchBuild(tag, "<2.8" if min(machine.capabilities, default=7) < 7 else "<2.11")
    return TorchBuild({13: "cu130", 11: "cu118", None: "cpu"}[machine.cuda])


def llama_builds(machine: Machine) -> list[LlamaBuild]:
    """The best first. Even a compile for the GPU comes before a wheel for the CPU."""
    builds = [LlamaBuild(tag) for tag in _cuda_wheels(machine)]
    if machine.driver and machine.has_nvcc and machine.has_compiler:
        builds.append(LlamaBuild("cuda", compiled=True))
    own = "metal" if (machine.system, machine.processor) == ("darwin", "arm64") else "cpu"
    if machine.processor != "x86_64" or machine.has_avx2:  # without it the wheel would load, and then crash
        builds.append(LlamaBuild(own))
    return [*builds, LlamaBuild(own, compiled=True)] if machine.has_compiler else builds


def _cuda_wheels(machine: Machine) -> list[str]:
    """Several, since one index may lag a release. All share torch's major version, and so its libraries."""
    if machine.processor != "x86_64" or min(machine.capabilities, default=6) < 6:
        return []
    if machine.cuda == 12:
        return [tag for tag, driver in _LLAMA_CUDA_12.items() if machine.driver >= driver]
    return {13: ["cu130"], 11: ["cu118"], None: []}[machine.cuda]


def this_machine() -> Machine:
    processors = Path("/proc/cpuinfo")
    drivers = _nvidia_smi("driver_version")
    return Machine(
        sys.platform,
        platform.machine(),
        has_avx2=not processors.exists() or "avx2" in processors.read_text(),
        driver=int(drivers[0]) if drivers else 0,
        capabilities=tuple(_nvidia_smi("compute_cap")),
        has_nvcc=bool(nvcc()),
        has_compiler=bool(os.environ.get("CXX")) or any(map(shutil.which, ("c++", "g++", "clang++"))),
    )


def nvcc() -> str | None:
    """CUDA's compiler. The toolkit's packages do not put it on the PATH."""
    named = [os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    versioned = sorted(map(str, Path("/usr/local").glob("cuda-*")), reverse=True)
    toolkits = named or ["/usr/local/cuda", "/opt/cuda", *versioned]
    folders = os.pathsep.join([*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits)])
    return shutil.which(os.environ.get("CUDACXX") or "nvcc", path=folders)


def _nvidia_smi(field: str) -> list[float]:
    """A number for each card. Unlike the driver's API, it also sees those that CUDA_VISIBLE_DEVICES hides."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [float(number) for number in re.findall(r"^\d+\.\d+", answer, re.MULTILINE)]
