"""A transformers folder, read without torch. Only safetensors count as weights: a pickle can run code."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuichat.language.errors import ModelError

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
_LARGEST_HEADER = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class Tensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}. Fetch or save the model again.") from error
    if not isinstance(value, dict):
        raise ModelError(f"{path} does not hold a JSON object. Fetch or save the model again.")
    return value


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load. Raises if one is missing or is not safetensors."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} is not a model: it has no config.json and no .gguf file.")
    if (folder / WEIGHTS).is_file():
        names = [WEIGHTS]
    elif (folder / INDEX).is_file():
        shards = read_json(folder / INDEX).get("weight_map")
        names = sorted({str(name) for name in shards.values()}) if isinstance(shards, dict) else []
    else:
        names = []
    elsewhere = read_json(folder / "config.json").get("transformers_weights", WEIGHTS) not in (WEIGHTS, INDEX)
    if elsewhere or not names or not all(name.endswith(".safetensors") for name in names):
        raise ModelError(
            f"{folder} has no {WEIGHTS}. Pickled weights (.bin, .pt) can run code, so they are never "
            "loaded. Save the model as safetensors."
        )
    for name in names:
        if not (folder / name).is_file():
            raise ModelError(f"{folder} lacks {name}. Fetch or save the model again.")
    return [folder / name for name in names]


def tensors(folder: Path) -> dict[str, Tensor]:
    return {name: tensor for file in weight_files(folder) for name, tensor in _header(file).items()}


def parameter_count(folder: Path) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors(folder).values())


def _header(file: Path) -> dict[str, Tensor]:
    try:
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            if size > _LARGEST_HEADER:
                raise ValueError("it does not start as a safetensors file does")
            header = json.loads(stream.read(size))
        header.pop("__metadata__", None)
        end = max(item["data_offsets"][1] for item in header.values())
        if 8 + size + end > file.stat().st_size:
            raise ValueError("it is cut short")
        return {
            name: Tensor(file, item["dtype"], tuple(item["shape"]), 8 + size + item["data_offsets"][0])
            for name, item in header.items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"{file} is damaged ({error}). Delete it and fetch or save it again.") from error
