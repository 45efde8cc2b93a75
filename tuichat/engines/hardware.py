"""What this machine offers, found without importing an engine."""

import os
import platform
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from tuichat import installation
from tuichat.engines import nvidia
from tuichat.engines.placement import Card
from tuichat.language.errors import ModelError
from tuichat.paths import read_or_empty

_MOST_THREADS = 16  # memory bandwidth runs out first, and more threads only wait for each other


class OutOfMemory(ModelError):
    pass


def device_names(device: str) -> list[str]:
    """ "cuda:0,1" is ["cuda:0", "cuda:1"]."""
    names: list[str] = []
    for part in device.lower().split(","):
        part = part.strip()
        if part.isdecimal() and names and names[-1].startswith("cuda"):
            part = f"cuda:{part}"
        match = re.fullmatch(r"cpu|mps|cuda(?::([0-9]{1,4}))?", part)
        if not match:
            raise ModelError(f"There is no device {device!r}. Use cpu, cuda, cuda:N, cuda:N,M or mps.")
        names.append(f"cuda:{int(match[1] or 0)}" if part.startswith("cuda") else part)
    return list(dict.fromkeys(names))


def checked_device(device: str | None) -> str | None:
    """`device` in one spelling. None leaves the choice to the planner."""
    return None if device is None else ",".join(device_names(device))


def pick_device(asked: str | None, gpus: list[str], engine: str, fix: str) -> None:
    """Raises unless the engine has every device that was asked for."""
    for name in device_names(asked or "cpu"):
        if name == "cpu" or name in gpus:
            continue
        if not gpus:
            raise ModelError(f"{engine} cannot use {name}: {fix} Or use --device cpu.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = f" They are the cards of CUDA_VISIBLE_DEVICES={visible}, numbered from 0." if visible else ""
        raise ModelError(f"{engine} sees no {name}, only {', '.join(gpus)}.{hint} Name one of those, or cpu.")


def checked_context(asked: int | None, trained: int | None = None) -> None:
    if asked is not None and asked < 1:
        raise ModelError(f"A context of {asked} tokens holds nothing. Give --context a number above 0.")
    if asked and trained and asked > trained:
        raise ModelError(f"This model reads at most {trained} tokens, not {asked}. Lower --context.")


def out_of_memory(device: str, context: int) -> OutOfMemory:
    elsewhere = "" if device == "cpu" else ", other GPUs (--device cuda:N,M) or the CPU (--device cpu)"
    return OutOfMemory(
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
        logical, cores = len(allowed), len({read_or_empty(topology.format(cpu)) or cpu for cpu in allowed})
    else:
        logical = os.cpu_count() or 1
        cores = logical // 2
    # A small machine has bandwidth to spare, so there a core's second thread still helps.
    threads = min(max(cores, min(logical, 4)), _MOST_THREADS)
    quota, _, period = read_or_empty("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(threads, max(1, int(quota) // int(period))) if quota.isdecimal() else threads


def total_memory() -> int:
    """The bytes of main memory that this process may use."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = read_or_empty("/sys/fs/cgroup/memory.max")
    return min(installed, int(limit)) if limit.isdecimal() else installed


def installed_cards() -> list[Card]:
    """The GPUs that the driver shows, whether or not an engine was built for them."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        share = total_memory() * 3 // 4  # about what Metal lets one process take
        return [Card("mps", share, share, is_integrated=True)]
    return nvidia.cards()


def has_gpu() -> bool:
    """Also true of one whose driver is broken, but not of one that CUDA_VISIBLE_DEVICES hides."""
    return bool(installed_cards() or nvidia.driver_error())


def torch_gpus() -> list[str]:
    """The GPUs that torch is expected to use. Asking torch itself would cost seconds."""
    if _torch_build("hip"):
        return ["cuda:0"] if Path("/dev/kfd").exists() else []
    build = _torch_build("cuda")
    has_cuda = build and build <= nvidia.cuda_version()[0]
    return [card.name for card in installed_cards() if has_cuda or card.name == "mps"]


def torch_cards() -> list[Card]:
    """Those of `torch_gpus` whose size is known."""
    names = torch_gpus()
    return [card for card in installed_cards() if card.name in names]


def driver_fix() -> str | None:
    """Why no engine can have a GPU, and what to do. None if the driver shows one."""
    if error := nvidia.driver_error():
        return f"its driver does not start (CUDA error {error}). See nvidia-smi; a reboot often helps."
    if not installed_cards():
        return "no GPU was found; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."
    return None


def torch_fix() -> str:
    """Why torch has no GPU, and what to do."""
    build, (major, minor) = _torch_build("cuda"), nvidia.cuda_version()
    if not build:
        cause = "this torch was built without GPU support"
    elif build > major:
        cause = f"this torch needs CUDA {build}, and the driver has only {major}.{minor}"
    else:
        cause = "this torch was not built for that card"
    suffix = {11: "cu118", 12: "cu126"}.get(major)  # PyPI's own build is for the newest CUDA
    index = f" --index-url https://download.pytorch.org/whl/{suffix}" if suffix else ""
    command = installation.make_command("gpu") or f"pip install --force-reinstall torch{index}"
    return driver_fix() or f"{cause}. To mend that, run `{command}`."


def _torch_build(toolkit: str) -> int:
    """The major version of "cuda" or "hip" that torch was built for, or 0."""
    spec = find_spec("torch")
    text = read_or_empty(Path(spec.origin).with_name("version.py")) if spec and spec.origin else ""
    found = re.search(rf"^{toolkit}\b.*= ['\"](\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0
