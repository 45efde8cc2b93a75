"""How a run trains: its base, its settings, and the device on which it fits."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from tuichat.engines import hardware
from tuichat.engines.checkpoint import has_adapter, parameter_count
from tuichat.engines.devices import machine_with
from tuichat.engines.quantisation import quantisation
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.backends import Backend
from tuichat.models.store.catalogue import LocalEntry, load_catalogue
from tuichat.models.store.download import Hub
from tuichat.models.store.names import public_name
from tuichat.models.store.resolve import Resolver
from tuichat.models.store.sources import HubSource
from tuichat.threads import Job

DEFAULT_BASE = "smollm2-360m"
RANK, ALPHA = 16, 32

_RUNTIME_BYTES = 2 << 30  # torch itself, with its CUDA context or its CPU kernels' caches
_LOGIT_BYTES = 14  # a logit, its float32 copy, and their softmax and gradient


@dataclass(frozen=True)
class Recipe:
    """Plain data, for the trainer's process."""

    folder: str  # the base's, on this machine
    base: str  # and its name on any other
    revision: str | None
    device: str
    dtype: str
    epochs: int = 0
    seed: int | None = None  # None is 0, but lets the number of threads vary, and so the rounding
    recomputes: bool = False  # activations, in the backward pass, to save memory


@dataclass(frozen=True)
class Pass:
    """The largest pass of a run."""

    tokens: int = 0
    logits: int = 0


def prepare(name: str, options: ModelOptions, job: Job) -> Recipe:
    """Fetches the base, unless even its weights would not fit."""
    entry = load_catalogue(options).entry(name)
    source = entry.transformers if isinstance(entry, LocalEntry) else None
    if source is None:
        raise ModelError(
            f"{public_name(name)} cannot be trained: --base takes a checkpoint in safetensors, such as "
            f"{DEFAULT_BASE}, not a GGUF or a server."
        )
    hub, device = Hub(), _device(options)
    on_hub = source if isinstance(source, HubSource) else None
    revision = on_hub.revision if on_hub and on_hub.revision != "main" else None
    recipe = Recipe("", on_hub.repo if on_hub else str(source), revision, device, _dtype(device))
    if on_hub and not Backend("transformers", source).on_disk():
        _fitted(recipe, hub.repository(on_hub).parameters or 0, Pass(), options)
    resolver = Resolver(name, replace(options, engine="transformers"), hub, must_fit=False)
    found = resolver.resolve(LocalEntry(transformers=source), job)
    if found.adapter or has_adapter(found.path) or quantisation(found.path):
        raise ModelError(
            f"{name} is an adapter or is quantised. Give --base the checkpoint that it came from."
        )
    return fitted(replace(recipe, folder=str(found.path)), Pass(), options)


def fitted(recipe: Recipe, work: Pass, options: ModelOptions) -> Recipe:
    """The faster way in which the run fits its device. Raises if there is none."""
    return _fitted(recipe, parameter_count(Path(recipe.folder)), work, options)


def _fitted(recipe: Recipe, parameters: int, work: Pass, options: ModelOptions) -> Recipe:
    machine = machine_with(hardware.torch_cards(), recipe.device)
    room = machine.cards[0].free if machine.cards else machine.memory
    for way in (recipe, frugal := replace(recipe, recomputes=True)):
        if memory_needed(way, parameters, work) <= room:
            return way
    sizes = {
        name: int(entry.transformers_gb * 1e9 / 2)  # they are stored in 16 bits
        for name, entry in load_catalogue(options).entries.items()
        if isinstance(entry, LocalEntry) and entry.transformers_gb
    }
    smaller = [name for name, size in sizes.items() if memory_needed(frugal, size, work) <= room]
    advice = (
        f"--base {max(smaller, key=sizes.__getitem__)} would fit."
        if smaller
        else "No base in the catalogue would fit: shorten the longest case, or choose another --device."
    )
    raise hardware.OutOfMemory(
        f"Training {recipe.base} needs about {memory_needed(frugal, parameters, work) / 1e9:.1f} GB, "
        f"and {recipe.device} has {room / 1e9:.1f} GB. {advice}"
    )


def memory_needed(recipe: Recipe, parameters: int, work: Pass) -> int:
    """An estimate from the number of parameters alone, so that it serves for a base that is not here yet."""
    width = 2 if recipe.dtype == "bfloat16" else 4
    units = 1.5 * math.sqrt(parameters)  # layers times hidden size; within a third from 135M to 8B
    lora = 18 * RANK * units * 16  # its weights in float32, their gradients and AdamW's two moments
    activations = work.tokens * units * width * (4 if recipe.recomputes else 32)
    return int(_RUNTIME_BYTES + parameters * width + lora + activations + work.logits * _LOGIT_BYTES)


def _device(options: ModelOptions) -> str:
    """The first that was named, or else the freest card."""
    if options.device:
        return hardware.device_names(options.device)[0]
    cards = sorted(hardware.torch_cards(), key=lambda card: -card.free)
    return [*(card.name for card in cards), *hardware.torch_gpus(), "cpu"][0]


def _dtype(device: str) -> str:
    """bfloat16 where the hardware computes in it. float16 would need its gradients scaled."""
    import torch

    from tuichat.engines.transformers import usable_gpus

    hardware.pick_device(device, usable_gpus(), "PyTorch", hardware.torch_fix())
    if device == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported()
    else:
        is_native = device != "mps" and torch.cuda.get_device_capability(device)[0] >= 8
    return "bfloat16" if is_native else "float32"
