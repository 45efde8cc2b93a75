"""From what the user named, or did not, to a model that is ready to run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuichat.engines import llama_library
from tuichat.engines.base import Engine
from tuichat.engines.gguf_trial import DamagedGguf
from tuichat.engines.hardware import checked_device, pick_context
from tuichat.engines.llama import LlamaEngine
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.language.generation import ModelListing, ModelOptions
from tuichat.models import defaults
from tuichat.models.base import Model
from tuichat.models.routes import ready_route, routes
from tuichat.models.store.catalogue import Catalogue, Entry, LocalEntry, RemoteEntry, load_catalogue
from tuichat.models.store.child import Report
from tuichat.models.store.hub import Hub
from tuichat.models.store.resolve import Finder, Found, TooSlow
from tuichat.models.store.sources import Unavailable
from tuichat.threads import Job, in_thread


async def open_model(name: str | None, options: ModelOptions, on_progress: Report) -> Model:
    """Opens `name`, or the default for None. `on_progress` is called on the event loop."""
    checked_device(options.device)
    pick_context(options.context, None)
    catalogue = load_catalogue(options)
    with _cleared_afterwards(on_progress) as report:
        if name is None:
            return await _open_default(catalogue, options, report)
        return await _open(catalogue.entry(name), Finder(name, options), (), report)


async def pull(name: str, options: ModelOptions, on_progress: Report) -> Path:
    """Downloads, and converts, what runs `name` fastest here. Returns the file or folder that will run."""
    checked_device(options.device)
    entry = load_catalogue(options).entry(name)
    if isinstance(entry, RemoteEntry):
        raise ModelError(f"{name} runs on a server, so there is nothing to download.")
    with _cleared_afterwards(on_progress) as report:
        found = await in_thread(partial(Finder(name, options, disk_first=False).find, entry), report)
    return found.path


def list_models(options: ModelOptions) -> list[ModelListing]:
    """The catalogue's entries. Uses no network."""
    catalogue = load_catalogue(options)
    default = defaults.expected_default(catalogue, options)
    return [
        ModelListing(name, *_source_and_readiness(entry, options), default=name == default)
        for name, entry in catalogue.entries.items()
    ]


def _source_and_readiness(entry: Entry, options: ModelOptions) -> tuple[str, bool]:
    if isinstance(entry, RemoteEntry):
        return entry.url, True
    if ready := ready_route(entry, options):
        return str(ready.source), True
    usable = (
        r.source for r in routes(entry, options) if r.way == "transformers" or llama_library.installed()
    )
    return str(next(usable, entry.gguf or entry.transformers)), False


async def _open_default(catalogue: Catalogue, options: ModelOptions, report: Report) -> Model:
    offline = await in_thread(lambda job: defaults.not_worth_fetching(catalogue, options), report)
    hub = Hub()
    passed: dict[str, ModelError] = {}
    for name in catalogue.default:
        entry = catalogue.entries[name]
        finder = Finder(name, options, hub, fast_only=True, offline=name in offline)
        try:
            return await _open(entry, finder, _notes(passed), report)
        except ModelError as error:
            if isinstance(entry, LocalEntry) and not isinstance(error, Unavailable):
                raise  # a damaged file or a lack of memory is no reason to download something else
            passed[name] = error
            defaults.remember_miss(entry, options)
    # A slow model is better than none, and the last in the list is likely the smallest.
    for name in reversed([name for name, error in passed.items() if isinstance(error, TooSlow)]):
        del passed[name]
        notes = (*_notes(passed), f"Nothing here runs at reading speed, so {name} will be slow.")
        try:
            return await _open(catalogue.entries[name], Finder(name, options, hub), notes, report)
        except Unavailable as error:
            passed[name] = error
    ready = [name for name, entry in catalogue.entries.items() if defaults.is_ready(entry, options)]
    others = [f"-m {name} needs no download." for name in ready if name not in passed]
    raise ModelError("\n".join(["No default model can be had.", *_notes(passed), *others[:3]]))


def _notes(passed: dict[str, ModelError]) -> tuple[str, ...]:
    names: dict[str, list[str]] = {}
    for name, error in passed.items():
        names.setdefault(str(error), []).append(name)
    return tuple(f"Passed over {', '.join(group)}: {reason}" for reason, group in names.items())


async def _open(entry: Entry, finder: Finder, notes: tuple[str, ...], report: Report) -> Model:
    if isinstance(entry, RemoteEntry):
        from tuichat.models.remote import open_remote

        model: Model = await open_remote(finder.name, entry, finder.options)
        model.info = replace(model.info, notes=(*notes, *model.info.notes))
        return model

    def load(job: Job) -> tuple[Engine, Model]:
        from tuichat.models.local import LocalModel

        engine, found = _find_and_load(entry, finder, job)
        converted = found.route.way == "converted"
        return engine, LocalModel(engine, finder.name, converted=converted, notes=(*notes, *found.notes))

    return (await in_thread(load, report, discard=lambda loaded: loaded[0].close()))[1]


def _find_and_load(entry: LocalEntry, finder: Finder, job: Job) -> tuple[Engine, Found]:
    found = finder.find(entry, job)
    try:
        return _load(found, finder, job), found
    except DamagedGguf:
        if found.route.way != "converted":
            raise
    found.path.unlink(missing_ok=True)  # it is only a cache
    found = finder.find(entry, job)
    return _load(found, finder, job), found


def _load(found: Found, finder: Finder, job: Job) -> Engine:
    job.check()
    job.report(Progress(f"Loading {Path(finder.name).name}"))
    options = finder.options
    if found.route.way != "transformers":
        return LlamaEngine(found.path, options.device, options.context, job.cancelled)
    from tuichat.engines.transformers import TransformersEngine

    job.check()
    return TransformersEngine(found.path, options.device, options.context)


@contextmanager
def _cleared_afterwards(on_progress: Report) -> Iterator[Report]:
    """Finishes each stage as the next begins, and the last however the work ends."""
    last: Progress | None = None

    def report(progress: Progress | None) -> None:
        nonlocal last
        if last and (progress is None or progress.text != last.text):
            on_progress(replace(last, finished=True))
        last = progress
        if progress:
            on_progress(progress)

    try:
        yield report
    finally:
        report(None)
