"""A bot's trained model: a peft folder, with a record of what it was trained on.

Invariant: a folder under an adapter's name is whole. A new one is written beside it and then renamed.
"""

import json
import os
import re
import shutil
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

from tuichat.engines.checkpoint import read_json
from tuichat.language.errors import ModelError
from tuichat.language.generation import Prompt
from tuichat.language.steps import Distribution, Hole

SUFFIX = ".adapter"
RECORD = "training.json"
DEFAULTS = {"temperature": 0}  # for a trained model's holes
CONTEXT = 8192  # tokens, at most, that it is trained on
ASSISTANT = "\nassistant: "  # in `prompt_text`


def prompt_text(prompt: Prompt) -> str:
    """The prompt in no model's template."""
    return "".join(f"\n{one.role}: {one.text}" for one in prompt.messages) + ASSISTANT + prompt.opening


def shape_parts(hole: Hole | Distribution) -> list[str]:
    """Its shape's description, cut before and after the name of each field."""
    described = hole.shape.describe() if isinstance(hole, Hole) else json.dumps(sorted(hole.options))
    return re.split(r'("[^"]*": )', described)


@dataclass(frozen=True)
class TrainedHole:
    """What was the same for a hole in every case."""

    shape: list[str | None]  # its parts, with None for one that may vary. Empty if even their number did
    start: str  # of its prompt
    end: str
    lead: str  # the text just before the user's message
    tail: str  # and just after

    def has_shape(self, parts: list[str]) -> bool:
        return not self.shape or (
            len(parts) == len(self.shape)
            and all(fixed in (None, part) for fixed, part in zip(self.shape, parts, strict=True))
        )

    def has_prompt(self, text: str, message: str) -> bool:
        quoted = [one for one in (message, message.strip()) if one and one in text]
        is_framed = not quoted or any(self.lead + one + self.tail in text for one in quoted)
        return is_framed and text.startswith(self.start) and text.endswith(self.end)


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

    def replaces(self, other: object) -> bool:
        return isinstance(other, Adapter) and other.folder == self.folder and other != self

    def warning(self, hole: Hole | Distribution, prompt: Prompt, message: str) -> str | None:
        """For one of its holes, if that is no longer what it learnt."""
        learnt = self.training.holes[hole.name]
        fits = {
            "shape": learnt.has_shape(shape_parts(hole)),
            "prompt": learnt.has_prompt(prompt_text(prompt), message),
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
            except PermissionError:
                raise ModelError(f"Only its owner may read {candidate}. Change that with chown.") from None
            except (OSError, ModelError, LookupError, TypeError, AttributeError) as error:
                raise ModelError(
                    f"{candidate} has no readable {RECORD}. Remove the folder and run `tuichat train` again, "
                    "or leave it out with --untrained."
                ) from error
    return None


@lru_cache(maxsize=16)
def _read(folder: Path, written: int) -> Adapter:
    record = read_json(folder / RECORD)
    holes = {name: TrainedHole(**hole) for name, hole in record["holes"].items()}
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
