"""Reads a GGUF's metadata and its tensors' sizes. The gguf package takes seconds over a vocabulary."""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tuichat.language.errors import ModelError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_TEXT, _ARRAY = 8, 9
_LONGEST_ARRAY = 4096  # a longer one belongs to the vocabulary
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


class UnreadableGguf(ModelError):
    """The file may be another program's, so the advice is never to delete it."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"llama.cpp cannot run {path} ({cause}). The file is damaged, newer than this llama.cpp, or made "
            "for another program: run one of Ollama's with -m ollama:NAME. Otherwise upgrade "
            "llama-cpp-python, or use another GGUF of the model."
        )


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]  # an array of texts, or a long one, stands as its length
    tensors: dict[str, int]  # the bytes of each

    @property
    def is_adapter(self) -> bool:
        return self.metadata.get("general.type") == "adapter"


def part_names(name: str) -> list[str]:
    """The files of the GGUF that `name` is a part of. One that is not split has one."""
    count = int(part[1]) if (part := _PART.search(name)) else 0
    return [_PART.sub(f"-{number:05}-of-{count:05}", name) for number in range(1, count + 1)] or [name]


def gguf_parts(first: Path) -> list[Path]:
    return [first.with_name(name) for name in part_names(first.name)]


def read_header(path: Path, checks_end: bool = True) -> Header:
    """`checks_end` also finds a cut within the last tensor, at the cost of importing gguf."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise ModelError(
                    f"{path} is a Git LFS pointer, not the model itself. Fetch it with git lfs pull."
                )
            if not start.startswith(b"GGUF"):
                raise UnreadableGguf(path, "it does not start as a GGUF file does")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Parser(data).header(checks_end)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except EOFError as error:
        raise UnreadableGguf(path, "it is cut short") from error
    except (struct.error, LookupError, TypeError, ArithmeticError) as error:
        raise UnreadableGguf(path, "its header is not whole") from error


def _size(kind: int, count: int) -> int:
    from gguf.constants import GGML_QUANT_SIZES

    values, size = GGML_QUANT_SIZES.get(cast(Any, kind), (count or 1, 1))
    return count // values * size


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 0

    def header(self, checks_end: bool) -> Header:
        _, _, tensor_count, key_count = self._numbers("IIQQ")
        metadata = {self._text(): self._value(*self._numbers("I")) for _ in range(key_count)}
        starts = sorted(self._tensor() for _ in range(tensor_count))
        alignment = metadata.get("general.alignment", 32)
        length = len(self._data) - -(-self._at // alignment) * alignment
        if starts and starts[-1][0] + (_size(*starts[-1][2:]) if checks_end else 1) > length:
            raise EOFError
        # Each runs to the start of the next, so that a type that is newer than this code has a size too.
        ends = [*(start for start, *_ in starts[1:]), length]
        return Header(
            metadata, {name: end - start for (start, name, *_), end in zip(starts, ends, strict=False)}
        )

    def _tensor(self) -> tuple[int, str, int, int]:
        """Its offset, its name, its type and its number of values."""
        name = self._text()
        [dimensions] = self._numbers("I")
        *shape, kind, offset = self._numbers(f"{min(dimensions, 4)}QIQ")
        return offset, name, kind, math.prod(shape)

    def _value(self, kind: int) -> Any:
        if kind == _TEXT:
            return self._text()
        if kind != _ARRAY:
            return self._numbers(_NUMBERS[kind])[0]
        kind, count = self._numbers("IQ")
        if kind == _TEXT:
            data, at, length = self._data, self._at, _LENGTH.unpack_from
            for _ in range(count):
                at += 8 + length(data, at)[0]
            self._at = at
        elif count > _LONGEST_ARRAY:
            self._at += count * struct.calcsize(_NUMBERS[kind])
        else:
            return list(self._numbers(f"{count}{_NUMBERS[kind]}"))
        return count

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _text(self) -> str:
        [length] = self._numbers("Q")
        if self._at + length > len(self._data):
            raise EOFError
        self._at += length
        return self._data[self._at - length : self._at].decode(errors="replace")
