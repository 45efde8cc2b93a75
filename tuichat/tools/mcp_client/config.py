"""Reads `mcp.json` in the settings folder. No error quotes a value from it, since any may be a secret."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.language.errors import ToolError
from tuichat.language.tools import DEFAULT_TIMEOUT
from tuichat.tools.cleaning import one_line, plain
from tuichat.tools.mcp_client.redaction import Redactor, tokens_in

MAX_TIMEOUT = 3600  # seconds; a larger number is milliseconds, as some other programs count
EXAMPLE = """\
    {"mcpServers": {"git": {
      "command": "uvx", "args": ["mcp-server-git"],
      "readOnly": ["git_status", "git_log", "git_show"]
    }}}"""

URL_KEYS = ("url", "serverUrl", "httpUrl")

_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Entry:
    """One server. Entries are equal if they start or reach the same one."""

    name: str
    command: tuple[str, ...]  # with its arguments; empty if it has a `url`
    env: dict[str, str]
    cwd: Path
    url: str
    headers: dict[str, str]
    read_only: tuple[str, ...] = field(compare=False)
    timeout: float = field(compare=False)
    redact: Redactor = field(compare=False)


class McpConfig:
    """The file as it is now. A fault in one entry leaves the others usable."""

    def __init__(self) -> None:
        self.path = paths.config_folder() / "mcp.json"
        self._written = _servers(_read(self.path), self.path)
        self.names = [name for name, written in self._written.items() if not _is_disabled(written)]
        # One server may read another's key from this file, even that of an entry that cannot start.
        entries = [written for written in self._written.values() if isinstance(written, dict)]
        marked = [secret for written in entries for secret in _marked(written, "secrets")]
        public = {token for one in entries for value in _marked(one, "public") for token in tokens_in(value)}
        values = [[{**one, "readOnly": None}, *(value for _, value in _named(one))] for one in entries]
        tokens = {token for value in _texts(values) for token in tokens_in(value)}
        self.redact = Redactor(marked, tokens - public)

    def entry(self, name: str) -> Entry:
        if name not in self.names:
            raise self.missing(name)
        try:
            return _entry(name, self._written[name], self.path.parent, self.redact)
        except ValueError as error:
            raise ToolError(f"{self.path}, server {name!r}: {error}.") from None

    def missing(self, name: str | None = None) -> ToolError:
        if name in self._written:
            return ToolError(f"The MCP server {name!r} is disabled in {self.path}.")
        if self.names:
            known = one_line(", ".join(self.names), 200)
            return ToolError(f"There is no MCP server {name!r} in {self.path}. It has: {known}.")
        which = f" {name!r}" if name else ""
        return ToolError(f"There is no MCP server{which}. Add one to {self.path}, such as:\n\n{EXAMPLE}")


def _read(path: Path) -> Any:
    """Takes comments and last commas, as editors do, and a fragment without its braces, as READMEs give."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise ToolError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    text = f"{{{text}}}" if text.lstrip()[:1] in ("", '"') else text
    try:
        return json.loads(_LAST_COMMA.sub(r"\1", text), object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ToolError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{path}: {error}.") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key!r} comes twice in one object: merge the two, or rename one")
        found[key] = value
    return found


def _servers(whole: Any, path: Path) -> dict[str, Any]:
    if isinstance(whole, dict):
        whole = whole["mcp"] if isinstance(whole.get("mcp"), dict) and "mcpServers" not in whole else whole
        servers = whole.get("mcpServers", whole.get("servers", None if whole else {}))
        if isinstance(servers, dict):
            return servers
    raise ToolError(f'{path} must have its servers, by name, under "mcpServers":\n\n{EXAMPLE}')


def _is_disabled(written: Any) -> bool:
    return isinstance(written, dict) and (written.get("disabled") is True or written.get("enabled") is False)


