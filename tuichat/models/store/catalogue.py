"""Reads models.toml: the shipped one, then the user's, then one named with --models. Later entries win."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Any, Literal, cast, get_args

from tuichat import paths
from tuichat.engines.hardware import checked_device
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions, parse_think
from tuichat.language.options import HoleOptions, checked_options
from tuichat.models.store import names
from tuichat.models.store.sources import HubSource, Source, gguf_files, is_gguf

Server = Literal["llama-server", "vllm", "sglang", "ollama", "openai"]

_SIZES = ("gguf_gb", "transformers_gb")
_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "max_tokens", "think")
_SOURCES = ("gguf", "transformers", "url")
_LOCAL_KEYS = ("gguf", "transformers", "device", *_SIZES)
_REMOTE_KEYS = ("url", "model", "api_key_env", "server")
_KEYS = (*_LOCAL_KEYS, *_REMOTE_KEYS, "context", *_DEFAULTS)


@dataclass(frozen=True, slots=True)
class LocalEntry:
    gguf: Source | None = None
    transformers: Source | None = None
    context: int | None = None
    device: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)  # hole options
    # The sizes to show before a download. They do not tell one model from another.
    gguf_gb: float | None = field(default=None, compare=False, repr=False)
    transformers_gb: float | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class RemoteEntry:
    url: str
    model: str = ""  # empty for the only one that the server has
    api_key_env: str | None = None
    context: int | None = None
    server: Server | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)


Entry = LocalEntry | RemoteEntry


def options_for(entry: Entry, options: ModelOptions) -> ModelOptions:
    """The entry sets what the command line left open."""
    device = entry.device if isinstance(entry, LocalEntry) else None
    return replace(options, device=options.device or device, context=options.context or entry.context)


@dataclass(frozen=True, slots=True)
class Catalogue:
    entries: Mapping[str, Entry]
    default: tuple[str, ...]
    own_default: bool  # the user wrote the list

    def entry(self, name: str) -> Entry:
        """What MODEL means: a name, a GGUF file, a folder, a place on the hub, or a server."""
        if name in self.entries:
            return self.entries[name]
        source = names.parse_source(name, Path())
        if isinstance(source, HubSource):
            if source.file:
                source = replace(source, exact=True)
            return LocalEntry(source, None if source.is_gguf else source)
        if name and os.path.exists(source):  # noqa: PTH110 - Path.exists raises on a name that is too long
            return _entry_at(source.absolute())
        if name.startswith(names.OLLAMA):
            if not (model := name.removeprefix(names.OLLAMA).removeprefix("//").strip()):
                raise ModelError("Name one of Ollama's models, as in ollama:NAME. tuichat models lists them.")
            return RemoteEntry(names.ollama_url(), model, server="ollama")
        if names.is_address(name):
            return RemoteEntry(*names.server_address(name))
        if is_gguf(name) or os.sep in name:
            raise ModelError(f"There is no file or folder {source}. Check the path of the model.")
        hint = f"if it is Ollama's, write ollama:{name}." if ":" in name else _hint(name, self.entries)
        raise ModelError(
            f"There is no model {name!r}: {hint} A model can also be a .gguf file, a transformers folder, "
            "a hub owner/repo or a server's URL."
        )


def _entry_at(path: Path) -> LocalEntry:
    if not path.is_dir():
        if path.suffix.lower() in (".safetensors", ".json"):
            raise ModelError(f"{path} is one file of a checkpoint. Name its folder: -m {path.parent}")
        return LocalEntry(gguf=path)
    # A GGUF beside a checkpoint may be an old export, so the checkpoint comes first.
    if not any(path.glob("*.safetensors")) and gguf_files([file.name for file in path.glob("*")]):
        return LocalEntry(gguf=path)
    return LocalEntry(transformers=path)


def user_catalogue() -> Path:
    return paths.config_folder() / "models.toml"


def load_catalogue(options: ModelOptions) -> Catalogue:
    files = [paths.SHIPPED_CATALOGUE]
    if user_catalogue().exists():
        files.append(user_catalogue())
    if options.catalogue:
        files.append(Path(options.catalogue).expanduser().absolute())
    entries: dict[str, Entry] = {}
    default: tuple[str, ...] = ()
    chooser = files[0]
    for file in files:
        table = _read(file)
        _check_keys(table, ("default", "models"), f"{file}")
        for name, fields in _tables(table.get("models", {}), file):
            entries[name] = _entry(fields, entries.get(name), file, f"{file}, model {name!r}")
        if "default" in table:
            default, chooser = _default(table["default"], entries, file), file
    return Catalogue(entries, default, own_default=chooser != files[0])


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ModelError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        escapes = re.search("Unescaped|hex value", str(error))
        hint = " Put a path with backslashes in 'single quotes'." if escapes else ""
        raise ModelError(f"{file} is not valid TOML: {error}.{hint}") from error


def _tables(models: object, file: Path, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each model's table. TOML reads [models.smollm2-1.7b] as two nested tables, so the dots are put back."""
    if not isinstance(models, dict):
        raise ModelError(f"{file}: write each model as a table, such as [models.NAME].")
    for name, table in models.items():
        if not isinstance(table, dict):
            raise ModelError(f"{file}: write {name!r} inside or as a table, such as [models.NAME].")
        nested = {key: value for key, value in table.items() if isinstance(value, dict)}
        fields = {key: value for key, value in table.items() if key not in nested}
        if fields or not nested:
            yield prefix + name, fields
        yield from _tables(nested, file, f"{prefix}{name}.")


