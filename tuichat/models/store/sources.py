"""Where weights come from, and which of a folder's or a repository's files make the model."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tuichat.engines.checkpoint import ADAPTER_FILES, INDEX, WEIGHTS
from tuichat.engines.gguf_header import part_names
from tuichat.engines.quantisation import MODELOPT_FILE
from tuichat.language.errors import ModelError

# The files that llama.cpp passes over. An upper-case "MTP" marks a whole model that has those layers.
_SIDECAR = re.compile(r"(?i:mmproj|imatrix)|(?:mtp|dflash|eagle3|dspark)-")
_QUANTISATION = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q|B?F|(?:MX|NV)?FP)\d+(?:_[A-Z0-9]+)*(?=[.-])")
_BEST_BITS = ("4", "5", "6", "8", "16", "3", "2", "32", "1", "")
_BEST_KINDS = ("_K_M", "_K_XL", "_K_L", "_K_S", "_K", "MXFP4", "_XS", "_NL", "_0", "BF16")
_BEST_PROJECTORS = ("Q8_0", "F16", "BF16", "F32")

ADAPTER_CONFIG, ADAPTER_WEIGHTS = ADAPTER_FILES
CONFIG_FILES = ("config.json", MODELOPT_FILE, ADAPTER_CONFIG, INDEX)  # they say what the weights are
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    MODELOPT_FILE,
    *PROCESSOR_FILES,
)
_OLD_TOKENIZER = ("tokenizer.model", "vocab.json", "merges.txt", "tekken.json")
CHECKPOINT_SETTINGS = (*_SETTINGS, *_OLD_TOKENIZER)


class Unavailable(ModelError):
    """This source or engine cannot be had here, though another might."""


@dataclass(frozen=True, slots=True)
class HubSource:
    repo: str
    file: str | None = None
    tag: str | None = None  # a part of the file's name, such as Q4_K_M
    revision: str = "main"
    folder: str = ""
    exact: bool = False  # no other file may stand in for one that has gone

    def __str__(self) -> str:
        """A name that `-m` reads back."""
        if self.revision != "main" or self.folder:
            view, inside = ("blob", self.file) if self.file else ("tree", self.folder)
            return f"hf.co/{self.repo}/{view}/{quote(self.revision, safe='')}/{quote(inside)}".rstrip("/")
        return self.repo + (f"/{self.file}" if self.file else f":{self.tag}" if self.tag else "")

    @property
    def is_gguf(self) -> bool:
        """False for a whole repository, which may hold either format."""
        return bool(self.file or self.tag or self.folder)

    def gguf_files(self, names: Collection[str]) -> list[str]:
        """The parts of the GGUF that it names, among the repository's `names`."""
        if self.folder:
            names = [name for name in names if name.startswith(f"{self.folder}/")]
        if self.tag:  # a whole word, so that F16 is not BF16
            word = re.compile(rf"(?:^|[-._/]){re.escape(self.tag)}[.-]", re.IGNORECASE)
            names = list(filter(word.search, names))
        return gguf_files(names, self.file)


Source = Path | HubSource


def is_gguf(name: object) -> bool:
    return str(name).lower().endswith(".gguf")


def gguf_files(names: Collection[str], wanted: str | None = None) -> list[str]:
    """The parts of `wanted`, or of the GGUF that best trades size for quality. Empty if there is none."""
    return _parts(wanted, names) if wanted else next(iter(gguf_models(names)), [])


def gguf_models(names: Collection[str]) -> list[list[str]]:
    """The parts of each whole model, the best first. Projectors and draft models are left out."""
    files = (name for name in names if is_gguf(name) and not _SIDECAR.search(name.rpartition("/")[2]))
    firsts = (name for name in files if name == part_names(name)[0])
    return [parts for name in sorted(firsts, key=_preference) if (parts := _parts(name, names))]


def projector_files(model: str, names: Collection[str], is_one_model: bool) -> list[str]:
    """The projectors for the GGUF `model`, the best first.

    Another model's would show it nonsense. So among several models, only one with its own name counts.
    """

    def stem(name: str) -> str:
        unquantised = _QUANTISATION.sub("", Path(name).name.upper())
        return re.sub(r"MMPROJ|\bUD-|-\d{5}-OF-\d{5}|[^A-Z0-9]", "", unquantised)

    def preference(name: str) -> tuple[bool, int, str]:
        kinds = (*_BEST_PROJECTORS, quantisation(name))
        return Path(name).parent != Path(model).parent, kinds.index(kinds[-1]), name

    found = [name for name in names if is_gguf(name) and "mmproj" in Path(name).name.lower()]
    is_alone = is_one_model or all(stem(parts[0]) == stem(model) for parts in gguf_models(names))
    return sorted([name for name in found if stem(name) == stem(model)] or found * is_alone, key=preference)


def _parts(name: str, names: Collection[str]) -> list[str]:
    parts = part_names(name)
    return parts if all(one in names for one in parts) else []


def short_source(source: HubSource, parts: list[str], names: Collection[str]) -> HubSource:
    """The GGUF of `parts`: by its quantisation if that is enough to tell it from the other `names`."""
    tagged = HubSource(source.repo, tag=quantisation(parts[0]))
    if tagged.tag and source.revision == "main" and tagged.gguf_files(names) == parts:
        return tagged
    return HubSource(source.repo, parts[0], revision=source.revision)


def quantisation(name: str) -> str:
    """Such as "Q4_K_M". Empty if the file's name does not say."""
    return str(["", *_QUANTISATION.findall(name.upper())][-1])


def _preference(name: str) -> tuple[int, int, int, int, str]:
    kind = quantisation(name)
    bits = "".join(re.findall(r"\d+", kind)[:1])
    quality = next((rank for rank, best in enumerate(_BEST_KINDS) if kind.endswith(best)), len(_BEST_KINDS))
    return _BEST_BITS.index(bits if bits in _BEST_BITS else ""), quality, name.count("/"), len(name), name


def is_bare_adapter(folder: Path) -> bool:
    """Whether it holds an adapter without the weights of its base."""
    return (folder / ADAPTER_CONFIG).is_file() and not any(
        (folder / one).exists() for one in (WEIGHTS, INDEX)
    )


def checkpoint_files(names: Collection[str], shards: Collection[str] = ()) -> list[str]:
    """What transformers needs, weights last: whole weights on disk then mean a whole model.

    `shards` are those that the index names.
    """
    weights = [WEIGHTS] if WEIGHTS in names else [INDEX, *sorted(shards)] if INDEX in names else []
    adapter = [ADAPTER_CONFIG, ADAPTER_WEIGHTS] if ADAPTER_CONFIG in names else []
    weights = [*(weights if "config.json" in names else []), *adapter]
    if not weights or (adapter and ADAPTER_WEIGHTS not in names):
        return []
    settings = _SETTINGS if "tokenizer.json" in names else CHECKPOINT_SETTINGS
    return [*(name for name in settings if name in names), *weights]
