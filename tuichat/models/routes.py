"""The ways that an entry could run on this machine, fastest first. Nothing here uses the network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuichat.engines import hardware, llama_library
from tuichat.engines.checkpoint import parameter_count
from tuichat.engines.llama import llama_device
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store import convert, hub
from tuichat.models.store.catalogue import LocalEntry
from tuichat.models.store.sources import HubSource, Source, Unavailable, gguf_files

READING_SPEED_PARAMETERS = 1_000_000_000  # the most that transformers runs at reading speed on a CPU


@dataclass(frozen=True, slots=True)
class Route:
    way: Literal["gguf", "converted", "transformers"]
    source: Source

    def on_disk(self) -> Path | None:
        if isinstance(self.source, HubSource):
            return hub.cached(self.source, self.way == "gguf")
        if self.way == "gguf" and self.source.is_dir():
            names = gguf_files([file.name for file in self.source.glob("*")])
            return self.source / names[0] if names else None
        return self.source if self.source.exists() else None


def routes(entry: LocalEntry, options: ModelOptions) -> list[Route]:
    gguf = [Route("gguf", entry.gguf)] if entry.gguf else []
    if not entry.transformers:
        return [] if options.engine == "transformers" else gguf
    plain, converted = Route("transformers", entry.transformers), Route("converted", entry.transformers)
    if options.engine:
        return [plain] if options.engine == "transformers" else [*gguf, converted]
    if _torch_has_gpu(options):
        return [*gguf, plain] if _llama_has_gpu() else [plain, *gguf]
    return [*gguf, converted, plain] if llama_library.installed() else [*gguf, plain]


def check_engine(route: Route, options: ModelOptions) -> None:
    """Raises if the route's engine is missing or lacks the device, so that nothing is fetched in vain."""
    try:
        if route.way != "transformers":
            llama_device(options.device)
        elif not hardware.torch_gpus():
            hardware.pick_device(options.device, [], "transformers", hardware.torch_fix())
    except ModelError as error:
        raise Unavailable(str(error)) from error


def too_slow(parameters: int | None, options: ModelOptions) -> bool:
    """Whether transformers would fall below reading speed here."""
    return (parameters or 0) >= READING_SPEED_PARAMETERS and not _torch_has_gpu(options)


def ready_route(entry: LocalEntry, options: ModelOptions, fast_only: bool = False) -> Route | None:
    """The first route that needs no download, and that nothing is known against."""
    for route in routes(entry, options):
        if not (path := route.on_disk()):
            continue
        try:
            check_engine(route, options)
            if route.way == "converted" and convert.known_obstacle(path):
                continue
            if not (fast_only and route.way == "transformers" and too_slow(parameter_count(path), options)):
                return route
        except ModelError:
            continue
    return None


def _torch_has_gpu(options: ModelOptions) -> bool:
    return hardware.checked_device(options.device) != "cpu" and bool(hardware.torch_gpus())


def _llama_has_gpu() -> bool:
    try:
        return bool(llama_library.gpus())
    except ModelError:
        return False
