"""Reads a server's reply as a local model's would be read, and never as a value that the model did not write.

Text that holds no value is returned as it is, for the runtime to reject and ask again.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Ending
from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.language.shapes.json_text import ungrouped
from tuichat.language.shapes.spellings import UNDECIDED, WRAPPERS
from tuichat.masks.endings import Endings

_FENCE = re.compile(r"```\w*\n(.*?)(?:\s*```|\Z)", re.DOTALL)
_MOVED_ON = re.compile(r"[.,;:!?]+(\s|$)|\s*\n")  # as after the date in "2031-05-17. That is"
_MORE_JSON = re.compile(r"[\[\]{}]|^\s*,")  # after a value, this is no mere comment
_BYTES_A_TOKEN = 3


@dataclass(frozen=True)
class Repaired:
    written: str
    ending: Ending
    closing: str = ""  # added here, to a value that was cut
    fits: bool = True
    misfit: str | None = None


def repair(request: Request, reply: str, ending: Ending, spent: int, is_masked: bool) -> Repaired:
    """`reply` took `spent` tokens."""
    shape, is_cut = request.shape, ending == "cut"
    texts = list(dict.fromkeys(_unwrapped(reply, shape)))
    for text in texts:
        if shape.reader and not shape.constraint.matches(text):
            reading = shape.reader(text, not is_cut)
            if reading and reading is not UNDECIDED:
                misfit = f"the model wrote the number {reading.text}, which does not fit {shape!r}"
                return Repaired(
                    reading.text, "shape" if is_cut else ending, misfit=None if reading.fits else misfit
                )
        if _fits(shape, text):
            return Repaired(text, "shape" if is_cut and _is_whole(shape, text, is_masked) else ending)
    for text in texts:
        size, is_complete = _longest_fit(shape, text)
        if is_complete and not shape.reader and _MOVED_ON.match(text, size) and not _is_json(shape):
            return Repaired(text[:size], "shape")
        if is_cut and text and can_start(shape, text):
            if request.may_close:
                return _closed(request, text, max(1, min(spent, request.max_tokens)))
            if not (size and shape.is_text):
                raise out_of_tokens(request)
            return Repaired(text[:size], "cut")
    return Repaired(reply, "model" if is_cut and request.may_cut else ending, fits=False)


def can_start(shape: Shape[Any], text: str) -> bool:
    return shape.constraint.guide().takes(list(text.encode()))


def _unwrapped(text: str, shape: Shape[Any]) -> Iterator[str]:
    """The text, and then the same without the spaces, fence, quotes or comment that a model may add."""
    if not _is_json(shape):
        yield text
    fenced = _FENCE.findall(text)
    for bare in (text.strip(), *(fenced if len(fenced) == 1 else ())):
        yield bare
        if _is_json(shape):
            with suppress(ValueError, RecursionError):
                plain = ungrouped(bare)
                end = json.JSONDecoder().raw_decode(plain)[1]
                if plain[0] in "[{" and not _MORE_JSON.search(plain[end:]):
                    yield plain[:end]
        elif not shape.reader:
            for whole in (bare, bare.removesuffix(".")):
                inner = whole.lstrip(WRAPPERS)
                yield inner if inner == whole else inner.rstrip(WRAPPERS)


def _is_json(shape: Shape[Any]) -> bool:
    return shape.constraint.json_schema is not None


def _fits(shape: Shape[Any], text: str) -> bool:
    try:
        shape.parse(text)
    except ConstraintError:
        return False
    return True


def _is_whole(shape: Shape[Any], text: str, is_masked: bool) -> bool:
    """Could no further token have changed it? With no mask, "no" may be the start of "nothing"."""
    if _is_json(shape):
        return not text[-1].isdigit()
    return is_masked and not shape.is_number and _longest_fit(shape, text) == (len(text), True)


def _longest_fit(shape: Shape[Any], text: str) -> tuple[int, bool]:
    """The length of the longest start of `text` that fits, and whether the shape allows nothing after it."""
    guide, found = shape.constraint.guide(), (0, False)
    for length, character in enumerate(text, 1):
        if not guide.takes(data := list(character.encode())):
            break
        guide.consume(data)
        if guide.can_end:
            found = length, guide.must_end
    return found


def _closed(request: Request, text: str, spent: int) -> Repaired:
    """Takes text off the end until the shortest valid ending fits the budget, by an estimate."""
    endings = Endings(request.shape.constraint.grammar)
    for kept_tokens in range(spent, 0, -1):
        kept = text[: math.ceil(len(text) * kept_tokens / spent)]
        closing = endings.after(kept.encode())
        if closing is not None and kept_tokens + len(closing) / _BYTES_A_TOKEN <= request.max_tokens:
            return Repaired(kept, "cut", closing.decode())
    raise out_of_tokens(request)


def out_of_tokens(request: Request) -> ConstraintError:
    return ConstraintError(
        f"The hole {request.name!r} ran out of tokens (max_tokens is {request.max_tokens}) before "
        f"{request.shape!r} could end. Raise max_tokens, or the context."
    )
