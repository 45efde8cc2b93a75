"""A GGUF file on llama.cpp, through its batch API."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.engines import llama_library
from tuichat.engines.base import Engine, Logits
from tuichat.engines.gguf_trial import DamagedGguf, check_gguf
from tuichat.engines.hardware import out_of_memory, pick_context, pick_device, thread_count
from tuichat.engines.llama_tokenizer import GgufVocabulary
from tuichat.language.errors import ContextError, ModelError
from tuichat.threads import Cancelled

_GPU_BATCH = 512
_NO_MEMORY = re.compile(r"out of memory|(failed|unable) to allocate|insufficient memory", re.IGNORECASE)


def llama_device(asked: str | None) -> str:
    return pick_device(asked, list(llama_library.gpus()), "llama.cpp", llama_library.gpu_fix())


class LlamaEngine(Engine):
    name = "llama.cpp"

    def __init__(
        self,
        path: Path,
        device: str | None = None,
        context: int | None = None,
        cancelled: Callable[[], bool] = bool,
    ) -> None:
        super().__init__()
        self._llama = llama_library.library()
        self._path = path
        self._model: Any = None
        self._context: Any = None
        self.device = llama_device(device)
        self._gpu = llama_library.gpus().get(self.device)
        if self._gpu:
            self.batch = _GPU_BATCH
        self.context = pick_context(context, None)
        check_gguf(path)
        try:
            self._load_model(cancelled)
            self.context = pick_context(context, self._llama.llama_model_n_ctx_train(self._model))
            self._make_context()
            self._warm_up()
        except BaseException:
            self.close()
            raise

    def _load_model(self, cancelled: Callable[[], bool]) -> None:
        llama = self._llama
        options = llama.llama_model_default_params()
        devices = (ctypes.c_void_p * 2)(self._gpu.handle if self._gpu else None, None)
        options.devices = ctypes.addressof(devices)
        options.n_gpu_layers = -1 if self._gpu else 0
        options.progress_callback = llama.llama_progress_callback(lambda share, _: not cancelled())
        llama_library.errors.clear()
        model = llama.llama_model_load_from_file(os.fsencode(self._path), options)
        if not model:
            raise Cancelled() if cancelled() else self._load_failure()
        self._words = GgufVocabulary(model)
        self._model = model
        if llama.llama_model_has_encoder(model) or llama.llama_model_is_diffusion(model):
            raise self._no_chat_model()
        self.rewinds = not (llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))
        self.vocabulary = self._words.tokenizer.vocabulary()
        self.control_tokens = self._words.tokenizer.control
        self.chat_template = self._words.template
        self.template_variables = self._words.variables
        self.bos = self._words.bos
        self._width = len(self._words.tokenizer.tokens)

    def _make_context(self) -> None:
        llama = self._llama
        options = llama.llama_context_default_params()
        options.n_ctx = max(self.context, self.batch)
        options.n_batch = options.n_ubatch = self.batch
        options.n_threads = options.n_threads_batch = thread_count()
        options.swa_full = True  # else a sliding window forgets what a rewind needs
        options.no_perf = True
        if not self._gpu:  # on a CPU it is slower once the context fills, and sums in half precision
            options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        context = llama.llama_init_from_model(self._model, options)
        if not context:
            raise self._load_failure()
        self._room = self.batch
        self._batch = llama.llama_batch_init(self._room, 0, 1)
        for index in range(self._room):
            self._batch.n_seq_id[index] = 1
            self._batch.seq_id[index][0] = 0
        self._context = context
        self._memory = llama.llama_get_memory(context)
        if not self._memory:
            raise self._no_chat_model()

    def _warm_up(self) -> None:
        """Pages the weights in before the first reply, and finds damage that loading does not."""
        if not np.isfinite(self._forward(self.tokenize(["a"])[:1], 1)).any():
            raise DamagedGguf(self._path, "its weights give no numbers")
        self._rewind(0)

    def _load_failure(self) -> ModelError:
        if _NO_MEMORY.search(" ".join(llama_library.errors)):
            return out_of_memory(self.device, self.context)
        cause = next(iter(llama_library.errors), "it does not load")
        return DamagedGguf(self._path, re.sub(r"^(\w+: |error loading model: )+", "", cause)[:200])

    def _no_chat_model(self) -> ModelError:
        return ModelError(f"{self._path} is not a model that continues text. Choose a chat model with -m.")

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return self._words.tokenizer.tokenize(pieces)

    def _forward(self, tokens: list[int], rows: int) -> Logits:
        start, count = len(self.cached), len(tokens)
        if self._context is None:
            raise ModelError("The model has been closed.")
        if start + count > self.context:
            raise ContextError(f"The text does not fit in {self.context} tokens. Raise --context.")
        if count > self._room:
            raise ValueError(f"A batch holds {self._room} tokens, not {count}")
        batch = self._batch
        batch.n_tokens = count
        for index, token in enumerate(tokens):
            batch.token[index] = token
            batch.pos[index] = start + index
            batch.logits[index] = index >= count - rows
        if status := self._llama.llama_decode(self._context, batch):
            raise self._decode_failure(status)
        if not rows:
            if self._gpu:  # work would else queue up on the device, out of Stop's reach
                self._llama.llama_synchronize(self._context)
            return np.empty((0, self._width), np.float32)
        return np.ctypeslib.as_array(self._llama.llama_get_logits(self._context), (rows, self._width))

    def _decode_failure(self, status: int) -> ModelError:
        cause = " ".join(llama_library.errors)
        llama_library.errors.clear()
        if status == -2 or _NO_MEMORY.search(cause):
            return out_of_memory(self.device, self.context)
        return ModelError(f"llama.cpp failed to run the model (status {status}): {cause[-300:]}")

    def _rewind(self, keep: int) -> int:
        if self._context is None:
            return 0
        if keep and self.rewinds and self._llama.llama_memory_seq_rm(self._memory, 0, keep, -1):
            return keep
        self._llama.llama_memory_clear(self._memory, not self.rewinds)
        return 0

    def memory(self) -> tuple[int, int] | None:
        return self._gpu.memory() if self._gpu else None

    def close(self) -> None:
        self.cached.clear()
        context, model, self._context, self._model = self._context, self._model, None, None
        if context:
            self._llama.llama_batch_free(self._batch)
            self._llama.llama_free(context)
        if model:
            self._words.close()
            self._llama.llama_model_free(model)
