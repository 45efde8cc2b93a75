"""Embedding search over a local folder. The folder is read afresh for each question."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.threads import Job
from tuichat.tools.demo.passages import ENDINGS, Passage, read_folder
from tuichat.tools.retrieval import encoder
from tuichat.tools.retrieval.index import indexed

MAX_PASSAGES = 20
MAX_SKIPPED = 5  # named one by one
RELEVANT = 0.2  # below this score, a passage is about something else
WORD_WEIGHT = 0.3  # of the words shared with the question, beside the cosine similarity
MAX_WORDS = 50


@dataclass(frozen=True)
class Findings:
    passages: list[Passage]  # best first
    skipped: tuple[str, ...] = ()  # files that could not be read, each with its reason


@tool(read_only=True, timeout=encoder.TIMEOUT)
async def search_folder(folder: Path, question: str, count: int = 3) -> Findings:
    """Finds the passages that bear on a question, in a folder of text and Markdown."""
    return await encoder.in_background(partial(_search, Path(folder).expanduser().resolve(), question, count))


def _search(folder: Path, question: str, count: int, job: Job) -> Findings:
    if not folder.is_dir():
        raise ToolError(f"There is no folder at {folder}. Check the path.")
    passages, skipped = read_folder(folder, job)
    if len(skipped) > MAX_SKIPPED:
        skipped[MAX_SKIPPED:] = [f"{len(skipped) - MAX_SKIPPED:,} more"]
    if not passages:
        unread = f" Not read: {', '.join(skipped)}." if skipped else ""
        raise ToolError(f"{folder} has no text in files that end in {', '.join(ENDINGS)}.{unread}")
    texts = [f"{Path(passage.file).stem}: {passage.heading}\n{passage.labelled}" for passage in passages]
    scores = indexed(folder, texts, "Indexing passages", job) @ encoder.embed([question], job)[0]
    scores += WORD_WEIGHT * _shared_words(question, texts)
    ranked = [passages[index] for index in np.argsort(-scores, kind="stable") if scores[index] >= RELEVANT]
    return Findings(_best(ranked, min(count, MAX_PASSAGES)), tuple(skipped))


def _shared_words(question: str, texts: list[str]) -> encoder.Vectors:
    """The share of the question's words that each text has, the rare ones counting most.

    The encoder hardly tells one name or number from another, and a table's rows differ in little else.
    """
    asked = sorted(_words(" ".join(re.findall(r"\w{4,}|\d+|[A-Z]{2,}", question))))[:MAX_WORDS]
    has = np.array([[word in own for word in asked] for own in map(_words, texts)], np.float32)
    rarity = np.log((len(texts) + 1) / (has.sum(axis=0) + 0.5))
    shares: encoder.Vectors = has @ rarity / (rarity.sum() or 1)
    return shares


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _best(ranked: list[Passage], count: int) -> list[Passage]:
    """Rows are much alike, and would take every place. The last is kept for prose, if any is relevant."""
    best = ranked[:count]
    if len(ranked) > count > 1 and all(passage.columns for passage in best):
        best[-1] = next((passage for passage in ranked if not passage.columns), best[-1])
    return best
