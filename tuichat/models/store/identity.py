"""Tells whether a name still means the same model, without loading it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuichat import paths
from tuichat.engines.gguf_header import gguf_parts
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.backends import Backend
from tuichat.models.store.catalogue import Entry, LocalEntry, load_catalogue
from tuichat.models.store.sight import Sight


def identify(name: str | None, options: ModelOptions) -> str:
    """A digest of the entry, the options, and the size and date of each file. Empty if it cannot be had.

    For the default model it covers every entry that may be chosen.
    """
    with suppress(ModelError, OSError):
        catalogue = load_catalogue(options)
        entries = [catalogue.entry(one) for one in (catalogue.default if name is None else [name])]
        facts = [replace(options, catalogue=None), *((entry, _stamps(entry)) for entry in entries)]
        return paths.digest(facts)
    return ""


def _stamps(entry: Entry) -> list[tuple[Path, int, int]]:
    files: list[Path] = []
    if isinstance(entry, LocalEntry):
        if entry.gguf and (file := Backend("gguf", entry.gguf).on_disk()):
            files += filter(None, [*gguf_parts(file), Sight(file).path])
        if entry.transformers:
            backend = Backend("transformers", entry.transformers)
            for folder in filter(None, {backend.on_disk(), backend.weights_on_disk()}):
                files += filter(_is_of_checkpoint, folder.iterdir())
    return sorted(map(paths.stamp, files))


def _is_of_checkpoint(file: Path) -> bool:
    return file.is_file() and file.suffix in (".safetensors", ".json", ".jinja", ".model", ".txt")
