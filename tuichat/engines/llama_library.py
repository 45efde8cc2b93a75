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

from tuichat.engines.hardware import installed_gpus
from tuichat.language.errors import ModelError

INSTALL = "pip install llama-cpp-python"
_LOG_ERROR = 4
_GPU_TYPES = (1, 2)  # discrete, integrated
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
        raise ModelError(f"llama.cpp is not installed, and GGUF files need it. Run `{INSTALL}`.")
    try:
        llama = importlib.import_module("llama_cpp")
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(f"llama.cpp does not load ({error}). Build it again: {rebuild_command()}") from error
    llama.llama_log_set(_LOG_CALLBACK, None)
    llama.llama_backend_init()
    return llama


def rebuild_command() -> str:
    flag = "METAL" if sys.platform == "darwin" else "CUDA"
    setting = f"CMAKE_ARGS=-DGGML_{flag}=on " if installed_gpus() else ""
    return f"{setting}pip install --force-reinstall --no-cache-dir --no-deps llama-cpp-python"


def gpu_fix() -> str:
    """Why llama.cpp has no GPU, and what to do."""
    if installed_gpus():
        return f"it was built without GPU support. Build it again: {rebuild_command()}."
    return (
        "no GPU was found, or it was built without GPU support. Check the driver with nvidia-smi, then build "
        f"it again: CMAKE_ARGS=-DGGML_CUDA=on {rebuild_command()}."
    )


@dataclass(frozen=True)
class Gpu:
    handle: int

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
        if _ggml("dev_type", ctypes.c_int, ctypes.c_void_p(handle)) in _GPU_TYPES:
            name = _ggml("dev_name", ctypes.c_char_p, ctypes.c_void_p(handle))
            found[device_name(name.decode())] = Gpu(handle)
    return found


def device_name(native: str) -> str:
    """ "CUDA1" is "cuda:1", and "MTL0" is "mps"."""
    stem = re.sub(r"\d+$", "", native)
    kind = _DEVICE_KINDS.get(stem.lower(), stem.lower())
    return kind if kind == "mps" else f"{kind}:{native[len(stem) :] or 0}"


def _ggml(name: str, returns: Any, *arguments: object) -> Any:
    """Calls a function of ggml's device API, which llama-cpp-python does not wrap."""
    bindings = importlib.import_module("llama_cpp._ggml")
    home = bindings.libggml
    if not hasattr(home, f"ggml_backend_{name}"):  # Windows does not look in a library's dependencies
        home = bindings.ctypes_ext.load_shared_library("ggml-base", bindings.libggml_base_path)
    function = home[f"ggml_backend_{name}"]
    function.restype = returns
    return function(*arguments)
