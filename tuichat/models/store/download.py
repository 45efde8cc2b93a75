"""Asks the hub what a repository holds, and downloads it into the Hugging Face cache."""

import queue
import shutil
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from tuichat import paths
from tuichat.engines.checkpoint import INDEX, NO_PICKLES, read_json, shard_names
from tuichat.language.events import Progress
from tuichat.models.store.child import ChildDied, Report, child_main, in_child
from tuichat.models.store.hub_cache import cached, renamed_marker, snapshot
from tuichat.models.store.sources import (
    CONFIG_FILES,
    HubSource,
    Unavailable,
    checkpoint_files,
    gguf_files,
    gguf_models,
    quantisation,
)
from tuichat.text import brief
from tuichat.threads import Job

HUB_TIMEOUT = 8.0  # seconds for the hub's first answer
_HEAD_SECONDS = 30
_REPORT_SECONDS = 0.1


class NoNetwork(Unavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(f"No network: {cause}. Connect, or name a model that is on disk (tuichat models).")


@dataclass(frozen=True)
class Repository:
    files: Mapping[str, int]  # with their sizes
    parameters: int | None


@dataclass(frozen=True)
class Download:
    """What would be fetched."""

    source: HubSource
    files: list[str]
    size: int
    config: Path | None = None  # for a checkpoint, a folder that has its `CONFIG_FILES` already


def _explain(error: BaseException, repo: str) -> Unavailable:
    from httpx2 import TransportError
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return _explain(error.__cause__, repo)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return NoNetwork("HF_HUB_OFFLINE is set")
    if isinstance(error, errors.GatedRepoError):
        return Unavailable(
            f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then run hf auth login."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return Unavailable(f"{repo} has no such branch, tag or commit. Check the address.")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
            return Unavailable(
                f"The hub has no repository {repo}. Check the name; if it is private, run hf auth login."
            )
        advice = "Check your access with hf auth whoami." if status in (401, 403) else "Try again later."
        return Unavailable(f"The hub refused {repo} (HTTP {status}). {advice}")
    if isinstance(error, TimeoutError | TransportError):
        return NoNetwork(f"{constants.ENDPOINT} cannot be reached")
    return Unavailable(f"Cannot fetch {repo}: {brief(error)}.")


class Hub:
    """Asks once about each repository, and stops asking once the network has failed."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], Repository | Unavailable] = {}

    def repository(self, source: HubSource) -> Repository:
        key = source.repo, source.revision
        if key not in self._answers:
            offline = (answer for answer in self._answers.values() if isinstance(answer, NoNetwork))
            self._answers[key] = next(offline, None) or _ask(source)
        answer = self._answers[key]
        if isinstance(answer, Unavailable):
            raise answer
        return answer

    def plan(self, source: HubSource, gguf: bool, job: Job) -> Download:
        """Fetches no weights: only the few small files that say which those are."""
        sizes = self.repository(source).files
        files, config = _gguf_files(source, sizes) if gguf else checkpoint_files(sizes), None
        if not files:
            raise Unavailable(_why_no_files(source, gguf, sizes))
        if not gguf:
            fetch_files(source, [one for one in files if one in CONFIG_FILES], source.repo, job, counts=False)
            config = snapshot(source)
            if INDEX in files:
                shards = shard_names(read_json(config / INDEX))
                if not shards or not all(name.endswith(".safetensors") for name in shards):
                    raise Unavailable(_why_no_files(source, gguf, sizes))
                files = checkpoint_files(sizes, shards)
        if missing := [name for name in files if name not in sizes]:
            raise Unavailable(f"{source} is not a whole model: it lacks {missing[0]}, which its index names.")
        return Download(source, files, sum(sizes[name] for name in files), config)

    def fetch(self, source: HubSource, gguf: bool, job: Job) -> Path:
        return fetch(self.plan(source, gguf, job), job)


def fetch(download: Download, job: Job) -> Path:
    source, first, gguf = download.source, download.files[0], download.config is None
    fetch_files(source, download.files, first.rpartition("/")[2] if gguf else source.repo, job)
    if not (path := cached(replace(source, file=first) if gguf else source, gguf)):
        raise Unavailable(f"{source} is not a whole model: it lacks weights or a tokenizer.")
    if source.file and source.file not in download.files:
        paths.leave_marker(renamed_marker(source), first)
    return path


def _gguf_files(source: HubSource, names: Collection[str]) -> list[str]:
    """A file that has gone was likely renamed: takes its quantisation, else the repository's best."""
    if not source.file or source.file in names or source.exact:
        return source.gguf_files(names)
    same = HubSource(source.repo, tag=quantisation(source.file))
    return same.gguf_files(names) or gguf_files(names)


def _why_no_files(source: HubSource, gguf: bool, names: Collection[str]) -> str:
    if not gguf:
        return f"{source} has no safetensors checkpoint. {NO_PICKLES}"
    models = [parts[0] for parts in gguf_models(names)]
    others = list(dict.fromkeys((source.tag and quantisation(name)) or name for name in models))
    offer = f" It has {', '.join(others[:12])}." if others else ""
    in_folder = f"GGUF in {source.folder}" if source.folder else "GGUF file"
    return f"{source.repo} has no {source.file or source.tag or in_folder}.{offer}"


def fetch_files(source: HubSource, files: list[str], label: str, job: Job, counts: bool = True) -> None:
    place = {
        "repo_id": source.repo,
        "revision": source.revision,
        "cache_dir": str(constants.HF_HUB_CACHE),
        "endpoint": constants.ENDPOINT,
    }
    task = {"place": place, "files": files, "label": f"Downloading {label}", "counts": counts}
    try:
        failure = in_child("tuichat.models.store.download", task, job)
    except ChildDied as error:
        failure = f"Cannot fetch {source}: {error}."
    if failure:
        raise Unavailable(failure)


def _ask(source: HubSource) -> Repository | Unavailable:
    from huggingface_hub import HfApi

    answers: queue.SimpleQueue[Repository | Unavailable] = queue.SimpleQueue()
    revision = None if source.revision == "main" else source.revision

    def ask() -> None:
        try:
            info = HfApi().model_info(
                source.repo, revision=revision, files_metadata=True, timeout=HUB_TIMEOUT
            )
            sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
            answers.put(Repository(sizes, info.safetensors.total if info.safetensors else None))
        except Exception as error:
            answers.put(_explain(error, source.repo))

    # In a thread, because no timeout covers the look-up of a host's name.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answers.get(timeout=HUB_TIMEOUT)
    except queue.Empty:
        return _explain(TimeoutError(), source.repo)


def _download(task: Any, report: Report) -> str | None:
    """Runs in the child process. Returns what went wrong, if anything did."""
    from huggingface_hub import hf_hub_download

    place, label = task["place"], task["label"]
    repo, cache = place["repo_id"], place["cache_dir"]
    constants.ENDPOINT = place["endpoint"]
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _HEAD_SECONDS)
    constants.DOWNLOAD_CHUNK_SIZE = 1 << 18  # the usual 10 MB would freeze the bar on a slow line
    try:
        report(Progress(label))
        report = report if task["counts"] else lambda progress: None
        plans = [hf_hub_download(filename=name, dry_run=True, **place) for name in task["files"]]
        sizes = [(plan.file_size or 0) * plan.will_download for plan in plans]
        total = sum(plan.file_size or 0 for plan in plans)
        Path(cache).mkdir(parents=True, exist_ok=True)
        if sum(sizes) > (free := shutil.disk_usage(cache).free):
            return (
                f"{repo} needs {sum(sizes) / 1e9:.1f} GB, and {cache} has {free / 1e9:.1f} GB free. "
                "Make room, or set HF_HOME to a larger disk."
            )
        for index, name in enumerate(task["files"]):
            bar = _bar(label, total - sum(sizes[index:]), total, report)
            hf_hub_download(filename=name, tqdm_class=bar, **place)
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
            if time.monotonic() - self._shown >= _REPORT_SECONDS:
                self._shown = time.monotonic()
                done = before + max(self._written, self._received)
                report(Progress(label, min(done, total), total, "bytes"))

        def update_transfer(self, n: int = 1) -> None:
            self._received += n
            self.update(0)

        def _ignore(self, *_: object, **__: object) -> None:
            pass

        __exit__ = refresh = set_postfix_str = set_transfer_postfix_str = _ignore

    return Bar


if __name__ == "__main__":
    child_main(_download)
