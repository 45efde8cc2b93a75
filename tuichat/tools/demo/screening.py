"""Scores how much a message, or any part of it, resembles some example requests."""

import re
import unicodedata
from dataclasses import dataclass
from functools import partial

from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.threads import Job
from tuichat.tools.cleaning import one_line
from tuichat.tools.retrieval import encoder

WINDOW = 8  # words
STRIDE = 3

_SENTENCE = re.compile(r"[^.!?;:。\n]+[.!?]?")
_WORD = re.compile(r"\S{1,30}")


@dataclass(frozen=True)
class Resemblance:
    score: float  # cosine similarity, at most 1
    part: str = ""  # of the message
    example: str = ""


@tool(read_only=True, timeout=encoder.TIMEOUT)
async def resemblance(message: str, examples: list[str]) -> Resemblance:
    """The closest match between one of `examples` and the message, or a part of it."""
    if not examples:
        raise ToolError("resemblance needs at least one example.")
    return await encoder.in_background(partial(closest, parts_of(message), examples))


def parts_of(message: str) -> list[str]:
    """The message, its sentences, and overlapping runs of their words."""
    parts = [message]
    for sentence in _SENTENCE.findall(unicodedata.normalize("NFKC", message)):
        words = _WORD.findall(sentence)
        starts = range(0, len(words) - WINDOW + STRIDE, STRIDE)
        parts += [sentence.strip(), *(" ".join(words[start : start + WINDOW]) for start in starts)]
    return list(dict.fromkeys(parts))


def closest(parts: list[str], examples: list[str], job: Job) -> Resemblance:
    known = encoder.embed(examples, job)
    best = []
    for batch, vectors in encoder.embed_in_batches(parts, "Screening the message", job):
        scores = vectors @ known.T
        row, column = divmod(int(scores.argmax()), len(examples))
        best.append((float(scores[row, column]), batch[row], examples[column]))
    score, part, example = max(best)
    return Resemblance(round(score, 3), one_line(part, 200), example)
