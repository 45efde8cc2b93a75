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
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from tuichat import paths
from tuichat.journal import encoding

T = TypeVar("T")

MAX_BYTES = 256_000_000
BUSY_SECONDS = 30
TOUCH_SECONDS = 3600  # an entry's time of use is no finer than this, so that most hits write nothing
_LIBRARIES = ("lark", "llama-cpp-python", "llguidance", "numpy", "torch", "transformers")
_FILLS = "fills (key BLOB PRIMARY KEY, used REAL, value BLOB)"
_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_OLDEST = "SELECT key FROM fills ORDER BY used LIMIT (SELECT count(*) / 4 + 1 FROM fills)"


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


def in_cache_file(path: Path, table: str, work: Callable[[sqlite3.Connection], T]) -> T:
    """Runs `work` on a private database that has that table, and commits. A damaged file is replaced."""

    def attempt() -> T:
        with closing(sqlite3.connect(paths.private_file(path), BUSY_SECONDS)) as database, database:
            # A killed process loses nothing this way. A power cut may damage the file.
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA secure_delete = ON")
            database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            return work(database)

    try:
        return attempt()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        path.unlink(missing_ok=True)
        return attempt()


class HoleCache:
    """If `fresh`, it gives only what it has written itself."""

    def __init__(self, warn: Callable[[str], None], fresh: bool = False) -> None:
        self.path = paths.cache_folder() / "holes" / "holes.sqlite3"
        self._warn = warn
        self._is_unusable = False
        self._own: set[bytes] | None = set() if fresh else None  # the keys that it has written

    def read(self, key: bytes, kind: type[T]) -> T | None:
        def select(database: sqlite3.Connection) -> T | None:
            rows = database.execute("SELECT value, used FROM fills WHERE key = ?", [key]).fetchall()
            for value, used in rows:
                if time.time() - used > TOUCH_SECONDS:
                    database.execute("UPDATE fills SET used = ? WHERE key = ?", [time.time(), key])
                with suppress(ValueError, zlib.error):
                    return encoding.validate(kind, json.loads(zlib.decompress(value)))
            return None

        return self._using(select) if self._own is None or key in self._own else None

    def write(self, key: bytes, value: object) -> None:
        """Past the size limit, the quarter that was used longest ago goes."""

        def insert(database: sqlite3.Connection) -> None:
            row = [key, time.time(), zlib.compress(encoding.encode(value).encode(), 1)]
            database.execute("INSERT OR REPLACE INTO fills VALUES (?, ?, ?)", row)
            while database.execute(_BYTES).fetchall()[0][0] > MAX_BYTES:
                if not database.execute(f"DELETE FROM fills WHERE key IN ({_OLDEST})").rowcount:
                    break

        self._using(insert)
        if self._own is not None:
            self._own.add(key)

    def _using(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        try:
            return None if self._is_unusable else in_cache_file(self.path, _FILLS, work)
        except (OSError, sqlite3.Error) as error:
            self._is_unusable = True
            self._warn(f"The cache {self.path} cannot be used ({error}), so every hole is filled anew.")
            return None
