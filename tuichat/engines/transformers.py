"""A safetensors checkpoint on transformers. Importing this module imports torch."""

import copy
import gc
import inspect
import re
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache

from tuichat.engines import hardware
from tuichat.engines.base import Engine, Feed, Logits
from tuichat.engines.cache import CacheFull, Slot
from tuichat.engines.checkpoint import applied_adapter, is_for_text_alone, weight_files
from tuichat.engines.cpu_share import CpuShare
from tuichat.engines.devices import load_placed, placement_notes
from tuichat.engines.placement import Card, Placement
from tuichat.engines.quantisation import UNPACKED, quantisation
from tuichat.engines.transformers_cache import TransformersCache, cache_kind
from tuichat.engines.transformers_loading import is_out_of_memory, load_config, load_model, load_skeleton
from tuichat.engines.transformers_sizes import ModuleLayout
from tuichat.engines.transformers_tokenizer import CheckpointEngine, CheckpointVocabulary
from tuichat.engines.transformers_vision import TransformersVision
from tuichat.engines.vision import Cell, Locate
from tuichat.language.errors import ModelError

_CPU_BATCH = 64
_GPU_BATCH = 512
_GPU_SEQUENCES = 16
_BATCH_CONTEXTS = 2  # the rows of a batch share nothing, so together they may hold this many contexts
_OVERFLOW_FLOAT16 = ("gemma", "glm4", "plamo")


def usable_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return (
        ["mps"]
        if torch.backends.mps.is_available()
        else [f"cuda:{n}" for n in range(count) if _is_built_for(n)]
    )


def _is_built_for(index: int) -> bool:
    """torch counts a card for which it has no kernels, and fails on it only at the first pass.

    An "sm" kernel runs on later cards of its own major version, and a "compute" one on any later card.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability(index)
    return not built or any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    )


def _cards() -> list[Card]:
    known = {card.name: card for card in hardware.installed_cards()} if torch.version.hip is None else {}

    def measured(name: str) -> Card:
        if name in known and (name == "mps" or not known[name].is_integrated):
            return known[name]
        return Card(name, *torch.cuda.mem_get_info(name), is_integrated=name in known)

    return [measured(name) for name in usable_gpus()]


def _dtype(cards: Collection[str], parameters: int, family: str) -> torch.dtype:
    if "mps" in cards:
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    if cards:
        oldest = min(torch.cuda.get_device_capability(name)[0] for name in cards)
        # An older card computes bfloat16 too, at the speed of float32.
        return torch.bfloat16 if oldest >= 8 or family.startswith(_OVERFLOW_FLOAT16) else torch.float16
    # Most CPUs run float32 several times faster.
    return torch.float32 if 4 * parameters < 0.6 * hardware.total_memory() else torch.bfloat16


def _settle_rope(config: Any, context: int) -> None:
    """Phi changes its position encoding once a text grows long, which would spoil all that is cached."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > rope["original_max_position_embeddings"]:
        rope["short_factor"] = rope["long_factor"]


def _repeat_last(values: Sequence[int], width: int) -> list[int]:
    return [*values] + [values[-1]] * (width - len(values))