def _default(value: Any, entries: Collection[str], file: Path) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list) or not listed or not all(isinstance(name, str) for name in listed):
        raise ModelError(f'{file}: default must be a list of model names, such as ["smollm2-360m"].')
    for name in listed:
        if name not in entries:
            raise ModelError(f"{file}: default names {name!r}, which has no entry: {_hint(name, entries)}")
    return tuple(dict.fromkeys(listed))


def _entry(fields: dict[str, Any], earlier: Entry | None, file: Path, where: str) -> Entry:
    """With no source of its own, the table amends the `earlier` entry of its name."""
    if "default" in fields:
        raise ModelError(f"{where}: default belongs at the top of the file, above every [models.NAME].")
    _check_keys(fields, _KEYS, where)
    try:
        given = {key: _value(key, value, file.parent) for key, value in fields.items()}
    except (ModelError, ValueError) as error:
        raise ModelError(f"{where}: {error}{'' if str(error).endswith(('.', '?')) else '.'}") from None
    if "url" in given:
        earlier = RemoteEntry(given["url"])
    elif any(key in given for key in _SOURCES):
        earlier = LocalEntry()
    elif not (earlier and given):
        raise ModelError(f"{where}: give it a gguf, a transformers or a url, in one table with its settings.")
    for key in given:
        if isinstance(earlier, LocalEntry) and key in _REMOTE_KEYS:
            raise ModelError(f"{where}: {key} is only for an entry with a url.")
        if isinstance(earlier, RemoteEntry) and key in _SOURCES and key != "url":
            raise ModelError(f"{where}: an entry has either a url or a {key}. Make it two entries.")
        if isinstance(earlier, RemoteEntry) and key in _LOCAL_KEYS:
            raise ModelError(f"{where}: {key} is not for an entry with a url.")
    defaults = {key: given.pop(key) for key in _DEFAULTS if key in given}
    return replace(earlier, **given, defaults={**earlier.defaults, **defaults})


def _value(key: str, value: Any, folder: Path) -> Any:
    """No message repeats the url or api_key_env: either may hold a key, put there by mistake."""
    if key in _DEFAULTS:
        return _hole_option(key, value)
    if key == "context":
        if type(value) is not int or value < 1:
            raise ValueError(f"context must be a whole number of tokens, not {value!r}")
        return value
    if key in _SIZES:
        if type(value) not in (int, float) or not 0 < value < inf:
            raise ValueError(f"{key} must be a number of gigabytes, not {value!r}")
        return value
    if not isinstance(value, str) or not (text := value.strip()):
        raise ValueError(f"{key} must be a text in quotes, and not empty")
    if key in ("gguf", "transformers"):
        return _source(key, text, folder)
    if key == "url":
        names.check_url(text, "url")
    elif key == "device":
        checked_device(text)
    elif key == "api_key_env" and not text.isidentifier():
        raise ValueError("api_key_env is the name of an environment variable, not the key itself")
    elif key == "server" and text not in get_args(Server):
        raise ValueError(f"unknown server {text!r}: {_hint(text, get_args(Server))}")
    return text


def _source(key: str, text: str, folder: Path) -> Source:
    source = names.parse_source(text, folder)
    if isinstance(source, Path) and "://" in text:
        raise ValueError(f"{key} takes a path or a place on the Hugging Face hub. A server goes in url")
    if isinstance(source, HubSource) and source.is_gguf and key != "gguf":
        raise ValueError(f"transformers takes a whole repository. For a GGUF in one, write gguf = '{source}'")
    return source


def _hole_option(key: str, value: Any) -> Any:
    if key == "think":
        try:
            return parse_think({"True": "on", "False": "off"}.get(str(value), str(value)))
        except ValueError:
            raise ValueError(
                f'think must be true, false, "low", "medium", "high" or a number of tokens, not {value!r}'
            ) from None
    if isinstance(value, bool):  # Python would take it for 0 or 1
        raise ValueError(f"{key} must be a number, not {str(value).lower()}")
    checked_options(cast(HoleOptions, {key: value}))
    return value


def _check_keys(table: Mapping[str, object], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ModelError(f"{where}: unknown key {key!r}: {_hint(key, known)}")


def _hint(word: str, known: Collection[str]) -> str:
    near = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}."
