"""Embedding search over a local folder.

The folder is read afresh for each question, and the index only maps a digest of a passage to its vector. So
it cannot go stale, holds no text, and an edit costs only the passages that it changed.
"""

import hashlib
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tuichat import paths
from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.threads import Job
from tuichat.tools import encoder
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
    vectors = np.frombuffer(b"".join(_vectors(folder, texts, job)), np.float32).reshape(len(texts), -1)
    scores = vectors @ encoder.embed([question], job)[0]
    best = np.argsort(-scores, kind="stable")[: min(count, MAX_PASSAGES)]
    return Findings([passages[index] for index in best if scores[index] >= RELEVANT], tuple(skipped))


def _vectors(folder: Path, texts: list[str], job: Job) -> list[bytes]:
    name = _digest(os.fsencode(f"{encoder.REPO}:{folder}")).hex()
    path = paths.cache_folder() / "documents" / f"{name}.sqlite3"
    try:
        try:
            return _through_index(path, texts, job)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            path.unlink()
            return _through_index(path, texts, job)
    except (OSError, sqlite3.Error) as error:
        raise ToolError(
            f"The index {path} cannot be kept: {error}. Set TUICHAT_CACHE to another folder."
        ) from None


def _through_index(path: Path, texts: list[str], job: Job) -> list[bytes]:
    paths.private_folder(path.parent)
    path.touch(0o600)
    keys = {text: _digest(text.encode()) for text in texts}
    with closing(sqlite3.connect(path, timeout=30)) as index:
        index.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
        known: dict[bytes, bytes] = dict(index.execute("SELECT digest, vector FROM vectors"))
        with index:
            gone = known.keys() - keys.values()
            index.executemany("DELETE FROM vectors WHERE digest = ?", [(key,) for key in gone])
        missing = [text for text, key in keys.items() if key not in known]
        for batch, vectors in encoder.embed_in_batches(missing, "Indexing passages", job):
            rows = [(keys[text], vector.tobytes()) for text, vector in zip(batch, vectors, strict=True)]
            known.update(rows)
            with index:  # batch by batch, so that a stopped turn loses no work
                index.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
    return [known[keys[text]] for text in texts]


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
