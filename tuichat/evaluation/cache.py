"""The file in which the fills of holes are kept.

It holds prompts, so it is private like the history. Any number of runs may share it. It is only a cache: a
damaged file is replaced, and without a usable one a run goes on.
"""

import hashlib
import json
import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from tuichat import paths
from tuichat.journal import encoding

T = TypeVar("T")

MAX_BYTES = 256_000_000
BUSY_SECONDS = 10
TOUCH_SECONDS = 3600  # an entry's time of use is no finer than this, so that most hits write nothing
_LIBRARIES = ("lark", "llama-cpp-python", "llguidance", "numpy", "torch", "transformers")


def digest(*parts: object) -> bytes:
    """Of plain values. Seeds and the last run go by it, so it must not change between versions."""
    return hashlib.sha256(ascii(parts).encode()).digest()


@cache
def code_version() -> bytes:
    """Of tuichat's source, since a checkout changes under one version number, and of the engines."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    source = b"".join(file.read_bytes() for file in sorted(Path(paths.__file__).parent.rglob("*.py")))
    return digest(hashlib.sha256(source).digest(), versions)


class HoleCache:
    """Owns the connection to the file, which it opens on first use. If `fresh`, it gives only its own."""

    def __init__(self, warn: Callable[[str], None], fresh: bool = False) -> None:
        self.path = paths.cache_folder() / "holes" / "holes.sqlite3"
        self._warn = warn
        self._connection: sqlite3.Connection | None = None
        self._is_unusable = False
        self._own: set[bytes] | None = set() if fresh else None  # the keys that it has written

    def read(self, key: bytes, kind: type[T]) -> T | None:
        if (self._own is None or key in self._own) and (stored := self.get(key)):
            with suppress(ValueError):
                return encoding.validate(kind, json.loads(stored))
        return None

    def write(self, key: bytes, value: object) -> None:
        self.put(key, encoding.encode(value).encode())
        if self._own is not None:
            self._own.add(key)

    def get(self, key: bytes) -> bytes | None:
        def read(connection: sqlite3.Connection) -> bytes | None:
            for value, used in connection.execute(
                "SELECT value, used FROM fills WHERE key = ?", [key]
            ).fetchall():
                if time.time() - used > TOUCH_SECONDS:
                    connection.execute("UPDATE fills SET used = ? WHERE key = ?", [time.time(), key])
                with suppress(zlib.error):
                    return zlib.decompress(value)
            return None

        return self._using(read)

    def put(self, key: bytes, value: bytes) -> None:
        """Past the size limit, the quarter that was used longest ago goes."""

        def write(connection: sqlite3.Connection) -> None:
            row = [key, time.time(), zlib.compress(value, 1)]
            connection.execute("INSERT OR REPLACE INTO fills VALUES (?, ?, ?)", row)
            while _size(connection) > MAX_BYTES:
                oldest = "SELECT key FROM fills ORDER BY used LIMIT (SELECT count(*) / 4 + 1 FROM fills)"
                if not connection.execute(f"DELETE FROM fills WHERE key IN ({oldest})").rowcount:
                    break

        self._using(write)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _using(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        if self._is_unusable:
            return None
        try:
            try:
                return work(self._connection or self._open())
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                self.close()
                self.path.unlink(missing_ok=True)
                return work(self._open())
        except (OSError, sqlite3.Error) as error:
            self._is_unusable = True
            self._warn(f"The cache {self.path} cannot be used ({error}), so every hole is filled anew.")
            return None

    def _open(self) -> sqlite3.Connection:
        paths.private_file(self.path)
        connection = self._connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None)
        # A killed process loses nothing this way. A power cut may damage the file.
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("CREATE TABLE IF NOT EXISTS fills (key BLOB PRIMARY KEY, used REAL, value BLOB)")
        return connection


def _size(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        connection.execute(f"PRAGMA {name}").fetchall()[0][0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
