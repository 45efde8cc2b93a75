"""A bot's file as the editor sees it.

The editor's text always has line feeds and no byte-order mark; the file gets back the form it had.
`seen` is the digest of the bytes that the editor's text began from, so any other digest on disk is
somebody else's change.
"""

import codecs
import errno
import hashlib
import os
import re
import shutil
import uuid
from pathlib import Path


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
        _replace(self.path.resolve(), data)
        self.text, self.seen = text, _digest(data)

    def _on_disk(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None


def line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _replace(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exists = path.exists()
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if exists:
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
