"""Pictures in a prompt's tokens.

A model's vision encoder turns a picture into one or more tiles, each a run of embeddings. Each embedding
stands among the tokens as a `Cell`: a negative number made from the picture's hash. So the prefix cache,
forks and token counts treat a picture as they treat text.

Invariants:
- Two cells are equal only if they are the same part of the same picture.
- A feed is all text, or cells of one tile. A feed of cells has its step to itself.
- No slot is cut, and no snapshot is taken, inside a tile: under M-RoPE its cells share one position.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tuichat.language.errors import ModelError
from tuichat.language.images import Picture
from tuichat.masks.vocabulary import Vocabulary

Locate = Callable[[], Path]  # gives the projector or the processor's folder, which it may have to fetch

_MOST_ASPECT = 200  # a longer strip runs past an encoder's positions, at which llama.cpp aborts
_MOST_LAYOUTS = 128
_MOST_ENCODED = 16_384  # cells


class Cell(int):
    tile: "Tile"
    index: int  # in its tile


@dataclass(frozen=True)
class Tile:
    image: Picture
    number: int  # it differs between the tiles of a picture
    size: int  # in cells
    span: int  # in positions, which under M-RoPE are fewer
    is_whole: bool  # it must be read in one pass, as when its cells attend both ways

    def cells(self) -> list[Cell]:
        first = (int(self.image.digest, 16) << 64) + (self.number << 32)
        cells = [Cell(-1 - first - index) for index in range(self.size)]
        for index, cell in enumerate(cells):
            cell.tile, cell.index = self, index
        return cells


def feed_size(tokens: Sequence[int], start: int, most: int) -> int:
    """How many tokens from `start` make one feed. Only a tile that must be read whole exceeds `most`."""
    if isinstance(cell := tokens[start], Cell):
        left = cell.tile.size - cell.index
        return left if cell.tile.is_whole else min(left, most)
    text = tokens[start : start + most]
    return next((count for count, token in enumerate(text) if token < 0), len(text))


def outside_tile(tokens: Sequence[int], length: int) -> int:
    """`length`, or the start of the tile that it would cut."""
    last = tokens[length - 1] if length else None
    return length - 1 - last.index if isinstance(last, Cell) and not _ends_tile(last) else length


def lag(tokens: Iterable[int]) -> int:
    """How many fewer positions than tokens their finished tiles take."""
    return sum(one.tile.size - one.tile.span for one in tokens if isinstance(one, Cell) and _ends_tile(one))


def _ends_tile(cell: Cell) -> bool:
    return cell.index == cell.tile.size - 1


class Vision(ABC):
    """An engine's vision encoder. It loads at the first picture, so that a chat with none pays nothing."""

    placeholder = ""  # what the chat template writes for a picture, if anything

    def __init__(self, locate: Locate, vocabulary: Vocabulary) -> None:
        self.encoded_tiles = 0
        self.pieces = lru_cache(_MOST_LAYOUTS)(self._pieces)
        self._locate, self._vocabulary = locate, vocabulary
        self._encoded: dict[Tile, Any] = {}  # the least recently used first

    @abstractmethod
    def _lay_out(self, image: Picture) -> list[int]:
        """The picture's cells, among the tokens that the model expects around them. Encodes nothing."""

    @abstractmethod
    def _encode(self, tile: Tile) -> Any: ...

    def close(self) -> None:
        self._encoded.clear()

    def _pieces(self, image: Picture) -> tuple[str | int, ...]:
        """What replaces the `placeholder`. Whitespace is text, since it may join other text in one token."""
        if max(image.width, image.height) > _MOST_ASPECT * min(image.width, image.height):
            raise ModelError(f"{image.name} is over {_MOST_ASPECT} times as long as it is wide. Crop it.")
        spelled = self._vocabulary.tokens
        return tuple(
            spelled[token].decode() if token >= 0 and spelled[token].isspace() else token
            for token in self._lay_out(image)
        )

    def encoded(self, tile: Tile) -> Any:
        """Kept for a while, so that a picture after other text than before need only be read again."""
        encoded = self._encoded.pop(tile, None)
        if encoded is None:
            encoded = self._encode(tile)
            self.encoded_tiles += 1
        while self._encoded and tile.size + sum(one.size for one in self._encoded) > _MOST_ENCODED:
            del self._encoded[next(iter(self._encoded))]
        self._encoded[tile] = encoded
        return encoded
