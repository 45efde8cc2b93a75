"""The models to choose from, each with its size and whether it fits this machine. Uses no network."""

from contextlib import suppress
from dataclasses import replace

from tuichat.engines import devices
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelListing, ModelOptions
from tuichat.models.store.backends import backends, runnable
from tuichat.models.store.catalogue import Entry, LocalEntry, RemoteEntry, load_catalogue, options_for
from tuichat.models.store.fitting import fit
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
    ready = Resolver(name, options).ready(entry)
    usable = [ready] if ready else runnable(entry, options)
    backend = (usable or backends(entry, replace(options, engine="llama")))[0]
    is_here = bool(ready if usable else backend.on_disk())
    listing = ModelListing(name, str(backend.source), is_here, fit=None if usable else "no engine")
    with suppress(ModelError, OSError):
        listing = replace(listing, size=backend.size() or None)
        if usable and listing.size:
            listing = replace(listing, fit=fit(backend, listing.size, options, backend.weights_on_disk()))
    return listing


def _installed(model: Installed, options: ModelOptions) -> ModelListing:
    if model.name.startswith(OLLAMA):  # it chooses its own device
        size = model.path.stat().st_size
        where = devices.fit(size, "ollama", ModelOptions())
        return ModelListing(model.name, model.store, ready=True, size=size, fit=where)
    entry = LocalEntry(transformers=model.path) if model.path.is_dir() else LocalEntry(gguf=model.path)
    return replace(_entry(model.name, entry, options), source=model.store, ready=True)
