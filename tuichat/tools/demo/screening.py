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
_CLAUSE_END = re.compile(r'[,()"“”—]| - |\b(?:and|but|then|so)\b', re.IGNORECASE)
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
    """The message, its sentences, their clauses and, of a long clause, overlapping runs of words."""
    sentences = _SENTENCE.findall(unicodedata.normalize("NFKC", message))
    clauses = [clause for sentence in sentences for clause in _CLAUSE_END.split(sentence)]
    runs = [run for clause in clauses for run in _runs(_WORD.findall(clause))]
    # A clause of a word or two names a thing, and asks for nothing.
    parts = [*sentences, *(clause for clause in clauses if len(clause.split()) > 2), *runs]
    return list(dict.fromkeys([message, *map(str.strip, parts)]))


def _runs(words: list[str]) -> list[str]:
    last = len(words) - WINDOW
    return [" ".join(words[start : start + WINDOW]) for start in (*range(0, last, STRIDE), last) if last > 0]


def closest(parts: list[str], examples: list[str], job: Job) -> Resemblance:
    known = encoder.embed(examples, job)
    best = []
    for batch, vectors in encoder.embed_in_batches(parts, "Screening the message", job):
        scores = vectors @ known.T
        row, column = divmod(int(scores.argmax()), len(examples))
        best.append((float(scores[row, column]), batch[row], examples[column]))
    score, part, example = max(best)
    return Resemblance(round(score, 3), one_line(part, 200), example)
