"""The ways in which an entry can run here, and where their files are on disk."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tuichat.engines import hardware, llama_library
from tuichat.engines.checkpoint import adapter_base, read_json, weight_files
from tuichat.engines.gguf_header import gguf_parts
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import LocalEntry
from tuichat.models.store.hub_cache import cached
from tuichat.models.store.names import parse_source
from tuichat.models.store.sources import (
    ADAPTER_CONFIG,
    HubSource,
    Source,
    Unavailable,
    gguf_files,
    is_bare_adapter,
)


@dataclass(frozen=True, slots=True)
class Backend:
    """A source, and how it would run: "gguf" and "converted" on llama.cpp."""

    kind: Literal["gguf", "converted", "transformers"]
    source: Source
    gigabytes: float | None = None  # as the catalogue states, for when it is not on disk

    def on_disk(self) -> Path | None:
        if isinstance(self.source, HubSource):
            return cached(self.source, self.kind == "gguf")
        if self.kind == "gguf" and self.source.is_dir():
            names = gguf_files([file.name for file in self.source.glob("*")])
            return self.source / names[0] if names else None
        return self.source if self.source.exists() else None

    def weights_on_disk(self) -> Path | None:
        """As `on_disk`, but an adapter stands for its base."""
        path = self.on_disk()
        return base_of(path).on_disk() if path and is_bare_adapter(path) else path

    def size(self) -> int:
        """The bytes of its weights, or 0 if that is not known."""
        if not (path := self.weights_on_disk()):
            return int((self.gigabytes or 0) * 1e9)
        files = gguf_parts(path) if self.kind == "gguf" else weight_files(path)
        return sum(file.stat().st_size for file in files)


def base_of(adapter: Path) -> Backend:
    """The checkpoint that an adapter was trained on. A relative path may start here, or at the adapter."""
    name = adapter_base(adapter)
    source = adapter / name if (adapter / name).is_dir() else parse_source(name, Path())
    if isinstance(source, HubSource):
        revision = read_json(adapter / ADAPTER_CONFIG).get("revision")
        return Backend("transformers", replace(source, revision=str(revision or source.revision)))
    if not source.is_dir():
        raise Unavailable(
            f"The adapter's base model, {name}, is not on this machine. Put its folder or its owner/repo in "
            f"base_model_name_or_path, in {adapter / ADAPTER_CONFIG}."
        )
    return Backend("transformers", source.absolute())


def backends(entry: LocalEntry, options: ModelOptions) -> list[Backend]:
    """The fastest first."""
    gguf = [Backend("gguf", entry.gguf, entry.gguf_gb)] if entry.gguf else []
    if not entry.transformers:
        return [] if options.engine == "transformers" else gguf
    plain = Backend("transformers", entry.transformers, entry.transformers_gb)
    converted = replace(plain, kind="converted")
    if options.engine:
        return [plain] if options.engine == "transformers" else [*gguf, converted]
    if torch_has_gpu(options) and not _llama_has_gpu(options):
        return [plain, *gguf]
    return [*gguf, converted, plain] if llama_library.installed() else [*gguf, plain]


def runnable(entry: LocalEntry, options: ModelOptions) -> list[Backend]:
    """Those whose engine is installed."""
    return [
        one for one in backends(entry, options) if one.kind == "transformers" or llama_library.installed()
    ]


def torch_has_gpu(options: ModelOptions) -> bool:
    return hardware.checked_device(options.device) != "cpu" and bool(hardware.torch_gpus())


def conversion_bits(options: ModelOptions) -> int:
    """A GPU runs a checkpoint's weights as they are. A CPU is much faster at Q8_0."""
    return 16 if _llama_has_gpu(options) else 8


def _llama_has_gpu(options: ModelOptions) -> bool:
    with suppress(ModelError):
        return hardware.checked_device(options.device) != "cpu" and bool(llama_library.gpus())
    return False
