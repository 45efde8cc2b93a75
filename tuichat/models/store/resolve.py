"""The resolver: from a catalogue entry to files that an engine can load here.

An entry has up to three backends. They are tried fastest first, and each may need a download or a conversion.
Only `Resolver.resolve` uses the network.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuichat import paths
from tuichat.engines import hardware, llama_library
from tuichat.engines.checkpoint import parameter_count
from tuichat.engines.llama import llama_device
from tuichat.engines.quantisation import check_quantisation
from tuichat.engines.readiness import check_torch
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.backends import Backend, backends, base_of, conversion_bits, torch_has_gpu
from tuichat.models.store.catalogue import Catalogue, Entry, LocalEntry, RemoteEntry, options_for
from tuichat.models.store.convert.cache import check_convertible, check_settings, converted
from tuichat.models.store.download import Hub, fetch
from tuichat.models.store.fitting import TooLarge, check_fit
from tuichat.models.store.hub_cache import cached
from tuichat.models.store.sight import Sight
from tuichat.models.store.sources import (
    HubSource,
    Source,
    Unavailable,
    checkpoint_files,
    gguf_files,
    is_bare_adapter,
)
from tuichat.threads import Job

READING_SPEED_PARAMETERS = 1_000_000_000  # the most that transformers runs at reading speed on a CPU


class TooSlow(Unavailable):
    """The entry can be had, but not at reading speed."""


@dataclass(frozen=True, slots=True)
class ModelFiles:
    backend: Backend
    path: Path
    adapter: Path | None = None  # a folder apart from `path`, which is then its base
    notes: tuple[str, ...] = ()  # why faster backends, or the file that was named, were passed over


@dataclass(frozen=True, slots=True)
class Resolver:
    name: str
    options: ModelOptions
    hub: Hub = field(default_factory=Hub)
    fast_only: bool = False  # refuse a backend that is below reading speed
    offline: bool = False
    disk_first: bool = True  # take a slower backend rather than download
    must_fit: bool = True

    def resolve(self, entry: LocalEntry, job: Job) -> ModelFiles:
        ordered = backends(self._narrowed(entry), self.options)
        if not ordered:
            raise Unavailable(f"{self.name} is a GGUF, which only llama.cpp runs. Leave out --engine.")
        fastest = ordered[0]
        if self.disk_first:
            ordered.sort(key=lambda backend: backend.on_disk() is None)
        failures: dict[str, type[Unavailable]] = {}
        while ordered:
            backend = ordered.pop(0)
            job.check()
            try:
                found = self._prepare(backend, job)
                notes = [*failures, *found.notes]
                if backend.kind == "transformers" and fastest in ordered and llama_library.installed():
                    notes.append(f"`tuichat models pull {self.name}` fetches its GGUF, which runs faster.")
                return replace(found, notes=tuple(notes))
            except Unavailable as error:
                if not (isinstance(error, TooLarge) and TooLarge in failures.values()):
                    failures[str(error)] = type(error)
        raise (TooSlow if TooSlow in failures.values() else Unavailable)(" ".join(failures))

    def ready(self, entry: LocalEntry) -> Backend | None:
        """The first backend that needs no download, and that nothing is known against."""
        for backend in backends(entry, self.options):
            with suppress(ModelError):
                if (path := backend.on_disk()) and (weights := backend.weights_on_disk()):
                    self._check_engine(backend)
                    if backend.kind == "converted":
                        adapter = None if path == weights else path
                        check_convertible(weights, adapter, conversion_bits(self.options))
                    elif backend.kind == "transformers" and self.fast_only:
                        self._check_speed(parameter_count(weights))
                    return backend
        return None

    def is_ready(self, entry: Entry) -> bool:
        return isinstance(entry, RemoteEntry) or self.ready(entry) is not None

    def _narrowed(self, entry: LocalEntry) -> LocalEntry:
        """A bare owner/repo may hold either format, or both."""
        source = entry.gguf
        if not isinstance(source, HubSource) or source != entry.transformers:
            return entry
        gguf, checkpoint = (source if cached(source, is_gguf) else None for is_gguf in (True, False))
        kept = LocalEntry(gguf, checkpoint)
        if backends(kept, self.options):
            return kept
        names = self.hub.repository(source).files
        if not gguf_files(names):
            return LocalEntry(transformers=source)
        return entry if checkpoint_files(names) else LocalEntry(gguf=source)

    def _prepare(self, backend: Backend, job: Job) -> ModelFiles:
        self._check_engine(backend)
        path = backend.on_disk() or self._download(backend, job)
        if backend.kind == "gguf":
            return ModelFiles(backend, path, notes=_renaming(backend.source, path))
        if adapter := path if is_bare_adapter(path) else None:
            base = replace(base_of(path), kind=backend.kind)
            path = base.on_disk() or replace(self, name=str(base.source))._download(base, job)
        if backend.kind == "converted":
            bits = conversion_bits(self.options)
            return ModelFiles(backend, converted(path, self.name, job, adapter, bits))
        self._check_speed(parameter_count(path))
        return ModelFiles(backend, path, adapter)

    def _download(self, backend: Backend, job: Job) -> Path:
        if isinstance(backend.source, Path):
            raise Unavailable(f"There is no model at {backend.source}. Check its path in models.toml.")
        if self.offline:
            raise Unavailable(f"It is not downloaded; tuichat models pull {self.name} fetches it.")
        repository = self.hub.repository(backend.source)
        if backend.kind == "transformers":
            self._check_speed(repository.parameters)
        download = self.hub.plan(backend.source, backend.kind == "gguf", job)
        if download.config:
            self._check_config(download.config, backend)
        if backend.kind == "transformers":
            self._check_speed(repository.parameters or download.size // 2)
        if self.must_fit:
            check_fit(self.name, backend, download, repository.files, self.options)
        path = fetch(download, job)
        Sight(path).note(repository.files)
        return path

    def _check_config(self, folder: Path, backend: Backend) -> None:
        if not (folder / "config.json").exists():  # an adapter may have none
            return
        try:
            check_quantisation(folder, self.name)
        except ModelError as error:
            raise Unavailable(str(error)) from error
        if backend.kind == "converted":
            check_settings(folder)

    def _check_engine(self, backend: Backend) -> None:
        """Raises if the engine is missing or lacks the device, so that nothing is fetched in vain."""
        try:
            if backend.kind != "gguf":
                check_torch()
            if backend.kind != "transformers":
                llama_device(self.options.device)
            elif len(gpus := hardware.torch_gpus()) == len(hardware.torch_cards()):  # else some are unknown
                hardware.pick_device(self.options.device, gpus, "transformers", hardware.torch_fix())
        except ModelError as error:
            raise Unavailable(str(error)) from error

    def _check_speed(self, parameters: int | None) -> None:
        size = parameters or 0
        if self.fast_only and size >= READING_SPEED_PARAMETERS and not torch_has_gpu(self.options):
            raise TooSlow(
                f"At {size / 1e9:.1f}B parameters it is too slow for transformers on a CPU; "
                f"-m {self.name} runs it anyway."
            )


def _renaming(source: Source, path: Path) -> tuple[str, ...]:
    if isinstance(source, HubSource) and source.file and not path.with_name(Path(source.file).name).exists():
        return (f"{source.repo} has no {source.file}, so this is its {path.name}.",)
    return ()


def skipped_defaults(catalogue: Catalogue, options: ModelOptions) -> list[str]:
    """The defaults not to download, because a later one that will do is on disk.

    The shipped list is only advice. The user's own is followed in order, unless an entry failed before.
    """
    names, entries = catalogue.default, catalogue.entries
    ready = (
        name
        for name in names
        if Resolver(name, options_for(entries[name], options), fast_only=True).is_ready(entries[name])
    )
    earlier = names[: names.index(next(ready, names[0]))]
    return [
        name
        for name in earlier
        if not catalogue.own_default or failure_marker(entries[name], options).exists()
    ]


def failure_marker(entry: Entry, options: ModelOptions) -> Path:
    return paths.marker("missed", (entry, options.engine, options.device))
