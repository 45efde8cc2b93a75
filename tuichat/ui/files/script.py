"""A bot's file as the editor sees it.

The editor's text always has line feeds and no byte-order mark; the file gets back the form it had.
`seen` is the digest of the bytes that the editor's text began from, so any other digest on disk is
somebody else's change.
"""

import codecs
import hashlib
import re
from pathlib import Path

from tuichat.paths import replace_file


def _digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


class ScriptFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = ""
        self.seen = ""
        self._bom = b""
        self._newline = "\n"

    def read(self) -> None:
        """Takes what is on disk as the text to begin from. A file that is gone reads as empty."""
        data = self._on_disk()
        source = (data or b"").decode("utf-8-sig")
        newline = re.search("\r\n?|\n", source)
        self.text, self.seen = line_feeds(source), _digest(data)
        self._bom = codecs.BOM_UTF8 if data and data.startswith(codecs.BOM_UTF8) else b""
        self._newline = newline.group() if newline else "\n"

    def changed_on_disk(self) -> bool:
        try:
            data = self._on_disk()
        except OSError:
            return True
        return data is not None and _digest(data) != self.seen

    def write(self, text: str) -> None:
        data = self._bom + text.replace("\n", self._newline).encode()
        replace_file(self.path, data, mode=0o666)
        self.text, self.seen = text, _digest(data)

    def _on_disk(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None


def line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
