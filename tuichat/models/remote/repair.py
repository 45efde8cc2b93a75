"""From what a server wrote to a value that fits, where one can be had without guessing.

Text that cannot be repaired is returned as it is, for the runtime to reject and ask again.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Ending
from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.masks.endings import Endings
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary
from tuichat.models.remote.schemas import respaced

_FENCE = re.compile(r"```\w*\n(.*?)(?:\s*```|\Z)", re.DOTALL)
_MOVED_ON = re.compile(r"[.,;:!?]+(\s|$)|\s*\n")  # as after the number in "4. That is", unlike in "4 000"
_BYTES_A_TOKEN = 3


@dataclass(frozen=True)
class Repaired:
    written: str
    ending: Ending
    closing: str = ""  # added here, to a value that was cut


def repair(request: Request, texts: Sequence[str], ending: Ending, spent: int, is_masked: bool) -> Repaired:
    """`texts` are readings of one reply, the likeliest first. It took `spent` tokens."""
    shape = request.shape
    texts = list(dict.fromkeys(one for text in texts for one in _tidied(text, shape, is_masked)))
    for text in texts:
        if _fits(shape, text):
            is_whole = ending == "cut" and not shape.is_free_text and _is_whole(shape, text)
            return Repaired(text, "shape" if is_whole else ending)
    walks = [_Walk(shape, text) for text in texts]
    for walk in walks:
        if (value := walk.value_left_behind(is_masked)) is not None:
            return Repaired(value, "shape")
    begun = next((walk.text for walk in walks if walk.is_on_course and walk.text), None)
    if ending == "cut" and begun:
        return _closed(request, begun, max(1, min(spent, request.max_tokens)))
    return Repaired(texts[0], "model" if ending == "cut" and request.may_cut else ending)


def _tidied(text: str, shape: Shape[Any], is_masked: bool) -> Iterator[str]:
    """Without the spaces, fences and quotes that a model puts around a value when nothing stops it."""
    is_json = shape.constraint.json_schema is not None
    if is_masked or not is_json:
        yield text
    if is_masked or shape.is_free_text:
        return
    fenced = _FENCE.search(text)
    for bare in (text.strip(), *([fenced[1]] if fenced else [])):
        if not is_json:
            yield from (bare, bare.strip("\"'`*"), bare.removesuffix(".").strip("\"'`*"))
            continue
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(bare)[1]
            bare = bare[:end] if bare[0] in "[{" else bare
        yield respaced(bare) if bare.startswith(("{", "[", '"')) else bare


def _fits(shape: Shape[Any], text: str) -> bool:
    try:
        shape.parse(text)
    except ConstraintError:
        return False
    return True


def _is_whole(shape: Shape[Any], text: str) -> bool:
    is_closed_json = shape.constraint.json_schema is not None and not text[-1].isdigit()
    return is_closed_json or _Walk(shape, text).is_complete


@cache
def _bytes() -> Vocabulary:
    tokens = [*(bytes([byte]) for byte in range(256)), b""]
    return Vocabulary(tokens, {256}, [256], lambda text: list(text.encode()))


class _Walk:
    """Follows a text through the shape's mask for as far as it goes."""

    def __init__(self, shape: Shape[Any], text: str) -> None:
        self.text = text
        self.is_on_course = self.is_complete = False
        self._shape = shape
        self._fitting: int | None = None  # the length of its longest start that fits
        with suppress(MaskError):
            matcher = Matcher(_bytes(), shape.constraint)
            for length, character in enumerate(text, 1):
                for byte in character.encode():
                    matcher.consume(byte)
                if matcher.can_end:
                    self._fitting, self.is_complete = length, matcher.must_end
            self.is_on_course = True

    def value_left_behind(self, is_masked: bool) -> str | None:
        """The value that the text starts with, if the model finished it and went on to something else."""
        if self._fitting in (None, len(self.text)) or not (self.is_complete or self._shape.is_number):
            return None
        value, rest = self.text[: self._fitting], self.text[self._fitting :]
        return value if (is_masked and self._shape.is_number) or _MOVED_ON.match(rest) else None


def _closed(request: Request, text: str, spent: int) -> Repaired:
    """Takes text off the end until the shortest valid ending fits the budget, by an estimate."""
    if request.may_close:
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
