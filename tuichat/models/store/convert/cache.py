"""Where conversions are kept.

Invariants: a GGUF under its final name is whole and has passed its check. That name changes when any of the
checkpoint's files does. A refusal is remembered until the checkpoint or one of the libraries changes.
"""

import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from tuichat import paths
from tuichat.engines.checkpoint import (
    ADAPTER_FILES,
    applied_adapter,
    read_json,
    tensors,
    weight_files,
)
from tuichat.engines.gguf_trial import CRASHES
from tuichat.engines.quantisation import quantisation
from tuichat.models.store.child import ChildDied, in_child
from tuichat.models.store.sources import CHECKPOINT_SETTINGS, Unavailable
from tuichat.threads import Job

FAMILIES = {  # by transformers' name, llama.cpp's
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "smollm3": "smollm3",
    "granite": "granite",
    "granitemoehybrid": "granite",  # if it has neither Mamba layers nor experts, as the small Granite 4.0
}
_FORMAT = 2  # raise it when the converter's output changes


class NotEquivalent(Exception):
    """The GGUF would not be the same model, and another try would not help."""


class NotConverted(Unavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Not converted for llama.cpp: {cause}.")


def check_settings(folder: Path) -> None:
    """Raises what its small JSON files say against converting the checkpoint."""
    if method := quantisation(folder):
        raise NotConverted(f"it is already quantised, with {method}")
    if (family := str(read_json(folder / "config.json").get("model_type"))) not in FAMILIES:
        raise NotConverted(f"only Llama, Qwen, Granite and SmolLM3 checkpoints are, and this is {family}")


def check_convertible(folder: Path, adapter: Path | None, bits: int) -> Path:
    """Raises what is known against converting the checkpoint, without trying. Returns the GGUF's place."""
    check_settings(folder)
    target = gguf_path(folder, adapter, bits)
    if not target.exists() and (refusal := paths.read_or_empty(refusal_path(target))):
        raise NotConverted(refusal)
    return target


def converted(folder: Path, name: str, job: Job, adapter: Path | None = None, bits: int = 8) -> Path:
    """The checkpoint as a GGUF, made now if need be. `adapter` is the folder of a LoRA to merge in."""
    target = check_convertible(folder, adapter, bits)
    if target.exists():
        return target
    tensors(folder)  # a damaged file is an error on any engine, so it is not remembered as a refusal
    task = {"folder": str(folder), "adapter": adapter and str(adapter), "name": Path(name).name, "bits": bits}
    try:
        failure = in_child("tuichat.models.store.convert.worker", task, job)
    except ChildDied as error:
        failure = str(error)
        if error.status in CRASHES:
            paths.leave_marker(refusal_path(target), "it crashed llama.cpp")
    if failure or not target.exists():
        raise NotConverted(failure or "the checkpoint changed meanwhile")
    return target


def gguf_path(folder: Path, adapter: Path | None = None, bits: int = 8) -> Path:
    """Up to its first dot, the name is the same at 8 bits and at 16."""
    adapter = applied_adapter(folder, adapter)
    others = [folder / name for name in CHECKPOINT_SETTINGS]
    others += [adapter / name for name in (*ADAPTER_FILES, *CHECKPOINT_SETTINGS) if adapter]
    files = [*weight_files(folder), *(file for file in others if file.is_file())]
    state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    suffix = ".gguf" if bits == 8 else f".{bits}.gguf"
    return _home(adapter or folder) / (paths.digest((_FORMAT, state))[:16] + suffix)


def move_conversion(source: Path, target: Path | None) -> None:
    """Follows a checkpoint or an adapter that has moved to `target`, or that is gone."""
    if target:
        shutil.rmtree(_home(target), ignore_errors=True)
        with suppress(OSError):  # it is only a cache
            _home(source).rename(_home(target))
    shutil.rmtree(_home(source), ignore_errors=True)


def _home(folder: Path) -> Path:
    return paths.cache_folder().absolute() / "converted" / paths.digest(folder.resolve())[:16]


def refusal_path(target: Path) -> Path:
    libraries = [version(name) for name in ("llama-cpp-python", "transformers", "gguf")]
    return target.with_suffix(f".{paths.digest(libraries)[:16]}.refused")
