"""Follows an entry's routes until one ends in files that an engine can load."""

from dataclasses import dataclass, field
from pathlib import Path

from tuichat.engines.checkpoint import parameter_count
from tuichat.language.generation import ModelOptions
from tuichat.models.routes import Route, check_engine, routes, too_slow
from tuichat.models.store import convert
from tuichat.models.store.catalogue import LocalEntry
from tuichat.models.store.hub import Hub, cached
from tuichat.models.store.sources import HubSource, Unavailable, checkpoint_files, gguf_files
from tuichat.threads import Job


class TooSlow(Unavailable):
    """The entry can be had, but not at reading speed."""


@dataclass(frozen=True, slots=True)
class Found:
    route: Route
    path: Path
    notes: tuple[str, ...]  # why faster routes were passed over


@dataclass(frozen=True, slots=True)
class Finder:
    name: str
    options: ModelOptions
    hub: Hub = field(default_factory=Hub)
    fast_only: bool = False
    offline: bool = False
    disk_first: bool = True  # take a slower route rather than download

    def find(self, entry: LocalEntry, job: Job) -> Found:
        ordered = routes(self._narrowed(entry), self.options)
        if not ordered:
            raise Unavailable(f"{self.name} is a GGUF, which only llama.cpp runs. Leave out --engine.")
        if self.disk_first:
            ordered.sort(key=lambda route: route.on_disk() is None)
        failures: list[Unavailable] = []
        for route in ordered:
            job.check()
            try:
                return Found(route, self._follow(route, job), _reasons(failures))
            except Unavailable as error:
                failures.append(error)
        kind = TooSlow if any(isinstance(error, TooSlow) for error in failures) else Unavailable
        raise kind(" ".join(_reasons(failures)))

    def _narrowed(self, entry: LocalEntry) -> LocalEntry:
        """A bare owner/repo may hold either format, or both."""
        source = entry.gguf
        if not isinstance(source, HubSource) or source != entry.transformers:
            return entry
        kept = LocalEntry(*(source if cached(source, gguf) else None for gguf in (True, False)))
        if routes(kept, self.options):
            return kept
        names = self.hub.listing(source.repo).files
        if not gguf_files(names):
            return LocalEntry(transformers=source)
        return entry if checkpoint_files(names) else LocalEntry(gguf=source)

    def _follow(self, route: Route, job: Job) -> Path:
        check_engine(route, self.options)
        path = route.on_disk() or self._download(route, job)
        if route.way == "converted":
            return convert.converted(path, self.name, job)
        if route.way == "transformers":
            self._check_speed(parameter_count(path))
        return path

    def _download(self, route: Route, job: Job) -> Path:
        if isinstance(route.source, Path):
            raise Unavailable(f"There is no model at {route.source}. Check its path in models.toml.")
        if self.offline:
            raise Unavailable(f"It is not downloaded; tuichat models pull {self.name} fetches it.")
        listing = self.hub.listing(route.source.repo)
        if route.way == "transformers":
            self._check_speed(listing.parameters)
        elif route.way == "converted" and listing.model_type:
            convert.check_family(listing.model_type)
        return self.hub.fetch(route.source, route.way == "gguf", job)

    def _check_speed(self, parameters: int | None) -> None:
        if self.fast_only and too_slow(parameters, self.options):
            size = f"{(parameters or 0) / 1e9:.1f}B parameters"
            raise TooSlow(
                f"At {size} it is too slow for transformers on a CPU; -m {self.name} runs it anyway."
            )


def _reasons(failures: list[Unavailable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, failures)))
