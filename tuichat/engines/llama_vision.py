"""A GGUF's projector, on llama.cpp's mtmd library. mtmd is shown only pictures, never a prompt's text."""

import ctypes
import os
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuichat.engines import llama_library
from tuichat.engines.cache import Slot
from tuichat.engines.gguf_header import UnreadableGguf, read_header
from tuichat.engines.vision import Cell, Locate, Tile, Vision
from tuichat.language.errors import ModelError
from tuichat.language.images import Picture
from tuichat.masks.vocabulary import Vocabulary

WHOLE_TILE = 512  # the most cells in a tile that attends both ways. A pass must have room for them
_MOST_BEGUN = 16


class _Embeddings(NamedTuple):
    rows: NDArray[np.float32]
    # Each row has four positions. They are its `offsets`, plus the tile's own position where it `moves`.
    offsets: NDArray[np.int32]
    moves: NDArray[np.int32]


class _Chunks(list[int]):
    """mtmd's runs of text and tiles for one picture. They are freed with this list."""


class LlamaVision(Vision):
    def __init__(self, locate: Locate, vocabulary: Vocabulary, model: Any, gpu: int | None, threads: int):
        super().__init__(locate, vocabulary)
        self._llama, self._mtmd = llama_library.library(), llama_library.mtmd()
        self._model, self._gpu, self._threads = model, gpu, threads
        self._context: Any = None
        self._begun: dict[Picture, _Chunks] = {}  # pictures with tiles still to encode, the oldest first

    def add(self, batch: Any, sequence_id: int, slot: Slot, first: Cell, count: int) -> None:
        """Adds `count` cells of one tile to a batch."""
        llama, (rows, offsets, moves) = self._llama, self.encoded(first.tile)
        positions = offsets + (len(slot.tokens) - slot.lag - first.index) * moves
        for place in range(first.index, first.index + count):
            row = llama.llama_embd(np.ctypeslib.as_ctypes(rows[place]), 1, rows.shape[1])
            if (index := llama.llama_batch_ext_add_embd(batch, sequence_id, row)) < 0:
                raise ModelError(f"llama.cpp did not take a picture into its batch (status {index}).")
            llama.llama_batch_ext_set_pos(batch, index, np.ctypeslib.as_ctypes(positions[place]))

    def close(self) -> None:
        super().close()
        context, self._context = self._context, None
        if context:
            self._mtmd.mtmd_free(context)

    def _load(self) -> None:
        mtmd, path = self._mtmd, self._locate()
        read_header(path)
        options = mtmd.mtmd_context_params_default()
        options.n_threads, options.print_timings = self._threads, False
        for gpu in dict.fromkeys([self._gpu, None]):  # the model may have left no room on its card
            options.use_gpu = options.warmup = bool(gpu)  # the warm-up takes the memory of a large picture
            options.device = gpu
            llama_library.errors.clear()
            self._context = mtmd.mtmd_init_from_file(os.fsencode(path), self._model, options)
            if self._context and mtmd.mtmd_decode_use_non_causal(self._context, None):
                self.close()  # only a loaded projector tells that it needs this limit
                options.image_max_tokens = WHOLE_TILE
                self._context = mtmd.mtmd_init_from_file(os.fsencode(path), self._model, options)
            if self._context:
                return
        raise UnreadableGguf(path, " ".join(llama_library.errors)[:200])

    def _split(self, image: Picture, with_pixels: bool = True) -> _Chunks:
        """Without pixels the chunks have their sizes, and cannot be encoded."""
        mtmd, size = self._mtmd, (image.width, image.height)
        if not self._context:
            self._load()
        # mtmd reads as many bytes as the size says, so the pixels are made to have that size.
        data = image.pixels().convert("RGB").resize(size).tobytes() if with_pixels else None
        bitmap = mtmd.mtmd_bitmap_init(
            *size, ctypes.cast(ctypes.c_char_p(data), ctypes.POINTER(ctypes.c_uint8))
        )
        chunks, held = _Chunks(), mtmd.mtmd_input_chunks_init()
        weakref.finalize(chunks, mtmd.mtmd_input_chunks_free, held)
        part = ctypes.pointer(mtmd.mtmd_input_part(None, bitmap))
        status = mtmd.mtmd_tokenize_from_parts(self._context, held, ctypes.pointer(part), 1, False)
        mtmd.mtmd_bitmap_free(bitmap)
        _check(status, image)
        chunks += (mtmd.mtmd_input_chunks_get(held, n) for n in range(mtmd.mtmd_input_chunks_size(held)))
        return chunks

    def _lay_out(self, image: Picture) -> list[int]:
        mtmd, tokens = self._mtmd, list[int]()
        for number, chunk in enumerate(self._split(image, with_pixels=False)):
            size = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                tokens += mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:size]
            else:
                is_whole = mtmd.mtmd_decode_use_non_causal(self._context, chunk)
                tokens += Tile(image, number, size, mtmd.mtmd_input_chunk_get_n_pos(chunk), is_whole).cells()
        if -1 in tokens:  # mtmd's sign for a token that the vocabulary lacks
            raise ModelError(f"{self._locate()} is the projector of another model. Put this one's there.")
        # Gemma 3's processor sets a picture off with blank lines, which mtmd leaves out.
        gap = self._vocabulary.tokenize(b"\n\n") if self.placeholder == "<start_of_image>" else []
        return [*gap, *tokens, *gap]

    def _encode(self, tile: Tile) -> _Embeddings:
        mtmd, chunks = self._mtmd, self._begun.pop(tile.image, None) or self._split(tile.image)
        if any(map(mtmd.mtmd_input_chunk_get_tokens_image, chunks[tile.number + 1 :])):
            self._begun = dict([*self._begun.items(), (tile.image, chunks)][-_MOST_BEGUN:])
        _check(mtmd.mtmd_encode_chunk(self._context, chunks[tile.number]), tile.image)
        shape = tile.size, self._llama.llama_model_n_embd_inp(self._model)
        rows = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._context), shape).copy()
        own = mtmd.mtmd_input_chunk_get_tokens_image(chunks[tile.number])

        def positions(start: int) -> NDArray[np.int32]:
            each = (mtmd.mtmd_image_tokens_get_decoder_pos(own, start, index) for index in range(tile.size))
            return np.array([(one.t, one.y, one.x, one.z) for one in each], np.int32)

        return _Embeddings(rows, positions(0), positions(1) - positions(0))


def _check(status: int, image: Picture) -> None:
    if status:
        cause = " ".join(llama_library.errors)[-200:]
        llama_library.errors.clear()
        raise ModelError(f"llama.cpp cannot read {image.name} (status {status}): {cause}")
