"""Finds the chat models in the Hugging Face cache, LM Studio's folder and Ollama's store.

It only reads files. They are other programs', so whatever cannot be read is passed over.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuichat import paths
from tuichat.engines.checkpoint import read_json, tensors
from tuichat.engines.gguf_header import gguf_parts, read_header
from tuichat.engines.quantisation import check_quantisation
from tuichat.language.errors import ModelError
from tuichat.models.store import hub_cache
from tuichat.models.store.backends import Backend
from tuichat.models.store.names import OLLAMA
from tuichat.models.store.sources import HubSource, gguf_models, short_source

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, ModelError)
_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")  # of the service that Ollama's installer makes
_GENERATORS = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")


@dataclass(frozen=True, slots=True)
class Installed:
    name: str  # for -m
    store: str
    path: Path  # a GGUF's first part, or a checkpoint's folder


def installed_models() -> list[Installed]:
    found: list[Installed] = []
    for store in (_hub_cache, _lm_studio, _ollama):
        with suppress(*_UNREADABLE):
            found.extend(store())
    return [model for model in found if model.name.isprintable()]  # no other name could be typed back


def _hub_cache() -> Iterator[Installed]:
    seen: set[tuple[str, str]] = set()  # an older snapshot adds only what the newer one lacks
    for revision in hub_cache.cached_revisions():
        with suppress(*_UNREADABLE):
            for source, file, path in _snapshot_models(revision):
                if (source.repo, file) not in seen:
                    seen.add((source.repo, file))
                    yield Installed(str(source), "Hugging Face cache", path)


def _snapshot_models(revision: HubSource) -> Iterator[tuple[HubSource, str, Path]]:
    folder = hub_cache.snapshot(revision)
    names = hub_cache.file_names(folder)
    for parts in gguf_models(names):
        if _gguf_chats(folder / parts[0]):
            yield short_source(revision, parts, names), parts[0], folder / parts[0]
    if (weights := Backend("transformers", revision).weights_on_disk()) and _checkpoint_chats(weights):
        yield revision, "", folder


def _lm_studio() -> Iterator[Installed]:
    for root in _lm_studio_folders():
        # By depth, since that follows the links that people make here, and cannot loop.
        files = (file for depth in range(4) for file in root.glob("*/" * depth + "*"))
        for parts in sorted(gguf_models({file.relative_to(root).as_posix() for file in files})):
            if _gguf_chats(path := root / parts[0]):
                yield Installed(str(path), "LM Studio", path)


def _lm_studio_folders() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    with suppress(*_UNREADABLE):
        homes.insert(0, Path((Path.home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip()))
    folders = [home / "models" for home in homes]
    for home in homes:
        with suppress(*_UNREADABLE):
            folders.append(Path(read_json(home / "settings.json")["downloadsFolder"]))
    return list({os.path.realpath(one): one for one in folders if one.is_absolute()}.values())


def _ollama() -> Iterator[Installed]:
    chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")
    seen: set[str] = set()
    for store in [Path(chosen)] if chosen else [Path.home() / ".ollama" / "models", _SERVICE_STORE]:
        for manifest in sorted(store.glob("manifests/*/*/*/*")):
            with suppress(*_UNREADABLE):
                name = _ollama_name(*manifest.parts[-4:])
                if name not in seen and manifest.is_file() and (weights := _ollama_weights(store, manifest)):
                    seen.add(name)
                    yield Installed(OLLAMA + name, "Ollama", weights)


def _ollama_name(host: str, owner: str, model: str, tag: str) -> str:
    """As `ollama list` shows it."""
    return f"{host}/{owner}/{model}:{tag}".removeprefix("registry.ollama.ai/library/").removeprefix(
        "registry.ollama.ai/"
    )


def _ollama_weights(store: Path, manifest: Path) -> Path | None:
    """None for a model of Ollama's cloud too, which has no weights here."""
    layers = read_json(manifest)["layers"]
    blobs = [store / "blobs" / Path(layer["digest"].replace(":", "-")).name for layer in layers]
    kinds = [layer["mediaType"].rpartition(".")[2] for layer in layers]
    if "model" not in kinds or not all(blob.is_file() for blob in blobs):
        return None
    weights = blobs[kinds.index("model")]
    return weights if _gguf_chats(weights, needs_template=False) else None  # Ollama has templates of its own


def _gguf_chats(first: Path, needs_template: bool = True) -> bool:
    """Whether it is whole, and a chat model. A yes is remembered, since a header takes a while to read."""
    with suppress(*_UNREADABLE):
        parts = gguf_parts(first)
        known = paths.marker("chats", ([*map(paths.stamp, parts)], needs_template))
        if known.exists():
            return True
        metadata, *_ = (read_header(part).metadata for part in parts if part.is_file())
        family = metadata["general.architecture"]
        if (
            metadata.get("general.type", "model") == "model"
            and "tokenizer.ggml.tokens" in metadata
            and ("tokenizer.chat_template" in metadata or not needs_template)
            and not metadata.get(f"{family}.pooling_type")
            and metadata.get(f"{family}.attention.causal", True)
        ):
            paths.leave_marker(known)
            return True
    return False


def _checkpoint_chats(folder: Path) -> bool:
    """Raises if it is damaged, or quantised in a way that cannot run here."""
    tensors(folder)
    check_quantisation(folder, folder.name)
    config = read_json(folder / "config.json")
    is_embedder = (folder / "modules.json").exists()
    generates = any(kind.endswith(_GENERATORS) for kind in config.get("architectures") or ())
    has_template = any(folder.glob("chat_template.*")) or "chat_template" in read_json(
        folder / "tokenizer_config.json"
    )
    return generates and has_template and not is_embedder and not config.get("is_encoder_decoder")
