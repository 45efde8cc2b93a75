"""Loads llama.cpp on first use, keeps its log off the terminal, and lists its GPUs."""

import ctypes
import importlib
import re
import sys
from collections import deque
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

from tuichat import installation
from tuichat.engines import hardware
from tuichat.engines.placement import Card
from tuichat.language.errors import ModelError

_LOG_ERROR = 4
_DISCRETE, _INTEGRATED = 1, 2
_DEVICE_KINDS = {"rocm": "cuda", "mtl": "mps", "metal": "mps"}

errors: deque[str] = deque(maxlen=32)  # llama.cpp gives the cause of a failure only to its log


def _log(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        errors.append(text.decode(errors="replace").strip())


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_log)


def installed() -> bool:
    return find_spec("llama_cpp") is not None


@cache
def library() -> Any:
    if not installed():
        raise ModelError(f"llama.cpp is not installed, and GGUF files need it. Run `{install_command()}`.")
    try:
        llama = importlib.import_module("llama_cpp")
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(f"llama.cpp does not load ({error}). Build it again: {rebuild_command()}") from error
    llama.llama_log_set(_LOG_CALLBACK, None)
    llama.llama_backend_init()
    return llama


@cache
def mtmd() -> Any:
    """llama.cpp's library for pictures, which a build may leave out."""
    library()
    try:
        module = importlib.import_module("llama_cpp.mtmd_cpp")
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(f"This llama.cpp was built without pictures. Run `{rebuild_command()}`.") from error
    module.mtmd_log_set(_LOG_CALLBACK, None)
    return module


def install_command() -> str:
    return installation.make_command("llama") or f"{_build_setting()}pip install llama-cpp-python"


def rebuild_command() -> str:
    again = "pip install --force-reinstall --no-cache-dir --no-deps llama-cpp-python"
    return installation.make_command("llama") or _build_setting() + again


def _build_setting() -> str:
    flag = "METAL" if sys.platform == "darwin" else "CUDA"
    return f"CMAKE_ARGS=-DGGML_{flag}=on " if hardware.installed_cards() else ""


def gpu_fix() -> str:
    """Why llama.cpp has no GPU, and what to do."""
    cause = "this llama.cpp was built without GPU support, or for a newer driver"
    if glibc := installation.old_glibc():
        cause = f"llama.cpp must be compiled for it, with the CUDA toolkit's nvcc, since {glibc}"
    return hardware.driver_fix() or f"{cause}. To mend that, run `{rebuild_command()}`."


@dataclass(frozen=True)
class Gpu:
    handle: int
    native: str = ""  # llama.cpp's name for it
    is_integrated: bool = False

    def memory(self) -> tuple[int, int]:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _ggml("dev_memory", None, ctypes.c_void_p(self.handle), ctypes.byref(free), ctypes.byref(total))
        return total.value - free.value, total.value


@cache
def gpus() -> dict[str, Gpu]:
    """The GPUs that this build can use, by the names that --device takes."""
    if not library().llama_supports_gpu_offload():
        return {}
    found = {}
    for index in range(_ggml("dev_count", ctypes.c_size_t)):
        handle = _ggml("dev_get", ctypes.c_void_p, ctypes.c_size_t(index))
        kind = _ggml("dev_type", ctypes.c_int, ctypes.c_void_p(handle))
        if kind in (_DISCRETE, _INTEGRATED):
            native = _ggml("dev_name", ctypes.c_char_p, ctypes.c_void_p(handle)).decode()
            name = device_name(native)
            found[name] = Gpu(handle, native, kind == _INTEGRATED or name == "mps")
    return found


def cards() -> list[Card]:
    """`gpus`, with their memory now. NVIDIA's driver tells it without taking any, unlike llama.cpp."""
    known = {card.name: card for card in hardware.installed_cards() if not card.is_integrated}

    def measured(name: str, gpu: Gpu) -> Card:
        if gpu.native.startswith("CUDA") and name in known:
            return known[name]
        used, total = gpu.memory()
        return Card(name, total - used, total, gpu.is_integrated)

    return [measured(name, gpu) for name, gpu in gpus().items()]


def cpu_buffer_type() -> int:
    return int(_ggml("cpu_buffer_type", ctypes.c_void_p))


def device_name(native: str) -> str:
    """ "CUDA1" is "cuda:1", and "MTL0" is "mps"."""
    stem = re.sub(r"\d+$", "", native)
    kind = _DEVICE_KINDS.get(stem.lower(), stem.lower())
    return kind if kind == "mps" else f"{kind}:{native[len(stem) :] or 0}"


def _ggml(name: str, returns: Any, *arguments: object) -> Any:
    """Calls a function of ggml's device API, which llama-cpp-python does not wrap.

    It is looked up through libllama: the package's own handle is of a copy, with its own list of devices.
    """
    function = library().llama_cpp._lib[f"ggml_backend_{name}"]
    function.restype = returns
    return function(*arguments)
