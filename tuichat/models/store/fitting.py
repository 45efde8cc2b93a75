"""Whether a model fits this machine, judged by the size of its files; and what would, where it does not."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tuichat.engines import devices
from tuichat.engines.quantisation import UNPACKED, quantisation
from tuichat.language.generation import ModelOptions
from tuichat.models.store.backends import Backend, conversion_bits, runnable
from tuichat.models.store.catalogue import LocalEntry, load_catalogue, options_for
from tuichat.models.store.download import Download
from tuichat.models.store.sources import HubSource, Unavailable, gguf_models, short_source

_Q8_0 = 0.53  # a Q8_0 GGUF, against its 16-bit checkpoint
_HEADROOM = 1.25

_Candidate = tuple[str, Backend, int, ModelOptions]  # with its name for -m, and its size


class TooLarge(Unavailable):
    pass


def fit(backend: Backend, size: int, options: ModelOptions, config: Path | None = None) -> devices.Fit:
    """`config` is a checkpoint's folder, which may say that its weights grow as they load."""
    growth = _Q8_0 if backend.kind == "converted" and conversion_bits(options) == 8 else 1.0
    if backend.kind == "transformers" and config and (config / "config.json").exists():
        growth = UNPACKED.get(quantisation(config) or "", 1.0)
    return devices.fit(int(size * growth), _engine(backend), options)


def check_fit(
    name: str, backend: Backend, download: Download, files: Mapping[str, int], options: ModelOptions
) -> None:
    """`files` are all of the repository's, with their sizes."""
    if fit(backend, download.size, options, download.config) != "no":
        return
    advice = _advice(_quantisations(backend, files, options)) or _advice(_entries(name, options))
    context = f", with a context of {options.context:,}," if options.context else ""
    raise TooLarge(
        f"{name} is {download.size / 1e9:.1f} GB, which{context} does not fit in "
        f"{devices.room(_engine(backend), options)}. It was not downloaded. "
        + (advice or "Choose a smaller model.")
    )


def _advice(candidates: Iterable[_Candidate]) -> str:
    """Names the largest that fits with room to spare, on a GPU if any does."""
    roomy = [
        (kind == "gpu", size, f"-m {name} ({size / 1e9:.1f} GB) would fit.")
        for name, backend, size, options in candidates
        if size and (kind := fit(backend, int(size * _HEADROOM), options)) != "no"
    ]
    return max(roomy)[-1] if roomy else ""


def _quantisations(backend: Backend, files: Mapping[str, int], options: ModelOptions) -> Iterator[_Candidate]:
    if isinstance(backend.source, HubSource) and runnable(LocalEntry(gguf=backend.source), options):
        for parts in gguf_models(files):
            source = short_source(backend.source, parts, files)
            yield str(source), Backend("gguf", source), sum(files[one] for one in parts), options


def _entries(refused: str, options: ModelOptions) -> Iterator[_Candidate]:
    for name, entry in load_catalogue(options).entries.items():
        if isinstance(entry, LocalEntry) and name != refused:
            own = options_for(entry, options)
            for backend in runnable(entry, own)[:1]:
                yield name, backend, int((backend.gigabytes or 0) * 1e9), own


def _engine(backend: Backend) -> devices.EngineName:
    return "transformers" if backend.kind == "transformers" else "llama"
