"""The history's SQLite file: its format, its privacy and its errors.

Not in WAL mode, which needs shared memory: homes on GPU boxes are often NFS.
"""

import signal
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from tuichat import paths
from tuichat.journal import migration
from tuichat.language.errors import HistoryError

FORMAT_VERSION = 3
BUSY_SECONDS = 15

# A quota, or a disk with no inode left, gives one of the last two.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_CANTOPEN")

_OWNER = "conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE"
_TABLES = (
    # `setup` is a digest in `blobs`: what the conversation last ran with. `trouble` is its worst, by rank.
    # A served one is kept for `keep` seconds after `updated`. A copy of that has an `original`.
    """conversations (id TEXT PRIMARY KEY, bot TEXT NOT NULL, title TEXT, updated REAL NOT NULL, head TEXT,
        setup TEXT NOT NULL, approved TEXT NOT NULL DEFAULT '[]', created REAL NOT NULL DEFAULT 0,
        trouble INTEGER NOT NULL DEFAULT 0, keep REAL,
        original TEXT REFERENCES conversations ON DELETE CASCADE)""",
    # `body` is the `Turn`, without its records and its setup.
    f"""turns (position INTEGER PRIMARY KEY, {_OWNER}, id TEXT NOT NULL, searched TEXT NOT NULL,
        body TEXT NOT NULL, setup TEXT, UNIQUE (conversation, id))""",
    f"""records ({_OWNER}, turn TEXT NOT NULL, position INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (conversation, turn, position)) WITHOUT ROWID""",
    # The reply of a turn that has not ended, piece by piece.
    f"shown ({_OWNER}, turn TEXT NOT NULL, text TEXT NOT NULL)",
    # Setups, and the files of each version of the script.
    f"blobs ({_OWNER}, digest TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (conversation, digest))",
    # A hole's `Details`. Its prompt starts with the chain of blocks in `prompts` that ends at `prefix`.
    f"""details ({_OWNER}, key TEXT NOT NULL, body BLOB NOT NULL, prefix BLOB,
        PRIMARY KEY (conversation, key))""",
    f"""prompts ({_OWNER}, digest BLOB NOT NULL, parent BLOB, text TEXT NOT NULL,
        PRIMARY KEY (conversation, digest))""",
    "pictures (digest TEXT PRIMARY KEY, body BLOB NOT NULL)",
    f"picture_uses ({_OWNER}, digest TEXT NOT NULL, PRIMARY KEY (conversation, digest))",
    # What `serve` was asked, and the effects that it began. `serve/ledger.py` explains the columns.
    f"""requests (position INTEGER PRIMARY KEY, {_OWNER}, key BLOB NOT NULL, base TEXT,
        answer BLOB, reply BLOB, head TEXT, sent INTEGER NOT NULL DEFAULT 0)""",
    f"""effects ({_OWNER}, turn TEXT NOT NULL, position INTEGER NOT NULL, call BLOB NOT NULL,
        origin TEXT NOT NULL, opening INTEGER NOT NULL, request BLOB NOT NULL, thread BLOB,
        PRIMARY KEY (conversation, turn, position, call, request))""",
)
_INDEXES = (
    "conversations (original)", "shown (conversation)", "picture_uses (digest)",
    "requests (conversation, base)", "requests (key, sent)", "requests (answer)", "requests (reply)",
    "effects (request)", "effects (thread)",
)  # fmt: skip
_SCHEMA = (
    *(f"CREATE TABLE IF NOT EXISTS {table}" for table in _TABLES),
    *(f'CREATE INDEX IF NOT EXISTS "{index}" ON {index}' for index in _INDEXES),
    """CREATE TRIGGER IF NOT EXISTS unused_picture AFTER DELETE ON picture_uses BEGIN DELETE FROM pictures
        WHERE digest = old.digest AND NOT EXISTS (SELECT 1 FROM picture_uses WHERE digest = old.digest);
    END""",
)


class Database:
    """Owns the connection. Opening it creates the tables, or migrates those of an older format."""

    def __init__(self, in_memory: bool = False) -> None:
        self.path: Path = paths.data_folder() / "history.sqlite3"
        with self.explained():
            file = ":memory:" if in_memory else paths.private_file(self.path)
            self._connection = sqlite3.connect(file, timeout=BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        self._connection.create_function("casefold", 1, lambda text: str(text or "").casefold())
        self.rows("PRAGMA secure_delete = ON")
        if self._version() < FORMAT_VERSION:
            with self.transaction("IMMEDIATE") as connection:
                if (version := self._version()) < FORMAT_VERSION:  # another instance may have come first
                    migration.add_columns(connection, version)
                    for statement in _SCHEMA:
                        connection.execute(statement)
                    if version == 1:
                        migration.from_format_1(connection)
                    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if (version := self._version()) > FORMAT_VERSION:
            raise HistoryError(
                f"{self.path} has format {version}, and this tuichat reads up to {FORMAT_VERSION}. "
                "Upgrade tuichat, or set TUICHAT_HOME to another folder. The file was not touched."
            )
        self.rows("PRAGMA foreign_keys = ON")

    def _version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0][0])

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
            elif name == "SQLITE_CONSTRAINT_FOREIGNKEY":
                fix = "This conversation has been deleted; start a new one."
            else:
                fix = "Check that the disk is not full and that the folder is yours, then try again."
            raise HistoryError(f"Cannot use the history in {self.path}: {error}. {fix}") from error

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """Runs one statement. Outside `transaction`, it is one of its own."""
        with self.explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self, kind: Literal["DEFERRED", "IMMEDIATE"]) -> Iterator[sqlite3.Connection]:
        """Reads are of one moment, and writes all or nothing. IMMEDIATE takes the write lock at once.

        One inside another is part of that one.
        """
        if self._connection.in_transaction:
            yield self._connection
            return
        with self.explained(), self._connection:
            self._connection.execute(f"BEGIN {kind}")
            yield self._connection

    def delete(self, condition: str, value: object) -> None:
        """Removes the conversations that meet it and gives their space back, also on a full disk.

        There the rollback journal has no room and is kept in memory, at the risk of a crash in that moment.
        """
        try:
            self._delete(condition, value)
        except HistoryError as error:
            if not getattr(error.__cause__, "sqlite_errorname", "").startswith(_NO_ROOM):
                raise
            self.rows("PRAGMA temp_store = MEMORY")
            self.rows("PRAGMA journal_mode = MEMORY")
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGTERM})
            try:
                self._delete(condition, value)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
                self.rows("PRAGMA journal_mode = DELETE")

    def _delete(self, condition: str, value: object) -> None:
        """`secure_delete` misses the old copy of a row that moved between pages, so the file is rewritten."""
        self.rows(f"DELETE FROM conversations WHERE {condition}", value)
        self.rows("VACUUM")

    def close(self) -> None:
        self._connection.close()
