"""Sentence embeddings from all-MiniLM-L6-v2, which is downloaded and loaded on first use."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tuichat.engines.readiness import wait_for_engines
from tuichat.language.errors import ModelError, ToolError
from tuichat.language.events import Progress
from tuichat.language.scope import current_scope
from tuichat.threads import Job, in_thread

T = TypeVar("T")
Vectors = NDArray[np.float32]

REPO = "sentence-transformers/all-MiniLM-L6-v2"
TIMEOUT = 3600.0  # seconds for a tool that embeds: its first call may download, load and index
BATCH = 32

_lock = threading.Lock()  # one load; and the tokenizer takes one caller at a time


async def in_background(perform: Callable[[Job], T]) -> T:
    """Runs `perform` on a thread. Its progress reaches the user, and Stop ends it at the next batch."""
    return await in_thread(perform, current_scope().on_progress or (lambda progress: None))


def embed(texts: Sequence[str], job: Job) -> Vectors:
    """A unit vector for each text. The encoder reads only a text's first 256 tokens."""
    with _lock:
        job.check()
        model = _load(_folder(job))
        vectors: Vectors = model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
    return vectors


def embed_in_batches(texts: Sequence[str], label: str, job: Job) -> Iterator[tuple[Sequence[str], Vectors]]:
    ordered = sorted(texts, key=len)  # a batch costs as much as its longest text
    for start in range(0, len(ordered), BATCH):
        batch = ordered[start : start + BATCH]
        yield batch, embed(batch, job)
        if len(ordered) > BATCH:
            job.report(Progress(label, start + len(batch), len(ordered)))


def _folder(job: Job) -> Path:
    from tuichat.models.store.download import Hub
    from tuichat.models.store.hub_cache import cached
    from tuichat.models.store.sources import HubSource

    try:
        wait_for_engines(job)
    except ModelError as error:
        raise ToolError(str(error)) from None
    try:
        folder = cached(HubSource(REPO), gguf=False) or Hub().fetch(HubSource(REPO), False, job)
    except ModelError as error:
        cause = str(error).partition(" Connect,")[0]  # that advice is about chat models
        raise ToolError(
            f"The sentence encoder cannot be downloaded. {cause} "
            f"Connect, or copy {REPO} into the Hugging Face cache."
        ) from None
    if not _load.cache_info().currsize:
        job.report(Progress("Loading the sentence encoder"))
    return folder


@cache
def _load(folder: Path) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    # On the CPU, since the GPU's memory is the chat model's.
    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True, trust_remote_code=False)
    model.max_seq_length = 256  # as it was trained; the file that says so is not among those downloaded
    return model
