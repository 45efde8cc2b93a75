"""A safetensors checkpoint on transformers. Importing this module imports torch."""

import gc
import inspect
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from tuichat.engines import hardware
from tuichat.engines.base import Engine, Feed, Logits
from tuichat.engines.cache import CacheFull, Slot
from tuichat.engines.checkpoint import parameter_count
from tuichat.engines.cpu_share import CpuShare
from tuichat.engines.transformers_cache import TransformersCache, cache_kind
from tuichat.engines.transformers_loading import is_out_of_memory, load_config, load_model
from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
from tuichat.language.errors import ModelError

_CPU_BATCH = 64
_GPU_BATCH = 512
_GPU_SEQUENCES = 16
_BATCH_CONTEXTS = 2  # the rows of a batch share nothing, so together they may hold this many contexts


def usable_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return ["mps"] if torch.backends.mps.is_available() else [f"cuda:{index}" for index in range(count)]


def _settle_rope(config: Any, context: int) -> None:
    """Phi changes its position encoding once a text grows long, which would spoil all that is cached."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > rope["original_max_position_embeddings"]:
        rope["short_factor"] = rope["long_factor"]


def _repeat_last(values: Sequence[int], width: int) -> list[int]:
    return [*values] + [values[-1]] * (width - len(values))


class TransformersEngine(Engine):
    name = "transformers"
    cache: TransformersCache

    def __init__(self, folder: Path, device: str | None = None, context: int | None = None) -> None:
        super().__init__()
        self.device = hardware.pick_device(device, usable_gpus(), self.name, hardware.torch_fix())
        self.batch = _CPU_BATCH if self.device == "cpu" else _GPU_BATCH
        self.sequences = Engine.sequences if self.device == "cpu" else _GPU_SEQUENCES
        self._cpu = CpuShare()
        config = load_config(folder)
        text_config = config.get_text_config(decoder=True)
        self.context = hardware.pick_context(context, getattr(text_config, "max_position_embeddings", None))
        _settle_rope(text_config, self.context)
        words = CheckpointVocabulary(folder, config)
        self._tokenizer = words.tokenizer
        self.vocabulary = words.tokenizer.vocabulary()
        self.control_tokens = words.tokenizer.control
        self.chat_template = words.template
        self.template_variables = words.variables
        self.bos = words.bos
        self._model = self._load(folder, config)
        parameters = inspect.signature(self._model.forward).parameters
        self._keeps_logits = "logits_to_keep" in parameters
        if "cache" not in parameters:
            raise ModelError(f"{folder} keeps its state in a way that tuichat cannot use. Use a GGUF of it.")
        self._takes_positions = "position_ids" in parameters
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

    def _load(self, folder: Path, config: Any) -> Any:
        torch.set_num_threads(self._cpu.most)
        try:
            return load_model(folder, config, self._dtype(parameter_count(folder))).to(self.device)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self._free()  # outside the handler, whose traceback holds the weights
        raise hardware.out_of_memory(self.device, self.context)

    def _dtype(self, parameters: int) -> torch.dtype:
        if self.device.startswith("cuda"):
            return torch.bfloat16 if torch.cuda.get_device_capability(self.device)[0] >= 8 else torch.float16
        if self.device == "mps":
            return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
        # Most CPUs run float32 several times faster. Past its memory a process is killed without a word.
        memory = hardware.total_memory()
        if memory is None or 4 * parameters < 0.6 * memory:
            return torch.float32
        if 2 * parameters > memory:
            raise MemoryError
        return torch.bfloat16

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return self._tokenizer.tokenize(pieces)

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        longest = max(len(feed.slot.tokens) + len(feed.tokens) for feed in feeds)
        if len(feeds) * longest > _BATCH_CONTEXTS * self.context:
            raise CacheFull
        logits: dict[Slot, Logits] = {}
        with self._running():
            self.cache.separate([feed.slot for feed in feeds])
            for group in self._groups(feeds):
                logits.update(zip([feed.slot for feed in group], self._run(group), strict=True))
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
        if self._takes_positions:
            arguments["position_ids"] = self._tensor(
                [
                    _repeat_last(range(past, past + count), width)
                    for past, count in zip(pasts, added, strict=True)
                ]
            )
        if min(pasts) < max(pasts):
            places = torch.arange(max(pasts) + width, device=self.device)
            arguments["attention_mask"] = (places >= max(pasts) - self._tensor(pasts)[:, None]).long()
        # The copy waits for a GPU even when no row is wanted, so that work never queues out of Stop's reach.
        first = min((len(feed.tokens) - feed.rows for feed in feeds if feed.rows), default=width - 1)
        if self._keeps_logits:
            arguments["logits_to_keep"] = width - first
        tokens = self._tensor([_repeat_last(feed.tokens, width) for feed in feeds])
        output = self._model(input_ids=tokens, **arguments)
        self.cache.put(slots, output.cache, added)
        logits = output.logits[:, first - width :].to("cpu", torch.float32).numpy()
        ends = [count - first for count in added]
        return [own[end - feed.rows : end] for own, feed, end in zip(logits, feeds, ends, strict=True)]

    def _tensor(self, values: Sequence[object]) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def memory(self) -> tuple[int, int] | None:
        if self.device == "mps":
            return torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
        if self.device == "cpu":
            return None
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free, total

    def close(self) -> None:
        super().close()
        self.cache.clear()
        self._model = None
        self._free()

    def _free(self) -> None:
        gc.collect()
        if self.device == "mps":
            torch.mps.empty_cache()
        elif self.device != "cpu":
            with torch.cuda.device(self.device):  # else this would take memory on the first GPU
                torch.cuda.empty_cache()