class TransformersEngine(CheckpointEngine):
    name = "transformers"
    cache: TransformersCache
    vision: TransformersVision | None = None

    def __init__(
        self,
        folder: Path,
        device: str | None = None,
        context: int | None = None,
        adapter: Path | None = None,
        processor: Locate | None = None,
    ) -> None:
        """`adapter` is the folder of a LoRA for this checkpoint. By default, any that lies beside it."""
        super().__init__()
        hardware.pick_device(device, usable_gpus(), self.name, hardware.torch_fix())
        self._cpu = CpuShare()
        config = load_config(folder)
        adapter = applied_adapter(folder, adapter)
        self.take_vocabulary(CheckpointVocabulary(folder, config, adapter))
        self._sees = bool(processor) and not is_for_text_alone(folder, adapter)
        self.notes = self._place(folder, config, adapter, device, context)
        parameters = inspect.signature(self._model.forward).parameters
        self._keeps_logits = "logits_to_keep" in parameters
        if "cache" not in parameters:
            raise ModelError(f"{folder} keeps its state in a way that tuichat cannot use. Use a GGUF of it.")
        self._takes_positions = "position_ids" in parameters
        if processor and "mm_encoder_outputs" in parameters:
            self.vision = TransformersVision(processor, self.vocabulary, self._model, self._input)
        self.cache = TransformersCache(cache_kind(DynamicCache(config=config)))
        self.can_truncate = self.cache.kind == "attention"
        if self.cache.kind == "recurrent":  # the model may still make a cache of another design
            with self._running():
                self.cache.kind = cache_kind(self._model(self._tensor([[0]]), use_cache=True).cache)
        if self.cache.kind == "opaque" or not self._takes_positions:
            self.sequences = 1
        # transformers' first-generation Mamba layer forgets its state when given several tokens at once.
        if any(hasattr(layer, "dt_proj") and hasattr(layer, "A_log") for layer in self._model.modules()):
            self.batch = self.sequences = 1

    def _place(
        self, folder: Path, config: Any, adapter: Path | None, device: str | None, context: int | None
    ) -> list[str]:
        """Loads the model where there is room. Returns the notes on that."""
        layout, method = ModuleLayout(load_skeleton(folder, config, self._sees)), quantisation(folder)
        cards = [] if hardware.checked_device(device) == "cpu" else _cards()
        is_packed = method == "bitsandbytes"
        width = (
            sum(file.stat().st_size for file in weight_files(folder)) / layout.parameters if is_packed else 2
        )
        may_offload = not (is_packed or adapter or any(card.is_integrated for card in cards))
        sizes = layout.sizes(width, _GPU_BATCH, may_offload, on_card=bool(cards))
        load = partial(self._load, folder, config, adapter, layout)
        placement = load_placed(load, sizes, cards, device, context)
        notes = placement_notes(placement, cards, device, hardware.torch_fix())
        self.gpu_unused = bool(notes and not placement.cards)
        if method in UNPACKED:
            notes.append(f"Its {method} weights are unpacked as they load; a GGUF would take less memory.")
        if adapter == folder:
            notes.append("The LoRA adapter beside its weights is applied.")
        return notes

    def _load(
        self, folder: Path, config: Any, adapter: Path | None, layout: ModuleLayout, placement: Placement
    ) -> None:
        self.device, self.context = str(placement), placement.context
        self._cards, self._input = list(placement.cards), placement.devices[-1]
        self.batch = _GPU_BATCH if self._cards else _CPU_BATCH
        self.sequences = _GPU_SEQUENCES if self._cards else Engine.sequences
        config = copy.deepcopy(config)
        _settle_rope(config.get_text_config(decoder=True), self.context)
        dtype = _dtype(self._cards, layout.parameters, config.get_text_config(decoder=True).model_type)
        torch.set_num_threads(self._cpu.most)
        try:
            self._model = load_model(folder, config, dtype, layout.device_map(placement), adapter, self._sees)
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self._free()  # outside the handler, whose traceback holds the weights
        raise hardware.out_of_memory(self.device, self.context)

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        longest = max(len(feed.slot.tokens) + len(feed.tokens) for feed in feeds)
        if len(feeds) * longest > _BATCH_CONTEXTS * self.context:
            raise CacheFull
        logits: dict[Slot, Logits] = {}
        with self._running():
            self.cache.separate([feed.slot for feed in feeds])
            for group in self._groups(feeds):
                logits.update(zip([feed.slot for feed in group], self._run(group), strict=True))
        if self._model.dtype == torch.float16 and not all(
            np.isfinite(one[:, 0]).all() for one in logits.values()
        ):
            raise ModelError(
                f"This model's numbers overflow float16, and {self.device} has no native bfloat16. "
                "Use a GGUF of it, or --device cpu."
            )
        return [logits[feed.slot] for feed in feeds]

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with torch.inference_mode(), self._cpu as threads:
                if threads != torch.get_num_threads():
                    torch.set_num_threads(threads)
                yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise ModelError(f"transformers failed to run the model: {error}") from error
            traceback.clear_frames(error.__traceback__)  # they hold the pass's tensors
            self._free()
            raise hardware.out_of_memory(self.device, self.context) from None

    def _groups(self, feeds: Sequence[Feed]) -> list[list[Feed]]:
        """The feeds that share a forward pass: all, unless padding them to one length costs more than a pass.

        A recurrent layer would take padding into its state, so there the lengths must be equal.
        """
        most_padding = self.batch // 2 if self.can_truncate else 0
        groups: list[list[Feed]] = [[]]
        for feed in sorted(feeds, key=lambda feed: len(feed.tokens)):
            if sum(len(feed.tokens) - len(other.tokens) for other in groups[-1]) > most_padding:
                groups.append([])
            groups[-1].append(feed)
        return groups

    def _run(self, feeds: list[Feed]) -> list[Logits]:
        """The past is padded on the left, and the new tokens on the right."""
        slots, added = [feed.slot for feed in feeds], [len(feed.tokens) for feed in feeds]
        pasts, width = [len(slot.tokens) for slot in slots], max(added)
        arguments = {"cache": self.cache.take(slots), "use_cache": True}
        starts = [len(slot.tokens) - slot.lag for slot in slots]
        if self.vision and isinstance(cell := feeds[0].tokens[0], Cell):
            arguments |= self.vision.arguments(cell.tile, pasts[0], starts[0])
        else:
            arguments["input_ids"] = self._tensor([_repeat_last(feed.tokens, width) for feed in feeds])
            if self._takes_positions:
                runs = (range(start, start + count) for start, count in zip(starts, added, strict=True))
                arguments["position_ids"] = self._tensor([_repeat_last(run, width) for run in runs])
        if min(pasts) < max(pasts):
            places = torch.arange(max(pasts) + width, device=self._input)
            arguments["attention_mask"] = (places >= max(pasts) - self._tensor(pasts)[:, None]).long()
        # The copy waits for a GPU even when no row is wanted, so that work never queues out of Stop's reach.
        first = min((len(feed.tokens) - feed.rows for feed in feeds if feed.rows), default=width - 1)
        if self._keeps_logits:
            arguments["logits_to_keep"] = width - first
        output = self._model(**arguments)
        self.cache.put(slots, output.cache, added)
        logits = output.logits[:, first - width :].to("cpu", torch.float32).numpy()
        ends = [count - first for count in added]
        return [own[end - feed.rows : end] for own, feed, end in zip(logits, feeds, ends, strict=True)]

    def _tensor(self, values: Sequence[object]) -> torch.Tensor:
        return torch.tensor(values, device=self._input)

    def memory(self) -> tuple[int, int] | None:
        if self.device == "mps":
            return torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
        each = [torch.cuda.mem_get_info(name) for name in self._cards]
        return (sum(total - free for free, total in each), sum(total for _, total in each)) if each else None

    def close(self) -> None:
        super().close()
        self.cache.clear()
        self._model = None
        self._free()

    def _free(self) -> None:
        gc.collect()
        for name in self._cards:
            if name == "mps":
                torch.mps.empty_cache()
            else:
                with torch.cuda.device(name):  # else this would take memory on the first GPU
                    torch.cuda.empty_cache()
