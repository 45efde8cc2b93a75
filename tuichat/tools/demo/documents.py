"""Embedding search over a local folder. The folder is read afresh for each question."""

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
    ranked = [passages[index] for index in np.argsort(-scores, kind="stable") if scores[index] >= RELEVANT]
    return Findings(ranked[: min(count, MAX_PASSAGES)], tuple(skipped))
