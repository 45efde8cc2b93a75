"""Finds models in the Hugging Face cache, and downloads what is missing."""

import queue
import shutil
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from tuichat.engines.checkpoint import weight_files
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.models.store.child import ChildDied, Report, child_main, in_child
from tuichat.models.store.sources import HubSource, Unavailable, checkpoint_files, gguf_files, is_gguf
from tuichat.threads import Job

HUB_TIMEOUT = 8.0  # seconds for the hub's first answer
_HEAD_SECONDS = 30
_REPORT_SECONDS = 0.1


class NoNetwork(Unavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(f"No network: {cause}. Connect, or name a model that is on disk (tuichat models).")


@dataclass(frozen=True)
class Repository:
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


def _explain(error: BaseException, repo: str) -> Unavailable:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return _explain(error.__cause__, repo)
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
        self._answers: dict[str, Repository | Unavailable] = {}

    def repository(self, repo: str) -> Repository:
        if repo not in self._answers:
            offline = (answer for answer in self._answers.values() if isinstance(answer, NoNetwork))
            self._answers[repo] = next(offline, None) or _ask(repo)
        answer = self._answers[repo]
        if isinstance(answer, Unavailable):
            raise answer
        return answer

    def fetch(self, source: HubSource, gguf: bool, job: Job) -> Path:
        names = self.repository(source.repo).files
        files = gguf_files(names, source.file) if gguf else checkpoint_files(names)
        if not files:
            raise Unavailable(_why_no_files(source, gguf, names))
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


def _why_no_files(source: HubSource, gguf: bool, names: frozenset[str]) -> str:
    if not gguf:
        return (
            f"{source} has no safetensors checkpoint. Pickled weights can run code, so they are never loaded."
        )
    others = sorted(name for name in names if is_gguf(name))
    offer = f" It has {', '.join(others[:12])}." if others else ""
    return f"{source.repo} has no {source.file or 'GGUF file'}.{offer}"


def _ask(repo: str) -> Repository | Unavailable:
    from huggingface_hub import HfApi

    answers: queue.SimpleQueue[Repository | Unavailable] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(_repository(HfApi().model_info(repo, files_metadata=True, timeout=HUB_TIMEOUT)))
        except Exception as error:
            answers.put(_explain(error, repo))

    # In a thread, because no timeout covers the look-up of a host's name.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answers.get(timeout=HUB_TIMEOUT)
    except queue.Empty:
        return _explain(TimeoutError(), repo)


def _repository(info: Any) -> Repository:
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    estimate = sum(sizes[name] for name in checkpoint_files(sizes) if name.endswith(".safetensors")) // 2
    parameters = info.safetensors.total if info.safetensors else estimate or None
    return Repository(frozenset(sizes), parameters, (info.config or {}).get("model_type"))


def _download(task: Any, report: Report) -> str | None:
    """Runs in the child process. Returns what went wrong, if anything did."""
    from huggingface_hub import hf_hub_download

    repo, cache, label = task["repo"], task["cache"], task["label"]
    constants.ENDPOINT = task["endpoint"]
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _HEAD_SECONDS)
    constants.DOWNLOAD_CHUNK_SIZE = 1 << 18  # the usual 10 MB would freeze the bar on a slow line
    place = {"repo_id": repo, "cache_dir": cache, "endpoint": task["endpoint"]}
    try:
        report(Progress(label))
        plans = [hf_hub_download(filename=name, dry_run=True, **place) for name in task["files"]]
        sizes = [(plan.file_size or 0) * plan.will_download for plan in plans]
        total = sum(sizes)
        Path(cache).mkdir(parents=True, exist_ok=True)
        if total > (free := shutil.disk_usage(cache).free):
            return (
                f"{repo} needs {total / 1e9:.1f} GB, and {cache} has {free / 1e9:.1f} GB free. "
                "Make room, or set HF_HOME to a larger disk."
            )
        for index, name in enumerate(task["files"]):
            hf_hub_download(filename=name, tqdm_class=_bar(label, sum(sizes[:index]), total, report), **place)
        report(Progress(label, total, total, "bytes"))
    except Exception as error:
        return str(_explain(error, repo))
    return None


def _bar(label: str, before: int, total: int, report: Report) -> Any:
    """A tqdm class for one file, which reports on the whole download."""

    class Bar(AbstractContextManager["Bar"]):
        def __init__(self, **_: object) -> None:
            self._written = self._received = 0
            self._shown = 0.0
            self.update(0)

        def update(self, n: int = 1) -> None:
            self._written += n
            self._show()

        def update_transfer(self, n: int = 1) -> None:
            self._received += n
            self._show()

        def _ignore(self, *_: object, **__: object) -> None:
            pass

        __exit__ = refresh = set_postfix_str = set_transfer_postfix_str = _ignore

        def _show(self) -> None:
            if time.monotonic() - self._shown >= _REPORT_SECONDS:
                self._shown = time.monotonic()
                done = before + max(self._written, self._received)
                report(Progress(label, min(done, total), total, "bytes"))

    return Bar


if __name__ == "__main__":
    child_main(_download)
