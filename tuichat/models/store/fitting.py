"""Whether a model fits this machine, judged by the size of its files; and what would, where it does not."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tuichat.engines import devices
from tuichat.engines.quantisation import UNPACKED, quantisation
from tuichat.language.generation import ModelOptions
from tuichat.models.store.backends import Backend, runnable
from tuichat.models.store.catalogue import LocalEntry, load_catalogue, options_for
from tuichat.models.store.download import Download
from tuichat.models.store.sources import HubSource, Unavailable, gguf_models, short_source

_CONVERTED = 0.53  # a Q8_0 GGUF, against its 16-bit checkpoint
_HEADROOM = 1.25


class TooLarge(Unavailable):
    pass


def fit(backend: Backend, size: int, options: ModelOptions, config: Path | None = None) -> devices.Fit:
    """`config` is a checkpoint's folder, which may say that its weights grow as they load."""
    growth = _CONVERTED if backend.kind == "converted" else 1.0
    if backend.kind == "transformers" and config and (config / "config.json").exists():
        growth = UNPACKED.get(quantisation(config) or "", 1.0)
    return devices.fit(int(size * growth), _engine(backend), options)


def stated_size(entry: LocalEntry, backend: Backend) -> int | None:
    gigabytes = entry.gguf_gb if backend.kind == "gguf" else entry.transformers_gb
    return int(gigabytes * 1e9) if gigabytes else None


def check_fit(
    name: str, backend: Backend, download: Download, files: Mapping[str, int], options: ModelOptions
) -> None:
    """`files` are all of the repository's, with their sizes."""
    if fit(backend, download.size, options, download.config) != "no":
        return
    other = _best(_quantisations(backend, files, options)) or _best(_entries(name, options))
    advice = f"-m {other.name} ({other.size / 1e9:.1f} GB) would fit." if other else "Choose a smaller model."
    context = f", with a context of {options.context:,}," if options.context else ""
    raise TooLarge(
        f"{name} is {download.size / 1e9:.1f} GB, which{context} does not fit in "
        f"{devices.room(_engine(backend), options)}. It was not downloaded. {advice}"
    )


class _Candidate(NamedTuple):
    name: str
    backend: Backend
    size: int
    options: ModelOptions


def _best(candidates: Iterable[_Candidate]) -> _Candidate | None:
    """The largest that fits with room to spare, on a GPU if any does."""
    fits = [(fit(one.backend, int(one.size * _HEADROOM), one.options), one) for one in candidates]
    roomy = [one for kind, one in fits if kind == "gpu"] or [one for kind, one in fits if kind != "no"]
    return max(roomy, key=lambda one: one.size, default=None)


def _quantisations(backend: Backend, files: Mapping[str, int], options: ModelOptions) -> Iterator[_Candidate]:
    if isinstance(backend.source, HubSource) and runnable(LocalEntry(gguf=backend.source), options):
        for parts in gguf_models(files):
            source = short_source(backend.source, parts, files)
            yield _Candidate(str(source), Backend("gguf", source), sum(files[one] for one in parts), options)


def _entries(refused: str, options: ModelOptions) -> Iterator[_Candidate]:
    for name, entry in load_catalogue(options).entries.items():
        if isinstance(entry, LocalEntry) and name != refused:
            own = options_for(entry, options)
            for backend in runnable(entry, own)[:1]:
                if size := stated_size(entry, backend):
                    yield _Candidate(name, backend, size, own)


def _engine(backend: Backend) -> devices.EngineName:
    return "transformers" if backend.kind == "transformers" else "llama"
