"""A bot's trained model: a peft folder, with a record of what it was trained on.

Invariant: a folder under an adapter's name is whole. A new one is written beside it and then renamed.
"""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

from tuichat.engines.checkpoint import read_json
from tuichat.language.errors import ModelError
from tuichat.language.generation import Prompt
from tuichat.language.steps import Distribution, Hole
from tuichat.text import common_prefix

SUFFIX = ".adapter"
RECORD = "training.json"
DEFAULTS = {"temperature": 0}  # for a trained model's holes
CONTEXT = 8192  # tokens, at most, that it is trained on


@dataclass(frozen=True)
class Frame:
    """The start and the end that some texts had in common, in whole words."""

    start: str
    end: str

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Frame":
        if len(set(texts)) == 1:
            return cls(texts[0], texts[0])
        start, end = common_start(texts), common_end(texts)
        return cls(start[: len(start) - len(re.split(r"\s", start)[-1])], re.sub(r"\A\S*", "", end))

    def fits(self, text: str) -> bool:
        return text.startswith(self.start) and text.endswith(self.end)


def common_start(texts: Sequence[str]) -> str:
    return min(texts)[: common_prefix(min(texts), max(texts))]


def common_end(texts: Sequence[str]) -> str:
    return common_start([text[::-1] for text in texts])[::-1]


def prompt_text(prompt: Prompt) -> str:
    """The prompt in no model's template, for a `Frame`."""
    return "".join(f"{one.role}: {one.text}\n" for one in prompt.messages) + f"assistant: {prompt.opening}"


def described(hole: Hole | Distribution) -> str:
    """Its shape, for a `Frame`."""
    return hole.shape.describe() if isinstance(hole, Hole) else "\n".join(sorted(hole.options))


@dataclass(frozen=True)
class TrainedHole:
    """What was the same for a hole in every case."""

    shape: Frame  # of its description
    prompt: Frame


@dataclass(frozen=True)
class Training:
    base: str
    holes: dict[str, TrainedHole]
    trained_on: list[str]  # a digest of each case
    held_out: list[str]

    def write(self, folder: Path) -> None:
        (folder / RECORD).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


@dataclass(frozen=True)
class Adapter:
    """It names a model, as its folder does, and differs from an earlier adapter in the same folder."""

    folder: Path
    written: int  # the time of its record
    training: Training = field(compare=False, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    __str__ = __fspath__

    def warning(self, hole: Hole | Distribution, prompt: Prompt) -> str | None:
        """For one of its holes, if that is no longer what it learnt."""
        learnt = self.training.holes[hole.name]
        fits = {
            "shape": learnt.shape.fits(described(hole)),
            "prompt": learnt.prompt.fits(prompt_text(prompt)),
        }
        if all(fits.values()):
            return None
        changed = " and the ".join(part for part, is_same in fits.items() if not is_same)
        return (
            f"The {changed} of {hole.name!r} changed since {self.folder.name} was trained. "
            "Train it again, or give --untrained."
        )


def find_adapter(folder: Path) -> Adapter | None:
    for candidate in (folder, _retired(folder)):
        if candidate.is_dir():
            try:
                return _read(candidate, (candidate / RECORD).stat().st_mtime_ns)
            except (OSError, ModelError, LookupError, TypeError, AttributeError) as error:
                raise ModelError(
                    f"{candidate} has no readable {RECORD}. Remove the folder and run `tuichat train` again, "
                    "or leave it out with --untrained."
                ) from error
    return None


@lru_cache(maxsize=16)
def _read(folder: Path, written: int) -> Adapter:
    record = read_json(folder / RECORD)
    holes = {
        name: TrainedHole(Frame(**hole["shape"]), Frame(**hole["prompt"]))
        for name, hole in record["holes"].items()
    }
    return Adapter(folder, written, Training(record["base"], holes, record["trained_on"], record["held_out"]))


def install(new: Path, folder: Path) -> None:
    """Puts `new` in the place of the adapter. Between the two renames, `find_adapter` finds the old one."""
    for file in new.iterdir():
        file.chmod(0o600)
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
    if folder.exists():
        shutil.rmtree(_retired(folder), ignore_errors=True)
        folder.rename(_retired(folder))
    new.rename(folder)
    shutil.rmtree(_retired(folder), ignore_errors=True)


def _retired(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")