def _entry(name: str, written: Any, folder: Path, redact: Redactor) -> Entry:
    """Raises `ValueError`. Keys that only other programs know, such as `autoApprove`, are passed over."""
    if not isinstance(written, dict):
        raise ValueError('it must be an object with a "command" or a "url"')
    written = {key: value for key, value in written.items() if value not in (None, "")}
    address = next((key for key in URL_KEYS if key in written), None)
    if bool(address) == ("command" in written):
        raise ValueError('it needs either a "command" or a "url"')
    if "sse" in (written.get("type"), written.get("transport")):
        raise ValueError("the old SSE transport is not supported: use its streamable HTTP address")
    if "envFile" in written:
        raise ValueError('"envFile" is not read: put its variables under "env", as "KEY": "${KEY}"')
    url = _text(written[address], address).strip() if address else ""
    if address and not re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE):
        raise ValueError(f'"{address}" must be an address that starts with http:// or https://')
    for key in ("secrets", "public"):
        if not set(_list(written, key)) <= {name for name, _ in _named(written)}:
            raise ValueError(f'"{key}" may list only names from its "env", its "headers" or a ${{NAME}}')
    return Entry(
        name=name,
        command=() if address else _command(written, folder),
        env=_table(written, "env"),
        cwd=folder / _path(_text(written.get("cwd", ""), "cwd")),
        url=url,
        headers={key: " ".join(value.split()) for key, value in _table(written, "headers").items()},
        read_only=_list(written, "readOnly"),
        timeout=_seconds(written.get("timeout", 0)) or DEFAULT_TIMEOUT,
        redact=redact,
    )


def _command(written: dict[str, Any], folder: Path) -> tuple[str, ...]:
    command, arguments = _text(written["command"], "command").strip(), _list(written, "args")
    is_a_line = " " in command and not arguments and not (folder / _path(command)).exists()
    return tuple(map(_path, shlex.split(command) if is_a_line else (command, *arguments)))


def _seconds(timeout: Any) -> float:
    timeout = int(timeout) if isinstance(timeout, str) and timeout.isdecimal() else timeout
    if type(timeout) not in (int, float) or not 0 <= timeout <= MAX_TIMEOUT * 1000:
        raise ValueError(f'"timeout" must be a number of seconds, up to {MAX_TIMEOUT}')
    return float(timeout / 1000 if timeout > MAX_TIMEOUT else timeout)


def _list(written: dict[str, Any], key: str) -> tuple[str, ...]:
    if not isinstance(values := written.get(key, []), list):
        raise ValueError(f'"{key}" must be a list of texts')
    return tuple(_text(value, key) for value in values)


def _table(written: dict[str, Any], key: str) -> dict[str, str]:
    if not isinstance(values := written.get(key, {}), dict):
        raise ValueError(f'"{key}" must be an object of names and texts')
    return {name: _text(value, key) for name, value in values.items() if value is not None}


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str | int | float) or re.search("[\0\ud800-\udfff]", str(value)):
        raise ValueError(f'"{key}" holds something that is no text')
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else json.dumps(value)


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if name in ("workspaceFolder", "userHome"):
        return _path("~" if name == "userHome" else ".")
    value = os.environ.get(name) or default
    if value is None and name not in os.environ:
        raise ValueError(f"it uses ${{{name}}}, but no such environment variable is set")
    return value or ""


def _texts(value: Any) -> Iterator[str]:
    """All that are in a value of any form, with their variables expanded where those are set."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None:
        try:
            yield _text(value, "")
        except ValueError:
            yield plain(str(value))


def _named(written: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The values that a user can mark, with their names."""
    for found in _VARIABLE.finditer(json.dumps(written, ensure_ascii=False)):
        yield found[1], found[0]
    for table in (written.get("env"), written.get("headers")):
        yield from table.items() if isinstance(table, dict) else ()


def _marked(written: dict[str, Any], key: str) -> list[str]:
    """The values whose names are listed under `key`. HTTP's word before a credential is no part of it."""
    names = set(_texts(written.get(key)))
    values = _texts([value for name, value in _named(written) if name in names])
    return [_SCHEME.sub("", value.strip()) for value in values]


def _path(text: str) -> str:
    """A lone dot is the user's current folder, which is not the one that the server runs in."""
    return str(Path.cwd()) if text in (".", "./") else os.path.expanduser(text)  # noqa: PTH111
