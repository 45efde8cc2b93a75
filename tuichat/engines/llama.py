"""A GGUF file on llama.cpp, with all its sequences in one KV cache."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tuichat.engines import llama_library
from tuichat.engines.base import Engine, Feed, Logits
from tuichat.engines.cache import Slot
from tuichat.engines.cpu_share import CpuShare
from tuichat.engines.devices import load_placed, placement_notes
from tuichat.engines.gguf_header import UnreadableGguf
from tuichat.engines.gguf_trial import checked_header
from tuichat.engines.hardware import checked_device, out_of_memory, pick_device
from tuichat.engines.llama_attention import is_transposable
from tuichat.engines.llama_cache import LlamaCache
from tuichat.engines.llama_sizes import EXPERTS, MOST_STATES, gguf_sizes
from tuichat.engines.llama_tokenizer import GgufVocabulary
from tuichat.engines.llama_vision import WHOLE_TILE, LlamaVision
from tuichat.engines.placement import Placement
from tuichat.engines.sampling import own_sampling
from tuichat.engines.vision import Cell, Locate
from tuichat.language.errors import ModelError
from tuichat.threads import Cancelled

_GPU_BATCH = 512
_TILE = 64  # on a CPU, flash attention is several times as fast for a feed of at least this many tokens
_TILE_BYTES, _MOST_TILES = 2 << 30, 8  # a smaller model reads more tiles in a pass, and Stop waits no longer
_GPU_SEQUENCES = 16
_IDS = 32  # they cost an attention model nothing, and let its idle slots stay resident
_NO_ROOM = 1
_NO_MEMORY = re.compile(r"out of memory|(failed|unable) to allocate|insufficient memory", re.IGNORECASE)


def llama_device(asked: str | None) -> None:
    pick_device(asked, list(llama_library.gpus()), "llama.cpp", llama_library.gpu_fix())


def _place(options: Any, placement: Placement, gpus: Sequence[llama_library.Gpu]) -> list[object]:
    """Sets the model's options. Returns what they point to, which must outlive the model."""
    devices = (ctypes.c_void_p * (len(gpus) + 1))(*(gpu.handle for gpu in gpus))
    counts = [float(count) for count in placement.cards.values()]
    shares = (ctypes.c_float * max(llama_library.library().llama_max_devices(), len(counts)))(*counts)
    options.devices, options.n_gpu_layers = ctypes.addressof(devices), int(sum(counts))
    options.tensor_split = ctypes.cast(shares, type(options.tensor_split))
    if not (gpus and placement.offloaded):
        return [devices, shares]
    layers = "|".join(map(str, range(placement.offloaded)))
    pattern = ctypes.create_string_buffer(rf"blk\.({layers})\.{EXPERTS}".encode())
    # Pairs of a pattern and a kind of buffer, with an empty pair last.
    overrides = (ctypes.c_void_p * 4)(ctypes.addressof(pattern), llama_library.cpu_buffer_type())
    options.tensor_buft_overrides = ctypes.addressof(overrides)
    return [devices, shares, pattern, overrides]


