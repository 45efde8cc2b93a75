"""Reads `mcp.json` in the settings folder. No error quotes a value from it, since any may be a secret."""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.language.errors import ToolError
from tuichat.language.tools import DEFAULT_TIMEOUT
from tuichat.tools.cleaning import one_line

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


class Config:
    """The file as it is now. A fault in one entry leaves the others usable."""

    def __init__(self) -> None:
        self.path = paths.config_folder() / "mcp.json"
        self._written = _servers(_read(self.path), self.path)

    @property
    def names(self) -> list[str]:
        return [name for name, written in self._written.items() if not _is_disabled(written)]

    def usable(self) -> list[Entry]:
        entries = []
        for name, written in self._written.items():
            with suppress(ValueError):
                entries.append(_EntryReader(written, self.path.parent).read(name))
        return entries

    def expanded(self) -> list[dict[str, Any]]:
        """Every entry as it is written, even one with a fault: its secrets are in the file all the same."""
        tables = (written for written in self._written.values() if isinstance(written, dict))
        return [_EntryReader(written, self.path.parent).expanded() for written in tables]

    def entry(self, name: str) -> Entry:
        if name not in self.names:
            raise self.missing(name)
        try:
            return _EntryReader(self._written[name], self.path.parent).read(name)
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
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} comes twice in one object: merge the two, or rename one")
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


class _EntryReader:
    """Raises `ValueError`. Keys that only other programs know, such as `autoApprove`, are passed over."""

    def __init__(self, written: Any, folder: Path) -> None:
        if not isinstance(written, dict):
            raise ValueError('it must be an object with a "command" or a "url"')
        self._written = {key: value for key, value in written.items() if value not in (None, "")}
        self._folder = folder
        self._variables: dict[str, str] = {}

    def read(self, name: str) -> Entry:
        written = self._written
        address = next((key for key in URL_KEYS if key in written), None)
        if bool(address) == ("command" in written):
            raise ValueError('it needs either a "command" or a "url"')
        if "sse" in (written.get("type"), written.get("transport")):
            raise ValueError("the old SSE transport is not supported: use its streamable HTTP address")
        if "envFile" in written:
            raise ValueError('"envFile" is not read: put its variables under "env", as "KEY": "${KEY}"')
        url = self._text(written[address], address).strip() if address else ""
        if address and not re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE):
            raise ValueError(f'"{address}" must be an address that starts with http:// or https://')
        return Entry(
            name=name,
            command=() if address else self._command(),
            env=self._table("env"),
            cwd=self._folder / (_path(self._text(written["cwd"], "cwd")) if "cwd" in written else ""),
            url=url,
            headers={key: " ".join(value.split()) for key, value in self._table("headers").items()},
            read_only=self._list("readOnly"),
            timeout=self._timeout() or DEFAULT_TIMEOUT,
        )

    def expanded(self) -> dict[str, Any]:
        """With texts for values, and with what each ${NAME} stood for under "$"."""

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [expand(inner) for inner in value]
            with suppress(ValueError):
                return _path(self._text(value, ""))
            return str(value)

        return {**expand(self._written), "$": self._variables}

    def _command(self) -> tuple[str, ...]:
        command, arguments = self._text(self._written["command"], "command").strip(), self._list("args")
        is_a_line = " " in command and not arguments and not (self._folder / _path(command)).exists()
        return tuple(map(_path, shlex.split(command) if is_a_line else (command, *arguments)))

    def _timeout(self) -> float:
        timeout = self._written.get("timeout", 0)
        timeout = int(timeout) if isinstance(timeout, str) and timeout.isdecimal() else timeout
        if type(timeout) not in (int, float) or not 0 <= timeout <= MAX_TIMEOUT * 1000:
            raise ValueError(f'"timeout" must be a number of seconds, up to {MAX_TIMEOUT}')
        return float(timeout / 1000 if timeout > MAX_TIMEOUT else timeout)

    def _list(self, key: str) -> tuple[str, ...]:
        if not isinstance(values := self._written.get(key, []), list):
            raise ValueError(f'"{key}" must be a list of texts')
        return tuple(self._text(value, key) for value in values)

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(values := self._written.get(key, {}), dict):
            raise ValueError(f'"{key}" must be an object of names and texts')
        return {name: self._text(value, key) for name, value in values.items() if value is not None}

    def _text(self, value: Any, key: str) -> str:
        if not isinstance(value, str | int | float) or re.search("[\0\ud800-\udfff]", str(value)):
            raise ValueError(f'"{key}" holds something that is no text')
        return _VARIABLE.sub(self._variable, value) if isinstance(value, str) else json.dumps(value)

    def _variable(self, found: re.Match[str]) -> str:
        name, default = found.groups()
        if name in ("workspaceFolder", "userHome"):
            return _path("~" if name == "userHome" else ".")
        value = os.environ.get(name) or default
        if value is None and name not in os.environ:
            raise ValueError(f"it uses ${{{name}}}, but no such environment variable is set")
        self._variables[name] = value or ""
        return value or ""


def _path(text: str) -> str:
    """A lone dot is the user's current folder, which is not the one that the server runs in."""
    return str(Path.cwd()) if text in (".", "./") else os.path.expanduser(text)  # noqa: PTH111
