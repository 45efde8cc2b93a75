"""Reads models.toml: the shipped one, then the user's, then one named with --models. Later entries win."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from tuichat import paths
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.sources import HubSource, Source, gguf_files, is_gguf, parse_source

Server = Literal["llama-server", "vllm", "sglang", "ollama", "openai"]

_LOCAL_KEYS = ("gguf", "transformers")
_REMOTE_KEYS = ("url", "model", "api_key_env", "context", "server")


@dataclass(frozen=True, slots=True)
class LocalEntry:
    gguf: Source | None = None
    transformers: Source | None = None


@dataclass(frozen=True, slots=True)
class RemoteEntry:
    url: str
    model: str
    api_key_env: str | None = None
    context: int | None = None
    server: Server | None = None


Entry = LocalEntry | RemoteEntry


@dataclass(frozen=True, slots=True)
class Catalogue:
    entries: Mapping[str, Entry]
    default: tuple[str, ...]
    own_default: bool  # the user wrote the list

    def entry(self, name: str) -> Entry:
        """What MODEL means: a name, a GGUF file, a folder, or a repository or file on the hub."""
        if name in self.entries:
            return self.entries[name]
        source = parse_source(name, Path())
        if isinstance(source, HubSource):
            return LocalEntry(source, None if source.file else source)
        if name and os.path.exists(source):  # noqa: PTH110 - Path.exists raises on a name that is too long
            return _entry_at(source.absolute())
        if is_gguf(name) or os.sep in name:
            raise ModelError(f"There is no file or folder {source}. Check the path of the model.")
        raise ModelError(
            f"There is no model {name!r}: {_hint(name, self.entries)} A model can also be a .gguf file, "
            "a transformers folder or a hub owner/repo."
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
            entries[name] = _entry(fields, file, f"{file}, model {name!r}")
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
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise ModelError(f'{file}: default must be a list of model names, such as ["smollm2-360m"].')
    for name in names:
        if name not in entries:
            raise ModelError(f"{file}: default names {name!r}, which has no entry: {_hint(name, entries)}")
    return tuple(dict.fromkeys(names))


def _entry(fields: dict[str, Any], file: Path, where: str) -> Entry:
    if "default" in fields:
        raise ModelError(f"{where}: default belongs at the top of the file, above every [models.NAME].")
    _check_keys(fields, (*_LOCAL_KEYS, *_REMOTE_KEYS), where)
    for key, value in fields.items():
        if key != "context" and not (isinstance(value, str) and value.strip()):
            raise ModelError(f"{where}: {key} must be a text in quotes, and not empty.")
    if "url" in fields:
        return _remote_entry(fields, where)
    if misplaced := [key for key in fields if key in _REMOTE_KEYS]:
        raise ModelError(f"{where}: {misplaced[0]} is only for an entry with a url.")
    if not fields:
        raise ModelError(f"{where}: give it a gguf, a transformers or a url.")
    return LocalEntry(**{key: parse_source(value.strip(), file.parent) for key, value in fields.items()})


def _remote_entry(fields: dict[str, Any], where: str) -> RemoteEntry:
    """No message repeats the url or api_key_env: either may hold a key, put there by mistake."""
    if misplaced := [key for key in fields if key in _LOCAL_KEYS]:
        raise ModelError(f"{where}: an entry has either a url or a {misplaced[0]}. Make it two entries.")
    if "model" not in fields:
        raise ModelError(f'{where}: add model = "...", the name that the server knows it by.')
    given: dict[str, Any] = {key: v.strip() if isinstance(v, str) else v for key, v in fields.items()}
    entry = RemoteEntry(**given)
    if not _is_url(entry.url):
        raise ModelError(f"{where}: url must look like http://localhost:8000/v1.")
    if "@" in urlsplit(entry.url).netloc:
        raise ModelError(f"{where}: keep passwords out of the url; name the key's variable in api_key_env.")
    if entry.api_key_env and not entry.api_key_env.isidentifier():
        raise ModelError(f"{where}: api_key_env is the name of an environment variable, not the key itself.")
    if entry.context is not None and (type(entry.context) is not int or entry.context < 1):
        raise ModelError(f"{where}: context must be a whole number of tokens, not {entry.context!r}.")
    if entry.server and entry.server not in get_args(Server):
        raise ModelError(f"{where}: unknown server {entry.server!r}: {_hint(entry.server, get_args(Server))}")
    return entry


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _check_keys(table: Mapping[str, object], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ModelError(f"{where}: unknown key {key!r}: {_hint(key, known)}")


def _hint(word: str, known: Collection[str]) -> str:
    near = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}."
