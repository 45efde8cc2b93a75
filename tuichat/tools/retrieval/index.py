"""Keeps texts' vectors between runs.

An index only maps a digest of a text to its vector. So it cannot go stale, holds no text, and an edit costs
only the texts that it changed.
"""

import hashlib
import os
import sqlite3
from functools import partial
from pathlib import Path

import numpy as np

from tuichat import paths
from tuichat.evaluation.cache import in_cache_file
from tuichat.language.errors import ToolError
from tuichat.threads import Job
from tuichat.tools.retrieval import encoder

_VECTORS = "vectors (digest BLOB PRIMARY KEY, vector BLOB)"


def indexed(source: Path, texts: list[str], label: str, job: Job) -> encoder.Vectors:
    """A vector for each text of the folder or file `source`. `label` is shown while new ones are embedded."""
    name = _digest(os.fsencode(f"{encoder.REPO}:{source}")).hex()
    path = paths.cache_folder() / "documents" / f"{name}.sqlite3"
    try:
        return in_cache_file(path, _VECTORS, partial(_through_index, texts, label, job))
    except (OSError, sqlite3.Error) as error:
        raise ToolError(
            f"The index {path} cannot be kept: {error}. Set TUICHAT_CACHE to another folder."
        ) from None


def _through_index(texts: list[str], label: str, job: Job, index: sqlite3.Connection) -> encoder.Vectors:
    keys = {text: _digest(text.encode()) for text in texts}
    known: dict[bytes, bytes] = dict(index.execute("SELECT digest, vector FROM vectors"))
    with index:
        gone = known.keys() - keys.values()
        index.executemany("DELETE FROM vectors WHERE digest = ?", [(key,) for key in gone])
    missing = [text for text, key in keys.items() if key not in known]
    for batch, vectors in encoder.embed_in_batches(missing, label, job):
        rows = [(keys[text], vector.tobytes()) for text, vector in zip(batch, vectors, strict=True)]
        known.update(rows)
        with index:  # batch by batch, so that a stopped turn loses no work
            index.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
    return np.frombuffer(b"".join(known[keys[text]] for text in texts), np.float32).reshape(len(texts), -1)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
