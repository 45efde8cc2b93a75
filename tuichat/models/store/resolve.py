"""The resolver: from a catalogue entry to files that an engine can load here.

An entry has up to three backends. They are tried fastest first, and each may need a download or a conversion.
Only `Resolver.resolve` uses the network.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tuichat import paths
from tuichat.engines import hardware, llama_library
from tuichat.engines.checkpoint import parameter_count
from tuichat.engines.llama import llama_device
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import Catalogue, Entry, LocalEntry, RemoteEntry
from tuichat.models.store.convert.cache import check_convertible, check_family, converted
from tuichat.models.store.download import Hub, cached
from tuichat.models.store.sources import HubSource, Source, Unavailable, checkpoint_files, gguf_files
from tuichat.threads import Job

READING_SPEED_PARAMETERS = 1_000_000_000  # the most that transformers runs at reading speed on a CPU


class TooSlow(Unavailable):
    """The entry can be had, but not at reading speed."""


@dataclass(frozen=True, slots=True)
class Backend:
    """A source, and how it would run: "gguf" and "converted" on llama.cpp."""

    kind: Literal["gguf", "converted", "transformers"]
    source: Source

    def on_disk(self) -> Path | None:
        if isinstance(self.source, HubSource):
            return cached(self.source, self.kind == "gguf")
        if self.kind == "gguf" and self.source.is_dir():
            names = gguf_files([file.name for file in self.source.glob("*")])
            return self.source / names[0] if names else None
        return self.source if self.source.exists() else None


@dataclass(frozen=True, slots=True)
class ModelFiles:
    backend: Backend
    path: Path
    notes: tuple[str, ...]  # why faster backends were passed over


@dataclass(frozen=True, slots=True)
class Resolver:
    name: str
    options: ModelOptions
    hub: Hub = field(default_factory=Hub)
    fast_only: bool = False  # refuse a backend that is below reading speed
    offline: bool = False
    disk_first: bool = True  # take a slower backend rather than download

    def resolve(self, entry: LocalEntry, job: Job) -> ModelFiles:
        ordered = backends(self._narrowed(entry), self.options)
        if not ordered:
            raise Unavailable(f"{self.name} is a GGUF, which only llama.cpp runs. Leave out --engine.")
        if self.disk_first:
            ordered.sort(key=lambda backend: backend.on_disk() is None)
        failures: dict[str, type[Unavailable]] = {}
        for backend in ordered:
            job.check()
            try:
                return ModelFiles(backend, self._prepare(backend, job), tuple(failures))
            except Unavailable as error:
                failures[str(error)] = type(error)
        raise (TooSlow if TooSlow in failures.values() else Unavailable)(" ".join(failures))

    def ready(self, entry: LocalEntry) -> Backend | None:
        """The first backend that needs no download, and that nothing is known against."""
        for backend in backends(entry, self.options):
            if path := backend.on_disk():
                with suppress(ModelError):
                    self._check_engine(backend)
                    if backend.kind == "converted":
                        check_convertible(path)
                    elif backend.kind == "transformers" and self.fast_only:
                        self._check_speed(parameter_count(path))
                    return backend
        return None

    def is_ready(self, entry: Entry) -> bool:
        return isinstance(entry, RemoteEntry) or self.ready(entry) is not None

    def _narrowed(self, entry: LocalEntry) -> LocalEntry:
        """A bare owner/repo may hold either format, or both."""
        source = entry.gguf
        if not isinstance(source, HubSource) or source != entry.transformers:
            return entry
        kept = LocalEntry(*(source if cached(source, gguf) else None for gguf in (True, False)))
        if backends(kept, self.options):
            return kept
        names = self.hub.repository(source.repo).files
        if not gguf_files(names):
            return LocalEntry(transformers=source)
        return entry if checkpoint_files(names) else LocalEntry(gguf=source)

    def _prepare(self, backend: Backend, job: Job) -> Path:
        self._check_engine(backend)
        path = backend.on_disk() or self._download(backend, job)
        if backend.kind == "converted":
            return converted(path, self.name, job)
        if backend.kind == "transformers":
            self._check_speed(parameter_count(path))
        return path

    def _download(self, backend: Backend, job: Job) -> Path:
        if isinstance(backend.source, Path):
            raise Unavailable(f"There is no model at {backend.source}. Check its path in models.toml.")
        if self.offline:
            raise Unavailable(f"It is not downloaded; tuichat models pull {self.name} fetches it.")
        repository = self.hub.repository(backend.source.repo)
        if backend.kind == "transformers":
            self._check_speed(repository.parameters)
        elif backend.kind == "converted" and repository.model_type:
            check_family(repository.model_type)
        return self.hub.fetch(backend.source, backend.kind == "gguf", job)

    def _check_engine(self, backend: Backend) -> None:
        """Raises if the engine is missing or lacks the device, so that nothing is fetched in vain."""
        try:
            if backend.kind != "transformers":
                llama_device(self.options.device)
            elif not hardware.torch_gpus():
                hardware.pick_device(self.options.device, [], "transformers", hardware.torch_fix())
        except ModelError as error:
            raise Unavailable(str(error)) from error

    def _check_speed(self, parameters: int | None) -> None:
        size = parameters or 0
        if self.fast_only and size >= READING_SPEED_PARAMETERS and not _torch_has_gpu(self.options):
            raise TooSlow(
                f"At {size / 1e9:.1f}B parameters it is too slow for transformers on a CPU; "
                f"-m {self.name} runs it anyway."
            )


def backends(entry: LocalEntry, options: ModelOptions) -> list[Backend]:
    """The fastest first."""
    gguf = [Backend("gguf", entry.gguf)] if entry.gguf else []
    if not entry.transformers:
        return [] if options.engine == "transformers" else gguf
    plain, converted = Backend("transformers", entry.transformers), Backend("converted", entry.transformers)
    if options.engine:
        return [plain] if options.engine == "transformers" else [*gguf, converted]
    if _torch_has_gpu(options):
        return [*gguf, plain] if _llama_has_gpu() else [plain, *gguf]
    return [*gguf, converted, plain] if llama_library.installed() else [*gguf, plain]


def skipped_defaults(catalogue: Catalogue, options: ModelOptions) -> list[str]:
    """The defaults not to download, because a later one that will do is on disk.

    The shipped list is only advice. The user's own is followed in order, unless an entry failed before.
    """
    names, entries = catalogue.default, catalogue.entries
    ready = (name for name in names if Resolver(name, options, fast_only=True).is_ready(entries[name]))
    earlier = names[: names.index(next(ready, names[0]))]
    return [
        name
        for name in earlier
        if not catalogue.own_default or failure_marker(entries[name], options).exists()
    ]


def failure_marker(entry: Entry, options: ModelOptions) -> Path:
    return paths.marker("missed", (entry, options.engine, options.device))


def _torch_has_gpu(options: ModelOptions) -> bool:
    return hardware.checked_device(options.device) != "cpu" and bool(hardware.torch_gpus())


def _llama_has_gpu() -> bool:
    with suppress(ModelError):
        return bool(llama_library.gpus())
    return False
