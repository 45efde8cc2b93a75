"""The models to choose from, each with its size and whether it fits this machine. Uses no network."""

from contextlib import suppress
from dataclasses import replace

from tuichat.engines import devices
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelListing, ModelOptions
from tuichat.models.store import fitting
from tuichat.models.store.backends import Backend, backends, runnable
from tuichat.models.store.catalogue import Entry, LocalEntry, RemoteEntry, load_catalogue, options_for
from tuichat.models.store.installed import Installed, installed_models
from tuichat.models.store.names import OLLAMA, public_name
from tuichat.models.store.resolve import Resolver, skipped_defaults


def list_models(options: ModelOptions) -> list[ModelListing]:
    """The catalogue's entries that are ready, then the other models on this machine, then the rest."""
    entries = load_catalogue(options).entries.values()
    known = (
        Resolver("", options_for(one, options)).ready(one) for one in entries if isinstance(one, LocalEntry)
    )
    paths = {backend.on_disk() for backend in known if backend}
    found = [_installed(model, options) for model in installed_models() if model.path not in paths]
    return sorted([*list_entries(options), *found], key=lambda listing: not listing.ready)


def list_entries(options: ModelOptions) -> list[ModelListing]:
    catalogue = load_catalogue(options)
    skipped = skipped_defaults(catalogue, options)
    default = next(name for name in catalogue.default if name not in skipped)
    return [
        replace(_entry(name, entry, options_for(entry, options)), default=name == default)
        for name, entry in catalogue.entries.items()
    ]


def _entry(name: str, entry: Entry, options: ModelOptions) -> ModelListing:
    if isinstance(entry, RemoteEntry):
        return ModelListing(name, public_name(entry.url), ready=True)
    if ready := Resolver(name, options).ready(entry):
        return _sized(ModelListing(name, str(ready.source), ready=True), ready, options)
    for backend in runnable(entry, options):
        listing = ModelListing(name, str(backend.source), ready=False)
        return _sized(listing, backend, options, fitting.stated_size(entry, backend))
    stated = Backend("gguf", entry.gguf) if entry.gguf else backends(entry, options)[0]
    listing = ModelListing(name, str(stated.source), ready=stated.on_disk() is not None)
    return replace(_sized(listing, stated, options, fitting.stated_size(entry, stated)), fit="no engine")


def _installed(model: Installed, options: ModelOptions) -> ModelListing:
    if model.name.startswith(OLLAMA):  # it chooses its own device
        size = model.path.stat().st_size
        fit = devices.fit(size, "ollama", ModelOptions())
        return ModelListing(model.name, model.store, ready=True, size=size, fit=fit)
    entry = LocalEntry(transformers=model.path) if model.path.is_dir() else LocalEntry(gguf=model.path)
    return replace(_entry(model.name, entry, options), source=model.store, ready=True)


def _sized(
    listing: ModelListing, backend: Backend, options: ModelOptions, stated: int | None = None
) -> ModelListing:
    with suppress(ModelError, OSError):
        listing = replace(listing, size=backend.size_on_disk() or stated)
        if listing.size:
            return replace(
                listing, fit=fitting.fit(backend, listing.size, options, backend.weights_on_disk())
            )
    return listing
