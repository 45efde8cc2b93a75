"""Sets of code points, as sorted ranges that neither touch nor hold a surrogate."""

import sys
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache

import numpy as np
import regex  # type: ignore[import-untyped, unused-ignore]

Ranges = tuple[tuple[int, int], ...]

EVERY: Ranges = ((0, 0xD7FF), (0xE000, sys.maxunicode))


def normalized(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(pair for pair in ranges if pair[0] <= pair[1]):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return common(tuple(merged), EVERY)


def common(left: Ranges, right: Ranges) -> Ranges:
    found = []
    i = j = 0
    while i < len(left) and j < len(right):
        first, last = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if first <= last:
            found.append((first, last))
        if left[i][1] < right[j][1]:
            i += 1
        else:
            j += 1
    return tuple(found)


def complement(ranges: Ranges) -> Ranges:
    firsts = [0, *(last + 1 for _, last in ranges)]
    lasts = [*(first - 1 for first, _ in ranges), sys.maxunicode]
    return normalized(zip(firsts, lasts, strict=True))


def holds(ranges: Ranges, character: str) -> bool:
    index = bisect_right(ranges, (ord(character), sys.maxunicode))
    return index > 0 and ord(character) <= ranges[index - 1][1]


def ranges_of(characters: Iterable[str]) -> Ranges:
    return normalized((ord(character), ord(character)) for character in characters)


@cache
def every_character() -> str:
    """All code points in order, so that a match's span in it is a range."""
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def unicode_set(members: str) -> Ranges:
    """What `[members]` holds, where that uses Unicode's properties, which `re` does not know."""
    runs = regex.finditer(f"[{members}]+", every_character(), regex.V1)
    return normalized((run.start(), run.end() - 1) for run in runs)
