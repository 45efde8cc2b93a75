"""Makes text from outside fit to show, to store and to put in a prompt."""

import re

from tuichat.terminal import printable

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL_TOKEN = re.compile(r"<([|｜][^\s<>]{1,40}[|｜])>")
_ADDRESS = re.compile(r"https?://[^\s<>]{1,500}", re.IGNORECASE)


def plain(text: str) -> str:
    """`text` without escape sequences or control characters, tabs and line feeds aside."""
    return printable(_ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str, limit: int) -> str:
    """At most `limit` plain characters. Control tokens are spaced out, since some servers obey them."""
    line = _CONTROL_TOKEN.sub(r"< \1 >", " ".join(plain(text).split()))
    return line if len(line) <= limit else whole_words(line[:limit])[: limit - 1] + "…"


def whole_words(text: str) -> str:
    """`text` without the word that a cut has split. A longer stretch stays: Chinese has no spaces."""
    return re.sub(r" \S{0,20}\Z", "", text)


def web_address(text: str) -> str:
    """`text` if it is a plain http or https URL, else nothing: a mended address would lead elsewhere."""
    return text if _ADDRESS.fullmatch(text) and printable(text) == text else ""
