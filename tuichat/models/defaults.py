"""Keeps the choice of the default model off the network once a model that will do is on disk.

The shipped list is only advice, so an entry on disk beats a download. A list that the user wrote is followed
in order, except for entries that could not be had before.
"""

from pathlib import Path

from tuichat import paths
from tuichat.language.generation import ModelOptions
from tuichat.models.routes import ready_route
from tuichat.models.store.catalogue import Catalogue, Entry, RemoteEntry


def is_ready(entry: Entry, options: ModelOptions, fast_only: bool = False) -> bool:
    return isinstance(entry, RemoteEntry) or ready_route(entry, options, fast_only) is not None


def not_worth_fetching(catalogue: Catalogue, options: ModelOptions) -> list[str]:
    entries = [catalogue.entries[name] for name in catalogue.default]
    first_ready = next((at for at, entry in enumerate(entries) if is_ready(entry, options, True)), 0)
    return [
        name
        for name in catalogue.default[:first_ready]
        if not catalogue.own_default or _miss(catalogue.entries[name], options).exists()
    ]


def expected_default(catalogue: Catalogue, options: ModelOptions) -> str:
    """The entry that the next start will try for first."""
    skipped = not_worth_fetching(catalogue, options)
    return next(name for name in catalogue.default if name not in skipped)


def remember_miss(entry: Entry, options: ModelOptions) -> None:
    paths.leave_marker(_miss(entry, options))


def _miss(entry: Entry, options: ModelOptions) -> Path:
    return paths.marker("missed", (entry, options.engine, options.device))
