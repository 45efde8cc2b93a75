"""Opens a model by its name, or the first default that works here. Also pulls models."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tuichat import paths
from tuichat.engines import llama_library
from tuichat.engines.base import Engine
from tuichat.engines.checkpoint import ADAPTER_FILES
from tuichat.engines.gguf_header import UnreadableGguf, read_header
from tuichat.engines.hardware import checked_context, checked_device
from tuichat.engines.llama import LlamaEngine
from tuichat.engines.readiness import wait_for_install
from tuichat.engines.vision import Locate
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.language.generation import ModelOptions
from tuichat.models.adapter import DEFAULTS, Adapter
from tuichat.models.base import Model
from tuichat.models.store import resolve
from tuichat.models.store.catalogue import (
    Catalogue,
    Entry,
    LocalEntry,
    RemoteEntry,
    load_catalogue,
    options_for,
)
from tuichat.models.store.child import Report
from tuichat.models.store.download import Hub, NoNetwork
from tuichat.models.store.identity import identify
from tuichat.models.store.names import public_name
from tuichat.models.store.resolve import ModelFiles, Resolver, TooSlow
from tuichat.models.store.sight import Sight
from tuichat.models.store.sources import Unavailable, is_gguf
from tuichat.threads import Job, in_thread

if TYPE_CHECKING:  # listing models needs none of the decoder
    from tuichat.models.local import LocalModel


async def open_model(name: str | Adapter | None, options: ModelOptions, on_progress: Report) -> Model:
    """Opens `name`, or the default for None. `on_progress` is called on the event loop."""
    if isinstance(name, Adapter):  # --context is for the chat's model, and may be past this one's
        model = await open_model(str(name), replace(options, context=None), on_progress)
        model.set_defaults(DEFAULTS)
        model.info = replace(model.info, name=name.folder.name)
        return model
    checked_device(options.device)
    checked_context(options.context)
    catalogue = load_catalogue(options)
    with _finishing_stages(on_progress) as report:
        names = catalogue.default if name is None else [name]
        if not all(isinstance(catalogue.entry(one), RemoteEntry) for one in names):
            await in_thread(wait_for_install, report)
        if name is None:
            model = await _open_default(catalogue, options, report)
        else:
            model = await _open(catalogue.entry(name), Resolver(public_name(name), options), (), report)
    model.identity += identify(name, options)
    return model


async def pull(name: str, options: ModelOptions, on_progress: Report, must_fit: bool = True) -> Path:
    """Downloads, and converts, what runs `name` fastest here. Returns the file or folder that will run."""
    checked_device(options.device)
    entry = load_catalogue(options).entry(name)
    if isinstance(entry, RemoteEntry):
        raise ModelError(f"{public_name(name)} runs on a server, so there is nothing to download.")
    resolver = Resolver(public_name(name), options_for(entry, options), disk_first=False, must_fit=must_fit)
    with _finishing_stages(on_progress) as report:
        await in_thread(wait_for_install, report)
        resolved = await in_thread(partial(resolver.resolve, entry), report)
        with suppress(NoNetwork):  # the model was on disk already, and may well have no projector
            await in_thread(Sight(resolved.path).fetch, report)
    return resolved.adapter or resolved.path


async def _open_default(catalogue: Catalogue, options: ModelOptions, report: Report) -> Model:
    offline = await in_thread(lambda job: resolve.skipped_defaults(catalogue, options), report)
    hub = Hub()
    passed: dict[str, ModelError] = {}
    for name in catalogue.default:
        entry = catalogue.entries[name]
        resolver = Resolver(name, options, hub, fast_only=True, offline=name in offline)
        try:
            return await _open(entry, resolver, _notes(passed), report)
        except ModelError as error:
            if isinstance(entry, LocalEntry) and not isinstance(error, Unavailable):
                raise  # a damaged file or a lack of memory is no reason to download another model
            passed[name] = error
            paths.leave_marker(resolve.failure_marker(entry, options))
    # A slow model is better than none, and the last in the list is likely the smallest.
    for name in reversed([name for name, error in passed.items() if isinstance(error, TooSlow)]):
        del passed[name]
        notes = (*_notes(passed), f"Nothing here runs at reading speed, so {name} will be slow.")
        try:
            return await _open(catalogue.entries[name], Resolver(name, options, hub), notes, report)
        except Unavailable as error:
            passed[name] = error
    ready = [name for name, entry in catalogue.entries.items() if Resolver(name, options).is_ready(entry)]
    others = [f"-m {name} needs no download." for name in ready if name not in passed]
    raise ModelError("\n".join(["No default model can be had.", *_notes(passed), *others[:3]]))


def _notes(passed: dict[str, ModelError]) -> tuple[str, ...]:
    names: dict[str, list[str]] = {}
    for name, error in passed.items():
        names.setdefault(str(error), []).append(name)
    return tuple(f"Passed over {', '.join(group)}: {reason}" for reason, group in names.items())


async def _open(entry: Entry, resolver: Resolver, notes: tuple[str, ...], report: Report) -> Model:
    resolver = replace(resolver, options=options_for(entry, resolver.options))
    if isinstance(entry, RemoteEntry):
        from tuichat.models.remote import open_remote

        model: Model = await open_remote(resolver.name, entry, resolver.options)
        model.info = replace(model.info, notes=(*notes, *model.info.notes))
    else:
        load = partial(_open_local, entry, resolver, notes)
        model = await in_thread(load, report, discard=lambda model: model.free())
    model.set_defaults(entry.defaults)
    return model


def _open_local(entry: LocalEntry, resolver: Resolver, notes: tuple[str, ...], job: Job) -> "LocalModel":
    from tuichat.models.local import LocalModel

    found = resolver.resolve(entry, job)
    sight = Sight(found.path, resolver.name)
    why_blind = _why_blind(found, sight)
    locate = sight.locate if sight.may_exist and not why_blind else None
    try:
        engine = _load(found, resolver, job, locate)
    except UnreadableGguf:
        if found.backend.kind != "converted":
            raise
        found.path.unlink(missing_ok=True)  # it is only a cache
        found = resolver.resolve(entry, job)
        engine = _load(found, resolver, job, locate)
    converted = found.backend.kind == "converted"
    notes = (*notes, *found.notes, *_unapplied_adapters(found), *engine.notes)
    model = LocalModel(engine, resolver.name, converted=converted, notes=notes)
    model.info = replace(model.info, why_blind=why_blind)
    model.fetch_sight = None if sight.path or not locate else partial(_fetch_sight, sight)
    model.set_defaults(engine.sampling)
    model.free_when_unused()
    return model


def _why_blind(found: ModelFiles, sight: Sight) -> str:
    if found.backend.kind != "gguf":
        return ""
    if not sight.may_exist:
        return (
            "Choose a model that can. If this one has an mmproj GGUF, put the two in a folder of their own."
        )
    try:
        llama_library.mtmd()
    except ModelError as error:
        return str(error)
    return ""


async def _fetch_sight(sight: Sight, on_progress: Report) -> bool:
    """False if the model's repository turns out to have nothing to see with."""
    with _finishing_stages(on_progress) as report:
        try:
            await in_thread(sight.locate, report)
        except Unavailable:
            if sight.may_exist:
                raise
    return bool(sight.path)


def _unapplied_adapters(found: ModelFiles) -> Iterator[str]:
    """Whoever names a folder may mean all that is in it."""
    if found.backend.kind == "gguf" and found.backend.source == found.path.parent:
        for file in sorted(found.path.parent.iterdir()):
            with suppress(ModelError):
                if file.name == ADAPTER_FILES[0] or (is_gguf(file) and read_header(file).is_adapter):
                    yield f"The LoRA adapter in {file.name} is not applied. Merge it into the GGUF to use it."


def _load(found: ModelFiles, resolver: Resolver, job: Job, locate: Locate | None) -> Engine:
    job.check()
    job.report(Progress(f"Loading {Path(resolver.name).name}"))
    options = resolver.options
    if found.backend.kind != "transformers":
        return LlamaEngine(found.path, options.device, options.context, job.cancelled, locate)
    from tuichat.engines.transformers import TransformersEngine

    job.check()
    return TransformersEngine(found.path, options.device, options.context, found.adapter, locate)


@contextmanager
def _finishing_stages(on_progress: Report) -> Iterator[Report]:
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