class LlamaEngine(Engine):
    name = "llama.cpp"
    cache: LlamaCache
    vision: LlamaVision | None = None

    def __init__(
        self,
        path: Path,
        device: str | None = None,
        context: int | None = None,
        cancelled: Callable[[], bool] = bool,
        projector: Locate | None = None,
    ) -> None:
        super().__init__()
        self._llama = llama_library.library()
        self._path, self._projector = path, projector
        self._model: Any = None
        self._context: Any = None
        self._batch: Any = None
        self._cpu = CpuShare()
        self._threads = self._cpu.most
        llama_device(device)
        header = checked_header(path)
        self.sampling = own_sampling(header.metadata)
        cards = [] if checked_device(device) == "cpu" else llama_library.cards()
        try:
            sizes = gguf_sizes(path, header, _GPU_BATCH if cards else _TILE)
        except (LookupError, TypeError, ValueError) as error:
            raise UnreadableGguf(path, "its header is not that of a model") from error
        placement = load_placed(partial(self._load, cancelled), sizes, cards, device, context)
        self.notes = placement_notes(placement, cards, device, llama_library.gpu_fix())
        self.gpu_unused = bool(self.notes and not placement.cards)
        if projector:
            gpu = self._gpus[0].handle if self._gpus else None
            self.vision = LlamaVision(projector, self.vocabulary, self._model, gpu, self._cpu.most)

    def _load(self, cancelled: Callable[[], bool], placement: Placement) -> None:
        self.device, self.context = str(placement), placement.context
        self._gpus = [llama_library.gpus()[name] for name in placement.cards]
        self.sequences = _GPU_SEQUENCES if self._gpus else Engine.sequences
        try:
            self._load_model(placement, cancelled)
            self._make_context()
            self._warm_up()
        except BaseException:
            self._unload()
            raise

    def _load_model(self, placement: Placement, cancelled: Callable[[], bool]) -> None:
        llama = self._llama
        options = llama.llama_model_default_params()
        self._pointed_to = _place(options, placement, self._gpus)
        options.progress_callback = llama.llama_progress_callback(lambda share, _: not cancelled())
        llama_library.errors.clear()
        model = llama.llama_model_load_from_file(os.fsencode(self._path), options)
        if not model:
            raise Cancelled() if cancelled() else self._load_failure()
        self._words = GgufVocabulary(model)
        self._model = model
        if llama.llama_model_has_encoder(model) or llama.llama_model_is_diffusion(model):
            raise self._no_chat_model()
        self.can_truncate = not (llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))
        self.vocabulary = self._words.tokenizer.vocabulary()
        self.control_tokens = self._words.tokenizer.control
        self.chat_template = self._words.template
        self.template_variables = self._words.variables
        self.bos = self._words.bos
        self._width = len(self._words.tokenizer.tokens)

    def _make_context(self) -> None:
        llama = self._llama
        window = llama.llama_model_n_swa(self._model)
        self.window = window if window < self.context else 0
        # A sliding window's cache holds a whole batch besides, so that is kept short.
        tiles = 1 if self.window else min(_MOST_TILES, _TILE_BYTES // llama.llama_model_size(self._model))
        self.batch = _GPU_BATCH if self._gpus else _TILE * max(1, tiles)
        self.long_read = 0 if self._gpus else _TILE
        self._options = options = llama.llama_context_default_params()
        options.n_batch = options.n_ubatch = max(self.batch, WHOLE_TILE if self._projector else 0)
        options.n_outputs_max = self.batch
        options.n_ctx = max(self.context, options.n_batch)
        options.n_seq_max = self._id_count()
        self.sequences = min(self.sequences, options.n_seq_max)
        options.kv_unified = True  # else each sequence gets only a share of the context, and forks copy
        options.swa_full = False  # llama.cpp's default gives sliding-window layers the whole context
        options.n_threads = options.n_threads_batch = self._threads
        options.no_perf = True
        self._context = llama.llama_init_from_model(self._model, options)
        if not self._context:
            raise self._load_failure()
        if not llama.llama_get_memory(self._context):
            raise self._no_chat_model()
        self._batch = llama.llama_batch_ext_init(self._context)
        self.cache = LlamaCache(self._context, self.window, not self.can_truncate)

    def _switch_attention(self) -> None:
        """With no memory for a second context, the first stays for good."""
        llama, options = self._llama, self._options
        off, on = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED, llama.LLAMA_FLASH_ATTN_TYPE_AUTO
        options.flash_attn_type = off if self.cache.is_flash else on
        options.n_threads = options.n_threads_batch = self._threads
        if not (context := llama.llama_init_from_model(self._model, options)):
            llama_library.errors.clear()
            self.cache.can_switch = False
            return
        self.cache.switch(context)
        self._free_context()
        self._context, self._batch = context, llama.llama_batch_ext_init(context)

    def _id_count(self) -> int:
        """llama.cpp sets aside a recurrent state and a whole sliding window for each sequence id."""
        if 0 < 2 * self.window < self.context:  # the windows take at most half of what the context would
            return max(2, min(MOST_STATES, self.context // (2 * self.window)))
        return _IDS if self.can_truncate else MOST_STATES

    def _warm_up(self) -> None:
        """Pages the weights in before the first reply, and finds damage that loading does not."""
        slot = self.new()
        if not np.isfinite(self.step([Feed(slot, self.tokenize(["a"])[:1], 1)])).any():
            raise UnreadableGguf(self._path, "its weights give no numbers")
        self.cache.can_switch = not self._gpus and is_transposable(self.cache.whole(slot).state)
        self.free(slot)
        self.evaluated_tokens = self.forward_passes = 0

    def _load_failure(self) -> ModelError:
        if _NO_MEMORY.search(" ".join(llama_library.errors)):
            return out_of_memory(self.device, self.context)
        cause = next(iter(llama_library.errors), "it does not load")
        return UnreadableGguf(self._path, re.sub(r"^(\w+: |error loading model: )+", "", cause)[:200])

    def _no_chat_model(self) -> ModelError:
        return ModelError(f"{self._path} is not a model that continues text. Choose a chat model with -m.")

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return self._words.tokenizer.tokenize(pieces)

    def fork(self, source: Slot, length: int) -> Slot:
        slot = super().fork(source, length)
        if not self.cache.unshare_window(slot):
            self._empty(slot)
        return slot

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        llama, slots = self._llama, [feed.slot for feed in feeds]
        if self.cache.review({*slots, *self.busy}, sum(len(feed.tokens) for feed in feeds)):
            self._switch_attention()
        self._fill_batch(feeds, self.cache.ids_for_step(slots))
        with self._cpu as threads:
            if threads != self._threads:
                llama.llama_set_n_threads(self._context, threads, threads)
                self._threads = threads
            while status := llama.llama_process(self._context, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch):
                if status != _NO_ROOM:
                    raise self._decode_failure(status)
                llama_library.errors.clear()
                self.cache.make_room(slots)
        if count := sum(feed.rows for feed in feeds):
            # A copy, since the next pass overwrites llama.cpp's own.
            data = ctypes.string_at(llama.llama_get_logits(self._context), 4 * count * self._width)
        else:
            llama.llama_synchronize(self._context)  # work would else queue up on a GPU, out of Stop's reach
            data = b""
        logits, start = [], 0
        for feed in feeds:
            logits.append(np.ndarray((feed.rows, self._width), np.float32, data, start))
            start += logits[-1].nbytes
        return logits

    def _fill_batch(self, feeds: Sequence[Feed], ids: list[int]) -> None:
        llama, batch = self._llama, self._batch
        llama.llama_batch_ext_clear(batch)
        if self.vision:
            first = feeds[0].tokens[0]
            llama.llama_set_causal_attn(self._context, not (isinstance(first, Cell) and first.tile.is_whole))
            if isinstance(first, Cell):
                self.vision.add(batch, ids[0], feeds[0].slot, first, len(feeds[0].tokens))
                return
        for (slot, tokens, rows), sequence_id in zip(feeds, ids, strict=True):
            start = len(slot.tokens) - slot.lag
            for offset, token in enumerate(tokens):
                index = llama.llama_batch_ext_add_token(batch, sequence_id, token)
                if index < 0:
                    raise ModelError(f"llama.cpp did not take token {token} into its batch (status {index}).")
                llama.llama_batch_ext_set_pos(batch, index, ctypes.c_int32(start + offset))
                if offset >= len(tokens) - rows:
                    llama.llama_batch_ext_set_output_logits(batch, index, True)

    def _decode_failure(self, status: int) -> ModelError:
        cause = " ".join(llama_library.errors)
        llama_library.errors.clear()
        if status == -2 or _NO_MEMORY.search(cause):
            return out_of_memory(self.device, self.context)
        return ModelError(f"llama.cpp failed to run the model (status {status}): {cause[-300:]}")

    def memory(self) -> tuple[int, int] | None:
        each = [gpu.memory() for gpu in self._gpus]
        return (sum(used for used, _ in each), sum(total for _, total in each)) if each else None

    def close(self) -> None:
        super().close()
        self._unload()

    def _free_context(self) -> None:
        batch, context, self._batch, self._context = self._batch, self._context, None, None
        if batch:
            self._llama.llama_batch_ext_free(batch)
        if context:
            self._llama.llama_free(context)

    def _unload(self) -> None:
        self._free_context()
        model, self._model = self._model, None
        if model:
            self._words.close()
            self._llama.llama_model_free(model)
