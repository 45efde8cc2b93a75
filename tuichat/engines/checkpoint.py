"""A transformers folder, read without torch. Only safetensors count as weights: a pickle can run code."""

import json
import math
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from tuichat.language.errors import ModelError

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
NO_PICKLES = "Pickled weights (.bin, .pt) can run code, so they are never loaded."


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]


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
        names = shard_names(read_json(folder / INDEX))
    else:
        names = []
    elsewhere = read_json(folder / "config.json").get("transformers_weights", WEIGHTS) not in (WEIGHTS, INDEX)
    if elsewhere or not names or not all(name.endswith(".safetensors") for name in names):
        raise _pickled(folder, WEIGHTS)
    for name in names:
        if not (folder / name).is_file():
            raise ModelError(f"{folder} lacks {name}. Fetch or save the model again.")
    return [folder / name for name in names]


def shard_names(index: Mapping[str, Any]) -> list[str]:
    """The files that an index names, whatever they are called."""
    shards = index.get("weight_map")
    names = sorted({str(name) for name in shards.values()}) if isinstance(shards, dict) else []
    for name in names:
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise ModelError(f"{INDEX} names {name}, which is outside the model's folder. Save it again.")
    return names


def has_vision(folder: Path) -> bool:
    return bool(read_json(folder / "config.json").get("vision_config"))


def is_for_text_alone(folder: Path, adapter: Path | None) -> bool:
    """Were its weights or its adapter saved from a model that was loaded without its vision encoder?"""
    adapted = _header(adapter / ADAPTER_FILES[1]) if adapter else {}
    is_whole = any("vision" in name or "visual" in name for name in tensors(folder))
    return not is_whole or any(name.startswith("base_model.model.model.layers.") for name in adapted)


def has_adapter(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*ADAPTER_FILES, "adapter_model.bin"))


def applied_adapter(folder: Path, named: Path | None) -> Path | None:
    """The one that was named, or else any beside the weights. Raises unless it can be applied."""
    if named and named != folder and has_adapter(folder):
        raise ModelError(f"{folder} has an adapter too, and only one is applied. Merge it with peft first.")
    if adapter := folder if has_adapter(folder) else named:
        adapter_base(adapter)
    return adapter


def adapter_base(folder: Path) -> str:
    """The path or hub name of the model that an adapter was trained on. Raises unless it can be applied."""
    settings, weights = (folder / name for name in ADAPTER_FILES)
    if not settings.is_file():
        raise ModelError(
            f"{folder} has an adapter's weights but no {settings.name}. Save it again with peft."
        )
    config = read_json(settings)
    # An activated LoRA applies only after certain tokens, which a cached prefix does not show.
    kind = "activated LoRA" if config.get("alora_invocation_tokens") else config.get("peft_type")
    if kind != "LORA":
        raise ModelError(
            f"{folder} holds an adapter of the kind {kind}, and tuichat applies only LoRA. "
            "Merge it into its base with peft, and name the merged model."
        )
    if not weights.is_file():
        raise _pickled(folder, weights.name)
    base = config.get("base_model_name_or_path")
    if not (isinstance(base, str) and base) and not (folder / "config.json").is_file():
        raise ModelError(f"{settings} names no base model. Set base_model_name_or_path in it.")
    return str(base or folder)


def _pickled(folder: Path, wanted: str) -> ModelError:
    return ModelError(f"{folder} has no {wanted}. {NO_PICKLES} Save it as safetensors.")


def tensors(folder: Path) -> dict[str, Tensor]:
    return {name: tensor for file in weight_files(folder) for name, tensor in _header(file).items()}


def parameter_count(folder: Path) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors(folder).values())


def _header(file: Path) -> dict[str, Tensor]:
    try:
        with safe_open(file, "numpy") as stored:
            slices = {name: stored.get_slice(name) for name in stored.offset_keys()}
            return {name: Tensor(one.get_dtype(), one.get_shape()) for name, one in slices.items()}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{file} is damaged or cut short ({error}). Fetch or save it again.") from error
