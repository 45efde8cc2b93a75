"""The files that a model needs only to see: a GGUF's projector, or a checkpoint's processor settings."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tuichat import paths
from tuichat.engines.checkpoint import has_vision
from tuichat.models.store.download import Hub, NoNetwork, fetch_files
from tuichat.models.store.hub_cache import file_names, snapshot, source_of
from tuichat.models.store.sources import PROCESSOR_FILES, HubSource, Unavailable, projector_files
from tuichat.threads import Job


class Sight:
    """For the GGUF or the checkpoint's folder at `model`. Making one uses no network."""

    def __init__(self, model: Path, name: str = "The model") -> None:
        self._model, self._name = model, name
        self._source = source_of(model)
        self._root = snapshot(self._source) if self._source else model if model.is_dir() else model.parent
        names = file_names(self._root) if self._source else [file.name for file in self._root.glob("*")]
        self.path = self._located(self._root, self._wanted(names))  # None until it is on disk

    @property
    def may_exist(self) -> bool:
        if self._model.is_dir() and not has_vision(self._model):
            return False
        return bool(self.path or (self._source and not self._absent.exists()))

    def note(self, names: Collection[str]) -> list[str]:
        """Those of its repository's files that it needs. If none, the hub is not asked again."""
        if not (wanted := self._wanted(names)):
            paths.leave_marker(self._absent)
        return wanted

    def fetch(self, job: Job) -> None:
        """Downloads it, if there is one to be had."""
        if not self.path and self._source and self.may_exist:
            self.path = self._download(self._source, job)

    def locate(self, job: Job | None = None) -> Path:
        try:
            self.fetch(job or Job())
        except Unavailable as error:
            raise Unavailable(f"{self._name} cannot see pictures without a download. {error}") from error
        if not self.path:
            lacked = "processor" if self._model.is_dir() else "projector"
            raise Unavailable(f"{self._name} cannot see pictures: its repository has no {lacked}.")
        return self.path

    def _download(self, source: HubSource, job: Job) -> Path | None:
        """From the model's own commit: a later one would leave the model behind in an old snapshot."""
        hub = Hub()
        try:
            names = hub.repository(source).files
        except NoNetwork:
            raise
        except Unavailable:  # the repository's history has been squashed
            source = replace(source, revision="main")
            names = hub.repository(source).files
        if wanted := self.note(names):
            fetch_files(source, wanted, Path(wanted[0]).name, job)
        return self._located(snapshot(source), wanted)

    def _wanted(self, names: Collection[str]) -> list[str]:
        if self._model.is_dir():
            return [name for name in PROCESSOR_FILES if name in names]
        own = self._model.relative_to(self._root).as_posix()
        return projector_files(own, names, is_one_model=bool(self._source))[:1]

    def _located(self, root: Path, wanted: list[str]) -> Path | None:
        return None if not wanted else root if self._model.is_dir() else root / wanted[0]

    @property
    def _absent(self) -> Path:
        return paths.marker("blind", self._model)
