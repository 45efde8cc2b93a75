"""What several layers ask of a text, or of its tokens."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def as_text(text: str) -> str:
    """`text` without lone surrogates, which no tokenizer or store takes."""
    return text.encode(errors="replace").decode()


def file_text(content: bytes, errors: str = "replace") -> str:
    """A UTF-8 file's text, without a byte-order mark and with line feeds."""
    return content.decode("utf-8-sig", errors).replace("\r\n", "\n")


def brief(error: BaseException) -> str:
    """A library's error, to stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def common_prefix(first: Sequence[T], second: Sequence[T]) -> int:
    """How many items the two begin with alike."""
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    same = 0
    for stride in (256, 16, 1):  # slices compare far faster than a loop over their items
        while first[same : same + stride] == second[same : same + stride]:
            same += stride
    return same
