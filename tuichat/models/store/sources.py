"""Where weights come from, and which of a folder's or a repository's files make the model."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tuichat.engines.checkpoint import INDEX, WEIGHTS
from tuichat.language.errors import ModelError

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", re.ASCII | re.IGNORECASE)
_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANTISATIONS = ("q4_k_m", "q4_k_s", "q5_k_m", "q4_0", "mxfp4", "q6_k", "q8_0", "q5_", "q4_", "f16")
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_OLD_TOKENIZER = ("tokenizer.model", "vocab.json", "merges.txt", "tekken.json")
CHECKPOINT_SETTINGS = (*_SETTINGS, *_OLD_TOKENIZER)


class Unavailable(ModelError):
    """This source or engine cannot be had here, though another might."""


@dataclass(frozen=True, slots=True)
class HubSource:
    repo: str
    file: str | None = None

    def __str__(self) -> str:
        return f"{self.repo}/{self.file}" if self.file else self.repo


Source = Path | HubSource


def is_gguf(name: object) -> bool:
    return str(name).lower().endswith(".gguf")


def parse_source(text: str, base: Path) -> Source:
    """A path from `base` if one exists there or `text` cannot be a name on the hub."""
    path = base / os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    name = _HUB_NAME.fullmatch(text)
    if not name or os.path.lexists(path) or (is_gguf(text) and not name[2]):
        return path
    return HubSource(name[1], name[2])


def gguf_files(names: Collection[str], wanted: str | None = None) -> list[str]:
    """The parts of `wanted`, or of the GGUF that best trades size for quality. Empty if there is none."""
    models = [name for name in names if is_gguf(name) and not re.search("mmproj|imatrix", name.lower())]
    chosen = wanted or min(models, key=_preference, default="")
    part = _PART.search(chosen)
    parts = [chosen]
    if part:
        parts = [_PART.sub(f"-{number:05}-of-{part[2]}", chosen) for number in range(1, int(part[2]) + 1)]
    return parts if all(name in names for name in parts) else []


def _preference(name: str) -> tuple[int, int, str]:
    ranks = (rank for rank, kind in enumerate(_QUANTISATIONS) if kind in name.lower())
    return next(ranks, len(_QUANTISATIONS)), len(name), name


def checkpoint_files(names: Collection[str]) -> list[str]:
    """What transformers needs, weights last: whole weights on disk then mean a whole model."""
    shards = sorted(name for name in names if "/" not in name and fnmatchcase(name, "*-of-*.safetensors"))
    shards = [name for name in shards if name.startswith("model")] or shards
    weights = [WEIGHTS] if WEIGHTS in names else [INDEX, *shards] if INDEX in names else []
    if not weights or "config.json" not in names:
        return []
    settings = _SETTINGS if "tokenizer.json" in names else CHECKPOINT_SETTINGS
    return [*(name for name in settings if name in names), *weights]
