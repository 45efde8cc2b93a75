"""Reads the ways to name a model outside the catalogue: a path, a place on the hub, or a server.

A URL may hold a key. So no error repeats one, and whatever is shown or saved goes through `public_name`.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tuichat.language.errors import ModelError
from tuichat.models.store.sources import HubSource, Source, is_gguf

OLLAMA = "ollama:"
_OLLAMA_PORT = 11434
_HUB_HOST = re.compile(r"hf://|(?:https?://)?(?:[^/@]*@)?(?:www\.)?(?:hf|huggingface)\.co(?:/|$)", re.I)
_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_HUB_NAME = re.compile(_REPO + r"(?:[/:](?P<file>.+\.gguf)|:(?P<tag>[\w.-]+))?", re.ASCII | re.I)
_HUB_PAGE = re.compile(
    _REPO + r"/(?P<view>tree|blob|resolve)/(?P<revision>refs/pr/\d+|[^/]+)(?:/(?P<path>.*))?", re.ASCII
)
_NOT_OWNERS = ("datasets", "spaces", "collections", "papers", "docs", "blog", "api")
_ADDRESS = re.compile(r"[a-z][\w+.-]*://|[^/]*:[^/]*@|[^/]*:\d+(?:/|$)", re.I)


def parse_source(text: str, base: Path) -> Source:
    """A path from `base` if one exists there or `text` cannot be a name on the hub."""
    path = base / os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if os.path.lexists(path):
        return path
    if host := _HUB_HOST.match(text):
        return _from_hub_url(text[host.end() :])
    return _from_hub_name(text) or path


def _from_hub_name(text: str) -> HubSource | None:
    name = _HUB_NAME.fullmatch(text)
    if not name or is_gguf(name["repo"]):
        return None
    tag = None if (name["tag"] or "").lower() == "latest" else name["tag"]  # Ollama's word for no tag
    return HubSource(name["repo"], name["file"], tag)


def _from_hub_url(rest: str) -> HubSource:
    """`rest` follows the host."""
    path, _, query = rest.partition("#")[0].partition("?")
    path = path.strip("/")
    if page := _HUB_PAGE.fullmatch(path):
        repo, revision, inside = page["repo"], unquote(page["revision"]), unquote(page["path"] or "")
        if is_gguf(inside):
            source: HubSource | None = HubSource(repo, inside, revision=revision)
        else:  # any other file stands for the model that it belongs to
            folder = inside if page["view"] == "tree" else inside.rpartition("/")[0]
            source = HubSource(repo, revision=revision, folder=folder)
    else:
        shown = [f"/{file}" for file in parse_qs(query).get("show_file_info", ()) if is_gguf(file)]
        source = _from_hub_name(unquote(path).removesuffix(".git") + "".join(shown[:1]))
    if not source or source.repo.partition("/")[0] in _NOT_OWNERS or ".." in source.revision:
        raise ModelError("That is not a model's address on the hub. One looks like hf.co/owner/repo:Q4_K_M.")
    return source


def is_address(text: str) -> bool:
    """Whether it was meant as a URL, though it may be a wrong one."""
    return bool(_ADDRESS.match(text)) and not os.path.lexists(text)


def server_address(text: str) -> tuple[str, str]:
    """The URL of the API, and the model that follows `#`, or ""."""
    url, _, model = text.strip().partition("#")
    check_url(url, "A server's URL")
    parts = urlsplit(url)
    if is_gguf(parts.path):
        raise ModelError("Only the Hugging Face hub is downloaded from. Fetch that file, and name its path.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return parts._replace(path=path).geturl(), unquote(model)


def ollama_url() -> str:
    """OLLAMA_HOST, read as Ollama reads it: with a scheme, the default port is the scheme's."""
    host = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    scheme, has_scheme, rest = host.rpartition("://")
    address, _, path = rest.partition("/")
    if address.count(":") > 1 and not address.startswith("[") and "@" not in address:
        address = f"[{address}]"
    # The server's setting for every interface is no address to connect to.
    address = re.sub(r"^(?:0\.0\.0\.0|\[::\])?(?=:|$)", "127.0.0.1", address, count=1)
    if not has_scheme and not re.search(r":\d+$", address):
        address += f":{_OLLAMA_PORT}"
    url = f"{scheme or 'http'}://{address}/{path}".rstrip("/").removesuffix("/v1") + "/v1"
    check_url(url, "OLLAMA_HOST")
    return url


def check_url(text: str, what: str) -> None:
    if not _is_url(text):
        raise ModelError(f"{what} must look like http://localhost:8000/v1.")
    if "@" in urlsplit(text).netloc:
        raise ModelError(
            f"{what} has a user or a password: keep passwords out of it. In an entry of models.toml, name "
            "the key's variable in api_key_env."
        )


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def public_name(name: str) -> str:
    """`name` without a URL's user, password and query. A URL on the hub becomes its short form."""
    name = name.strip() if is_address(name.strip()) else name
    if _HUB_HOST.match(name):
        with suppress(ModelError):
            return str(parse_source(name, Path()))
    elif not is_address(name):
        return name
    scheme, separator, rest = name.partition("://") if re.match(r"[\w+.-]+://", name) else ("", "", name)
    # A model's name may hold "@" too. But where the URL does not parse, a password may hold "/" or "#".
    end = len(urlsplit(name).netloc) if _is_url(name) else len(rest)
    rest = rest[:end].rpartition("@")[2] + rest[end:]
    return scheme + separator + re.sub(r"^([^?#]*)\?[^#]*", r"\1", rest)
