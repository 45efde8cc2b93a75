"""What this machine offers, found without importing an engine."""

import ctypes
import os
import platform
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from tuichat.language.errors import ModelError

DEFAULT_CONTEXT = 8192
_MOST_THREADS = 16  # memory bandwidth runs out first, and more threads only wait for each other


def checked_device(device: str | None) -> str | None:
    """`device` as "cpu", "mps" or "cuda:N". None leaves the choice to the engine."""
    if device is None:
        return None
    match = re.fullmatch(r"cpu|mps|cuda(?::([0-9]+))?", device.strip().lower())
    if not match:
        raise ModelError(f"There is no device {device!r}. Use cpu, cuda, cuda:N or mps.")
    return f"cuda:{int(match[1] or 0)}" if match[0].startswith("cuda") else match[0]


def pick_device(asked: str | None, gpus: list[str], engine: str, fix: str) -> str:
    """The device asked for, else the first GPU, else the CPU. Never another than the one asked for."""
    device = checked_device(asked) or next(iter(gpus), "cpu")
    if device == "cpu" or device in gpus:
        return device
    if gpus:
        raise ModelError(f"{engine} sees no {device}, only {', '.join(gpus)}. Name one of those, or cpu.")
    raise ModelError(f"{engine} cannot use {device}: {fix} Or use --device cpu.")


def pick_context(asked: int | None, trained: int | None) -> int:
    if asked is None:
        return min(trained or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
    if asked < 1:
        raise ModelError(f"A context of {asked} tokens holds nothing. Give --context a number above 0.")
    if trained and asked > trained:
        raise ModelError(f"This model reads at most {trained} tokens, not {asked}. Lower --context.")
    return asked


def out_of_memory(device: str, context: int) -> ModelError:
    elsewhere = "" if device == "cpu" else ", another GPU (--device cuda:N) or the CPU (--device cpu)"
    return ModelError(
        f"Out of memory on {device}. Try a smaller context (--context {max(context // 2, 1)}), "
        f"a smaller or more quantised model (-m){elsewhere}."
    )


def chosen_threads() -> int | None:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return int(chosen) or None if chosen.isdecimal() else None


def thread_count() -> int:
    """One thread for each core that this process may use, unless OMP_NUM_THREADS says otherwise."""
    if chosen := chosen_threads():
        return chosen
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        logical, cores = len(allowed), len({_setting(topology.format(cpu)) or cpu for cpu in allowed})
    else:
        logical = os.cpu_count() or 1
        cores = logical // 2
    # A small machine has bandwidth to spare, so there a core's second thread still helps.
    threads = min(max(cores, min(logical, 4)), _MOST_THREADS)
    quota, _, period = _setting("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(threads, max(1, int(quota) // int(period))) if quota.isdecimal() else threads


def total_memory() -> int | None:
    """The bytes of main memory that this process may use."""
    if not hasattr(os, "sysconf"):
        return None
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _setting("/sys/fs/cgroup/memory.max")
    return min(installed, int(limit)) if limit.isdecimal() else installed


def installed_gpus() -> list[str]:
    """The GPUs that the driver shows, whether or not an engine was built for them."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return ["mps"]
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [f"cuda:{index}" for index in range(count.value)]


def torch_gpus() -> list[str]:
    """The GPUs that torch is expected to use. Asking torch itself would cost seconds."""
    spec = find_spec("torch")
    build = _setting(Path(spec.origin).with_name("version.py")) if spec and spec.origin else ""
    if re.search(r"^hip\b.*= ['\"]", build, re.MULTILINE):
        return ["cuda:0"] if Path("/dev/kfd").exists() else []
    has_cuda = re.search(r"^cuda\b.*= ['\"]", build, re.MULTILINE)
    return [gpu for gpu in installed_gpus() if has_cuda or gpu == "mps"]


def torch_fix() -> str:
    """Why torch has no GPU, and what to do."""
    if not installed_gpus():
        return "no GPU was found; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."
    return "this torch was not built for the GPU or its driver. Install a build that is: see pytorch.org."


def _setting(path: str | Path) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
