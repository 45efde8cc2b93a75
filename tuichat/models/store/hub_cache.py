"""Reads the Hugging Face cache, which other programs fill too. Uses no network."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from tuichat import paths
from tuichat.engines.checkpoint import weight_files
from tuichat.language.errors import ModelError
from tuichat.models.store.sources import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    HubSource,
    gguf_files,
    is_bare_adapter,
)

_TOKENIZERS = {"tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"}


def cached(source: HubSource, gguf: bool) -> Path | None:
    """The GGUF file or the checkpoint's folder, if all of it is on disk."""
    folder = snapshot(source)
    names = file_names(folder)
    if not names:
        return None
    if gguf:
        files = source.gguf_files(names)
        if not files and source.file and (new := paths.read_or_empty(renamed_marker(source))):
            files = gguf_files(names, new)
        return folder / files[0] if files else None
    if ADAPTER_CONFIG in names and ADAPTER_WEIGHTS not in names:
        return None
    if is_bare_adapter(folder):
        return folder
    try:
        weight_files(folder)
    except ModelError:
        return None
    return folder if names & _TOKENIZERS else None


def snapshot(source: HubSource) -> Path:
    """Where that revision is, or would be. Other snapshots may be of other branches."""
    home = Path(constants.HF_HUB_CACHE, "models--" + source.repo.replace("/", "--"))
    return home / "snapshots" / (paths.read_or_empty(home / "refs" / source.revision) or source.revision)


def source_of(path: Path) -> HubSource | None:
    """The repository and commit of a file or folder in the cache."""
    with suppress(ValueError):
        home, kind, commit, *_ = path.relative_to(constants.HF_HUB_CACHE).parts
        if kind == "snapshots":
            return HubSource(_repo(home), revision=commit)
    return None


def _repo(home: str) -> str:
    return home.removeprefix("models--").replace("--", "/", 1)


def file_names(folder: Path) -> set[str]:
    with suppress(OSError, ValueError):  # a name that is too long, or a damaged ref
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return set()


def cached_revisions() -> Iterator[HubSource]:
    """Each repository's main branch, then its other snapshots by their commits."""
    for home in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*")):
        repo = _repo(home.name)
        main = paths.read_or_empty(home / "refs" / "main")
        yield HubSource(repo)
        commits = sorted(folder.name for folder in home.glob("snapshots/*") if folder.name != main)
        yield from (HubSource(repo, revision=commit) for commit in commits)


def renamed_marker(source: HubSource) -> Path:
    """It holds the name of the file that stands in for `source`'s, so that the hub is asked only once."""
    return paths.marker("renamed", source)
