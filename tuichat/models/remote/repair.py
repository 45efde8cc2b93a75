"""Reads a server's reply as a local model's would be read, and never as a value that the model did not write.

Text that holds no value is returned as it is, for the runtime to reject and ask again.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tuichat.decoding.writing import Writing
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import LEAST_KEPT, MOST_OVERRIDES, OVERRIDE_TEXT, Ending, Override
from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.language.shapes import spelling_table as table
from tuichat.language.shapes.spellings import UNDECIDED, WRAPPERS
from tuichat.masks.endings import Endings
from tuichat.masks.vocabulary import Vocabulary

_FENCE = re.compile(r"```\w*\n(.*?)(?:\s*```|\Z)", re.DOTALL)
_MOVED_ON = re.compile(r"[.,;:!?]+(\s|$)|\s*\n")  # as after the date in "2031-05-17. That is"
_MORE_JSON = re.compile(r"[\[\]{}]|^\s*,")  # after a value, this is no mere comment
_BYTES_A_TOKEN = 3
_BYTES = Vocabulary([bytes([byte]) for byte in range(256)], (), (), lambda text: list(text.encode()))


@dataclass(frozen=True)
class Repaired:
    written: str
    ending: Ending
    closing: str = ""  # added here, to a value that was cut
    fits: bool = True
    misfit: str | None = None
    dropped: str = ""  # as in its `Reading`
    restate: str = ""  # a yes or no in other words, and the question that the model is to answer next


def repair(request: Request, reply: str, ending: Ending, spent: int, is_masked: bool) -> Repaired:
    """`reply` took `spent` tokens."""
    shape, is_cut = request.shape, ending == "cut"
    texts = []
    for text in _unwrapped(reply, shape, is_cut):
        texts.append(text)
        if shape.reader and not shape.constraint.matches(text):
            reading = shape.reader(text, not is_cut)
            if reading and reading is not UNDECIDED:
                misfit = None if reading.fits else table.misfit(shape, reading.text)
                return Repaired(
                    reading.text, "shape" if is_cut else ending, misfit=misfit, dropped=reading.dropped
                )
        if _fits(shape, text):
            return Repaired(text, "shape" if is_cut and _is_whole(shape, text, is_masked) else ending)
    for text in dict.fromkeys(texts):
        size, is_complete = _longest_fit(shape, text)
        if is_complete and not shape.reader and _MOVED_ON.match(text, size) and not _is_json(shape):
            return Repaired(text[:size], "shape")
        if is_cut and text and can_start(shape, text):
            if request.may_close:
                return _closed(request, text, max(1, min(spent, request.max_tokens)))
            if not (size and shape.is_text):
                raise out_of_tokens(request)
            return Repaired(text[:size], "cut")
    question, words = table.yes_or_no_question(shape), table.read_sentence(reply, True).text.rstrip()
    restate = f"{words}{question} " if words and question else ""
    return Repaired(reply, "model" if is_cut and request.may_cut else ending, fits=False, restate=restate)


def overrides_in(shape: Shape[Any], logprobs: Sequence[Any], gap: str = "") -> tuple[Override, ...]:
    """Where the server took a most unlikely token, and the shape forbids the likeliest.

    `logprobs` must be from before the mask. `gap` starts their text, and is no part of the value.
    """
    found, written = [], ""
    with suppress(LookupError, TypeError):  # the server gave none, or not in OpenAI's form
        for entry in logprobs:
            value, wanted = written.removeprefix(gap).lstrip(), entry["top_logprobs"][0]["token"]
            # A preamble or a code fence before an opening bracket changes no value.
            is_bracket = not value and _is_json(shape) and entry["token"].strip()[:1] in "[{"
            is_unlikely = entry["logprob"] < math.log(LEAST_KEPT) and not is_bracket
            if is_unlikely and not (
                can_start(shape, (value + wanted).lstrip()) if wanted else _fits(shape, value)
            ):
                found.append(Override(value[-OVERRIDE_TEXT:], wanted, None))
            written += entry["token"]
    return tuple(found[:MOST_OVERRIDES])


def can_start(shape: Shape[Any], text: str) -> bool:
    return shape.constraint.guide().takes(list(text.encode()))


def _unwrapped(text: str, shape: Shape[Any], is_cut: bool) -> Iterator[str]:
    """The text, and then the same without the spaces, fence, quotes or comment that a model may add."""
    if not _is_json(shape):
        yield text
    fenced = _FENCE.findall(text)
    for bare in (text.strip(), *(fenced if len(fenced) == 1 else ())):
        yield bare
        if _is_json(shape):
            yield (plain := _respelled(shape, bare, is_cut))
            with suppress(ValueError, RecursionError):
                end = json.JSONDecoder().raw_decode(plain)[1]
                if plain[0] in "[{" and not _MORE_JSON.search(plain[end:]):
                    yield plain[:end]
        elif not shape.reader:
            for whole in (bare, bare.removesuffix(".")):
                inner = whole.lstrip(WRAPPERS)
                yield inner if inner == whole else inner.rstrip(WRAPPERS)


def _respelled(shape: Shape[Any], text: str, is_cut: bool) -> str:
    """JSON in standard spellings, as far as the shape's table can read it, and then the rest as it is."""
    writing, at = Writing(_BYTES, shape.constraint), 0
    while at < len(text):
        keep, standard, size = len(writing.data), text[at].encode(errors="replace"), 1
        if not writing.takes(keep, standard):
            keep, reader = table.unsettled(shape, writing), table.reader_for(shape, writing)
            before = writing.data[keep:].decode()
            reading = reader(before + text[at:], not is_cut) if reader else None
            if not reading or not reading.fits or reading.end < len(before):
                break
            if reading.end == len(before) and reading.text == before:
                break  # it has been read before
            standard, size = reading.text.encode(), reading.end - len(before)
        for token in writing.take_back(keep, standard):
            writing.matcher.consume(token)
            writing.add(token, forced=False)
        at += size
    return writing.data.decode() + text[at:]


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
