"""Reads a LoRA as the change that it makes to each weight, for the converter to add."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file

from tuichat.engines.checkpoint import ADAPTER_FILES, Tensor, read_json
from tuichat.models.store.convert.cache import NotEquivalent

_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
# Settings under which the change is not simply alpha / rank * B @ A.
_UNMERGED = ("alpha_pattern", "fan_in_fan_out", "layer_replication", "target_parameters", "use_dora")


class Delta(NamedTuple):
    """The change to a weight is `up @ down`."""

    up: NDArray[np.float32]
    down: NDArray[np.float32]


def read_deltas(adapter: Path, stored: Mapping[str, Tensor]) -> dict[str, Delta]:
    """By the names of the base's `stored` weights."""
    settings, factors = read_json(adapter / ADAPTER_FILES[0]), load_file(adapter / ADAPTER_FILES[1])
    others = [*filter(settings.get, _UNMERGED), *(name for name in factors if not _FACTOR.fullmatch(name))]
    if others:
        raise NotEquivalent(f"only a plain LoRA is merged, and its adapter has {others[0]}")
    deltas = {}
    for module in {_FACTOR.sub(r"\1", name) for name in factors}:
        up, down = (factors[f"base_model.model.{module}.lora_{side}.weight"].float().numpy() for side in "BA")
        weight = stored.get(name := f"{module}.weight")
        if weight is None or weight.shape != (len(up), down.shape[1]):
            raise NotEquivalent(f"its adapter does not fit its base at {module}")
        rank = math.sqrt(len(down)) if settings.get("use_rslora") else len(down)
        deltas[name] = Delta(up * np.float32(settings["lora_alpha"] / rank), down)
    return deltas
