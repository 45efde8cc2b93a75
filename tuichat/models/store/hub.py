"""Finds models in the Hugging Face cache, and fetches what is missing. Only `Hub` uses the network."""

import queue
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from tuichat.engines.checkpoint import weight_files
from tuichat.language.errors import ModelError
from tuichat.models.store.child import ChildDied, in_child
from tuichat.models.store.sources import HubSource, Unavailable, checkpoint_files, gguf_files
from tuichat.threads import Job

PATIENCE = 8.0  # seconds for the hub's first answer


class NoNetwork(Unavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(f"No network: {cause}. Connect, or name a model that is on disk (tuichat models).")


@dataclass(frozen=True)
class Listing:
    files: frozenset[str]
    parameters: int | None
    model_type: str | None


def cached(source: HubSource, gguf: bool) -> Path | None:
    """The GGUF file or the checkpoint's folder, if all of it is on disk."""
    home = Path(constants.HF_HUB_CACHE, "models--" + source.repo.replace("/", "--"))
    main = home / "refs" / "main"
    # Other snapshots may be of other branches, so only this one counts.
    if not main.is_file():
        return None
    snapshot = home / "snapshots" / main.read_text().strip()
    names = {path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()}
    if gguf:
        return next((snapshot / name for name in gguf_files(names, source.file)), None)
    try:
        weight_files(snapshot)
    except ModelError:
        return None
    return snapshot if names & {"tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"} else None


def explain(error: BaseException, repo: str) -> Unavailable:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return explain(error.__cause__, repo)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return NoNetwork("HF_HUB_OFFLINE is set")
    if isinstance(error, errors.GatedRepoError):
        return Unavailable(
            f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then run hf auth login."
        )
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
            return Unavailable(
                f"The hub has no repository {repo}. Check the name; if it is private, run hf auth login."
            )
        advice = "Check your access with hf auth whoami." if status in (401, 403) else "Try again later."
        return Unavailable(f"The hub refused {repo} (HTTP {status}). {advice}")
    if isinstance(error, TimeoutError) or any(
        kind.__name__ == "TransportError" for kind in type(error).mro()
    ):
        return NoNetwork(f"{constants.ENDPOINT} cannot be reached")
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return Unavailable(f"Cannot fetch {repo}: {cause}")


class Hub:
    """Asks once about each repository, and stops asking once the network has failed."""

    def __init__(self) -> None:
        self._answers: dict[str, Listing | Unavailable] = {}

    def listing(self, repo: str) -> Listing:
        if repo not in self._answers:
            offline = (answer for answer in self._answers.values() if isinstance(answer, NoNetwork))
            self._answers[repo] = next(offline, None) or _ask(repo)
        answer = self._answers[repo]
        if isinstance(answer, Unavailable):
            raise answer
        return answer

    def fetch(self, source: HubSource, gguf: bool, job: Job) -> Path:
        names = self.listing(source.repo).files
        files = gguf_files(names, source.file) if gguf else checkpoint_files(names)
        if not files:
            raise Unavailable(_lack(source, gguf, names))
        task = {
            "repo": source.repo,
            "files": files,
            "label": f"Downloading {files[0].rpartition('/')[2] if gguf else source.repo}",
            "cache": str(constants.HF_HUB_CACHE),
            "endpoint": constants.ENDPOINT,
        }
        try:
            failure = in_child("tuichat.models.store.download", task, job)
        except ChildDied as error:
            failure = f"Cannot fetch {source}: {error}."
        path = None if failure else cached(HubSource(source.repo, files[0]), gguf)
        if path is None:
            raise Unavailable(failure or f"{source} is not a whole model: it lacks weights or a tokenizer.")
        return path


def _lack(source: HubSource, gguf: bool, names: frozenset[str]) -> str:
    if not gguf:
        return (
            f"{source} has no safetensors checkpoint. Pickled weights can run code, so they are never loaded."
        )
    others = sorted(name for name in names if name.lower().endswith(".gguf"))
    offer = f" It has {', '.join(others[:12])}." if others else ""
    return f"{source.repo} has no {source.file or 'GGUF file'}.{offer}"


def _ask(repo: str) -> Listing | Unavailable:
    from huggingface_hub import HfApi

    answers: queue.SimpleQueue[Listing | Unavailable] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(_listing(HfApi().model_info(repo, files_metadata=True, timeout=PATIENCE)))
        except Exception as error:
            answers.put(explain(error, repo))

    # In a thread, because no timeout covers the look-up of a host's name.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answers.get(timeout=PATIENCE)
    except queue.Empty:
        return explain(TimeoutError(), repo)


def _listing(info: Any) -> Listing:
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    estimate = sum(sizes[name] for name in checkpoint_files(sizes) if name.endswith(".safetensors")) // 2
    parameters = info.safetensors.total if info.safetensors else estimate or None
    return Listing(frozenset(sizes), parameters, (info.config or {}).get("model_type"))
