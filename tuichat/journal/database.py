"""The history's SQLite file: its format, its privacy and its errors.

Not in WAL mode, which needs shared memory: homes on GPU boxes are often NFS.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuichat import paths
from tuichat.language.errors import HistoryError

FORMAT_VERSION = 1
BUSY_SECONDS = 15

_SCHEMA = (
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, bot TEXT NOT NULL, title TEXT, updated REAL NOT NULL, head TEXT,
        setup TEXT NOT NULL)""",
    """CREATE TABLE turns (
        position INTEGER PRIMARY KEY, conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        id TEXT NOT NULL, searched TEXT NOT NULL, body TEXT NOT NULL, UNIQUE (conversation, id))""",
    """CREATE TABLE details (
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE, key TEXT NOT NULL,
        body BLOB NOT NULL, PRIMARY KEY (conversation, key))""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Database:
    def __init__(self) -> None:
        self.path: Path = paths.data_folder() / "history.sqlite3"
        with self.explained():
            paths.private_folder(self.path.parent)
            if not self.path.exists():  # closing a second descriptor would drop SQLite's locks
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
            self._connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        self._connection.create_function("casefold", 1, lambda text: (text or "").casefold())
        if self.rows("PRAGMA user_version") == [(0,)]:
            with self.writing() as connection:
                if self.rows("PRAGMA user_version") == [(0,)]:  # another instance may have come first
                    for statement in _SCHEMA:
                        connection.execute(statement)
        [(version,)] = self.rows("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise HistoryError(
                f"{self.path} has format {version}, and this tuichat reads up to {FORMAT_VERSION}. "
                "Upgrade tuichat, or set TUICHAT_HOME to another folder. The file was not touched."
            )
        self.rows("PRAGMA foreign_keys = ON")
        self.rows("PRAGMA secure_delete = ON")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                fix = "Move the file away to start a new history."
            elif name == "SQLITE_BUSY":
                fix = "Another program holds it; try again."
            else:
                fix = "Check that the disk is not full and that the folder is yours, then try again."
            raise HistoryError(f"Cannot use the history in {self.path}: {error}. {fix}") from error

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self.explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing."""
        with self.explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def close(self) -> None:
        self._connection.close()
