"""Asks NVIDIA's driver about its cards, without taking memory on any of them.

The cards are those that CUDA shows, in its order, so `cuda:N` means the same here, in torch and in llama.cpp,
under any CUDA_VISIBLE_DEVICES. Asking CUDA for a card's free memory would cost that card some 400 MB. NVML
tells it for nothing, but sees every card and numbers them otherwise, so they are matched by PCI address.
"""

import ctypes
from typing import Any

from tuichat.engines.placement import Card

_LIBRARIES = {"cuda": "libcuda.so.1", "nvml": "libnvidia-ml.so.1"}
_NO_GPU = (34, 100)  # CUDA's errors for a toolkit's stub of the driver, and for no visible card
_INTEGRATED = 18  # CU_DEVICE_ATTRIBUTE_INTEGRATED


def _library(name: str) -> Any:
    try:
        return ctypes.CDLL(_LIBRARIES[name])
    except OSError:
        return None


def driver_error() -> int:
    """CUDA's error, if a driver is installed and does not start, as after an upgrade with no reboot."""
    cuda = _library("cuda")
    error = cuda.cuInit(0) if cuda else 0
    return 0 if error in _NO_GPU else error


def cuda_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    version = ctypes.c_int()
    if cuda := _library("cuda"):
        cuda.cuDriverGetVersion(ctypes.pointer(version))
    return version.value // 1000, version.value % 1000 // 10


def cards() -> list[Card]:
    cuda, count = _library("cuda"), ctypes.c_int()
    if not cuda or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    return [_card(cuda, index) for index in range(count.value)]


def _card(cuda: Any, index: int) -> Card:
    device, total, integrated = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_int()
    address = ctypes.create_string_buffer(32)
    cuda.cuDeviceGet(ctypes.pointer(device), index)
    cuda.cuDeviceTotalMem_v2(ctypes.pointer(total), device)
    cuda.cuDeviceGetAttribute(ctypes.pointer(integrated), _INTEGRATED, device)
    cuda.cuDeviceGetPCIBusId(address, len(address), device)
    whole, free = _memory(address.value)
    # NVML has no figure for an integrated card, and that of the whole card for a MIG slice of it.
    is_known = 0 < whole < 1.25 * total.value
    free = min(free, total.value) if is_known else total.value
    return Card(f"cuda:{index}", free, total.value, bool(integrated.value))


def _memory(address: bytes) -> tuple[int, int]:
    """The card's total and free bytes, or zeros."""
    nvml, handle, memory = _library("nvml"), ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    if nvml and not nvml.nvmlInit_v2():
        if not nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.pointer(handle)):
            nvml.nvmlDeviceGetMemoryInfo(handle, memory)
        nvml.nvmlShutdown()
    return memory[0], memory[1]
