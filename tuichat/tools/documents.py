"""Embedding search over a local folder. The folder is read afresh for each question."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.threads import Job
from tuichat.tools import encoder
from tuichat.tools.index import indexed
from tuichat.tools.passages import ENDINGS, Passage, read_folder

MAX_PASSAGES = 20
MAX_SKIPPED = 5  # named one by one
RELEVANT = 0.2  # below this similarity, a passage is about something else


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
    texts = [f"{Path(passage.file).stem}: {passage.heading}\n{passage.flat}" for passage in passages]
    scores = indexed(folder, texts, "Indexing passages", job) @ encoder.embed([question], job)[0]
    best = np.argsort(-scores, kind="stable")[: min(count, MAX_PASSAGES)]
    return Findings([passages[index] for index in best if scores[index] >= RELEVANT], tuple(skipped))
