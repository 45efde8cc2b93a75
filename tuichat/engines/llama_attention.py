"""Chooses between llama.cpp's two kinds of attention on a CPU. A context is made for one of them.

Flash attention visits only a token's own sequence, so it suits short contexts and unrelated prompts. Plain
attention visits every cell up to the last in use, whoever owns it, but takes half as long for each. That
suits one long chat, and the forks of one long prompt.

Costs are counted in visits by plain attention of one token to one cell.
"""

import struct

import numpy as np
from numpy.typing import NDArray

State = NDArray[np.uint8]

COPY_COST = 16  # of copying a cell, or of making one in a new context
PADDING = 256  # plain attention rounds the cells up to this many
_FLASH_COST = 2

# A sequence's state has a header, a record for each cell, a second header, each layer's keys, and then each
# layer's values. These are their sizes, in bytes.
_HEADER, _CELL, _LAYER_HEADER = 16, 12, 12
_HALF = 1  # llama.cpp's number for float16


def flash_saving(lengths: list[int], cells: int) -> float:
    """For one token of sequences with these `lengths`, against plain attention over so many `cells`."""
    return cells + PADDING - _FLASH_COST * sum(lengths) / len(lengths)


def transposed(state: State) -> State:
    """A sequence's state for the other attention. Plain attention keeps each layer's values transposed."""
    [cells] = struct.unpack_from("=I", state.data, _HEADER - 4)
    flag, state = _HEADER + _CELL * cells, state.copy()
    is_plain, layers, key_size = struct.unpack_from("=II12xQ", state.data, flag)
    struct.pack_into("=I", state.data, flag, not is_plain)
    values = state[flag + _HEADER + layers * (_LAYER_HEADER + cells * key_size) :].reshape(layers, -1)
    width = (values.shape[1] - _LAYER_HEADER) // (2 * cells)
    headers = struct.pack("=iQ", _HALF, 2 * width), struct.pack("=iII", _HALF, 2, width)
    for layer in values:
        if layer[:_LAYER_HEADER].tobytes() != headers[is_plain]:
            raise ValueError("The state has an unknown form")
        layer[:_LAYER_HEADER] = list(headers[not is_plain])
        halves = layer[_LAYER_HEADER:].view(np.uint16)
        halves[:] = halves.reshape(width if is_plain else cells, -1).T.ravel()
    return state


def is_transposable(state: State) -> bool:
    """Only that of full attention is, with layers of one size. Other models keep to flash attention."""
    try:
        transposed(state)
    except (ArithmeticError, LookupError, ValueError, struct.error):
        return False
    return True
