"""A safetensors checkpoint on transformers. Importing this module imports torch."""

import gc
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from tuichat.engines import hardware
from tuichat.engines.base import Engine, Logits
from tuichat.engines.checkpoint import parameter_count
from tuichat.engines.transformers_loading import is_out_of_memory, load_config, load_model
from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
from tuichat.language.errors import ContextError, ModelError

_CPU_BATCH = 64
_GPU_BATCH = 512
_ATTENTION = (DynamicLayer, DynamicSlidingWindowLayer)


def usable_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return ["mps"] if torch.backends.mps.is_available() else [f"cuda:{index}" for index in range(count)]


def _settle_rope(config: Any, context: int) -> None:
    """Phi changes its position encoding once a text grows long, which would spoil all that is cached."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > rope["original_max_position_embeddings"]:
        rope["short_factor"] = rope["long_factor"]


class TransformersEngine(Engine):
    name = "transformers"

    def __init__(self, folder: Path, device: str | None = None, context: int | None = None) -> None:
        super().__init__()
        self.device = hardware.pick_device(device, usable_gpus(), self.name, hardware.torch_fix())
        self.batch = _CPU_BATCH if self.device == "cpu" else _GPU_BATCH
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
        self._cache: Any = None
        parameters = inspect.signature(self._model.forward).parameters
        self._keeps_logits = "logits_to_keep" in parameters
        if "cache" not in parameters:
            raise ModelError(f"{folder} keeps its state in a way that tuichat cannot use. Use a GGUF of it.")
        self.rewinds = all(type(layer) in _ATTENTION for layer in DynamicCache(config=config).layers)
        # transformers' first-generation Mamba layer forgets its state when given several tokens at once.
        if any(hasattr(layer, "dt_proj") and hasattr(layer, "A_log") for layer in self._model.modules()):
            self.batch = 1

    def _load(self, folder: Path, config: Any) -> Any:
        torch.set_num_threads(hardware.thread_count())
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

    def _forward(self, tokens: list[int], rows: int) -> Logits:
        if self._model is None:
            raise ModelError("The model has been closed.")
        if len(self.cached) + len(tokens) > self.context:
            raise ContextError(f"The text does not fit in {self.context} tokens. Raise --context.")
        try:
            return self._run(tokens, rows)
        except Exception as error:
            if not is_out_of_memory(error):
                raise ModelError(f"transformers failed to run the model: {error}") from error
        self._cache = None
        self._free()
        raise hardware.out_of_memory(self.device, self.context)

    @torch.inference_mode()
    def _run(self, tokens: list[int], rows: int) -> Logits:
        if self._cache is None and self.rewinds:
            # Made without the config, it keeps what a sliding window has passed, which a rewind needs.
            self._cache = DynamicCache()
        arguments = {"cache": self._cache, "use_cache": True}
        if self._keeps_logits:
            arguments["logits_to_keep"] = max(rows, 1)  # 0 would mean all
        output = self._model(input_ids=torch.tensor([tokens], device=self.device), **arguments)
        self._cache = output.cache
        # The copy waits for a GPU even when no row is wanted, so that work never queues out of Stop's reach.
        logits: Logits = output.logits[0, -max(rows, 1) :].to("cpu", torch.float32).numpy()
        return logits if rows else np.empty((0, logits.shape[1]), np.float32)

    @torch.inference_mode()
    def _rewind(self, keep: int) -> int:
        if keep and self.rewinds:
            self._cache.crop(keep - len(self.cached))
            return keep
        self._cache = None
        return 0

    def memory(self) -> tuple[int, int] | None:
        if self.device == "mps":
            return torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
        if self.device == "cpu":
            return None
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free, total

    def close(self) -> None:
        self.cached.clear()
        self._model = self._cache = None
        self._free()

    def _free(self) -> None:
        gc.collect()
        if self.device == "mps":
            torch.mps.empty_cache()
        elif self.device != "cpu":
            with torch.cuda.device(self.device):  # else this would take memory on the first GPU
                torch.cuda.empty_cache()
