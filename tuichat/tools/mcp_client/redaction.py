"""Takes the secrets of `mcp.json` out of text from a server.

A value counts as a secret unless it is plainly a setting. Settings must stay: a server that lists its folder
or its time zone would be useless with those blanked out.
"""

import json
import os
import re
import shlex
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from tuichat.tools.cleaning import plain
from tuichat.tools.mcp_client.config import URL_KEYS, Config

MARK = "[secret]"
SHORTEST = 4  # of a value whose name says that it is a secret
SHORTEST_UNNAMED = 7

_SECRET_NAME = re.compile(
    r"key(?!word|board)|token(?!s)|secret|pass|(?<=[_-])pwd|auth(?!or(?!iz))|cred|cookie|\bpat\b|_pat\b", re.I
)
_SETTING_NAME = re.compile(
    r"(dir|directory|folder|path|repo|repository|root|zone|\btz|tools?|toolsets|host|region|level|accept|type)$",
    re.I,
)
_SETTING = re.compile(
    r"""-{1,2}[a-z][a-z-]*                                      # a flag
    | [A-Za-z][a-z]{0,11} | [A-Z]{1,8}                          # a word
    | (@[a-z-]+/|mcp/)[a-z-]+(@[\w.]+)? | [a-z_-]*(mcp|server)[a-z_-]*(@[\w.]+)?  # a package
    | (/[a-z_.-]+)+/? | [\w./-]+\.[a-z]{2,6}                    # a path in a container, a file or a host
    | [\d.]{1,15}\.\d+ | [a-z]{2}_[A-Z]{2}\.[\w-]+               # a version, an address or a locale""",
    re.VERBOSE,
)
_URL = re.compile(r"[a-z][\w+.-]*://(?:([^/?]*)@)?[^/?#]*(.*)", re.I | re.DOTALL)
_PAIR = re.compile(r"""([\w-]+)["']?\s*[=:]\s*["']?([^"'&;,\n]+)""")  # in a header, JSON or a DSN
_WORD = re.compile(r"""(?:(?<!\S)(-[\w-]+) +|([\w-]+)=|(?=\b\w+://))["']?([^\s"'-][^\s"';]*)""")  # in a line
_LOGIN = re.compile(r":([^\s:/@]+)@")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.I)


class Redactor:
    def __init__(self, config: Config) -> None:
        """Takes every entry, since one server may come upon another's key, in a file for instance."""
        pairs = (pair for entry in config.expanded() for pair in _named(entry))
        found = (secret for pair in pairs for secret in _secrets(*pair))
        forms = {form for secret in found for form in _spellings(secret) if len(form) >= SHORTEST}
        self._secrets = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")

    def __call__(self, text: str) -> str:
        """Also makes it plain, which could otherwise join the halves of a secret."""
        return self._secrets.sub(MARK, plain(text))


def _named(entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each value, with the name that it is given under."""
    for key, value in entry.items():
        if isinstance(value, dict) or key in ("env", "headers", *URL_KEYS) or _SECRET_NAME.search(key):
            yield from _texts(key, value)
    command = " ".join(text for _, text in _texts("", entry.get("command", "")))
    words = [command] if _is_path(command) else _split(command)
    words += [text for _, text in _texts("", entry.get("args", []))]
    for before, word in zip([None, *words], words, strict=False):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w-]+", name) and value.strip("="):
            yield name, value
        is_option = word.startswith("--") and " " not in word
        if before is not None and not is_option and word not in list(entry.get("env", ())):
            yield before if before.startswith("-") and "=" not in before else "", word


def _texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, dict) else ((name, one) for one in value):
        yield from _texts(key, inner)


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def _secrets(name: str, value: str) -> Iterator[str]:
    value = _SCHEME.sub("", value.strip())
    if value.lower() in ("true", "false", "none", "null") or all(map(_is_path, value.split(os.pathsep))):
        return
    if url := _URL.fullmatch(value):
        if credentials := unquote(url[1] or ""):
            yield from (credentials, credentials.partition(":")[2], url[1].partition(":")[2])
            yield from _secrets("", credentials.partition(":")[0])
        for part in re.split("[/?&#]", url[2]):
            key, _, written = part.partition("=") if "=" in part.rstrip("=") else ("", "", part)
            yield from (*_secrets(key, written), *_secrets(key, unquote(written)))
        return
    if _SECRET_NAME.search(name) or (
        len(value) >= SHORTEST_UNNAMED
        and not _SETTING_NAME.search(name)
        and (_SECRET_NAME.search(value) or not _SETTING.fullmatch(value))
    ):
        yield value
        yield from (line.strip() for line in value.splitlines() if len(line.strip()) > 2 * SHORTEST_UNNAMED)
    if _SECRET_NAME.search(name):  # it may be a list of keys
        yield from (one.strip() for one in value.split(",") if len(one.strip()) >= SHORTEST_UNNAMED)
    pairs = [*_PAIR.findall(value), *(("", password) for password in _LOGIN.findall(value))]
    if " " in value:  # a shell's command, or a DSN whose values end at a space
        pairs += [(option or key, word) for option, key, word in _WORD.findall(value)]
    for pair in pairs:
        yield from _secrets(*pair)


def _is_path(text: str) -> bool:
    return text.startswith("/") and os.path.exists(text)  # noqa: PTH110  # `Path` raises for a long name


def _spellings(secret: str) -> set[str]:
    """As it stands, and as it is written in JSON, a traceback, a URL or base64."""
    secret = plain(secret)
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    encoded = b64encode(secret.encode()).decode() if len(secret) >= SHORTEST else ""
    in_urls = (quote(secret, safe=""), quote_plus(secret))
    return {secret, *(text[1:-1] for text in quoted), *in_urls, encoded, encoded.rstrip("=")}
