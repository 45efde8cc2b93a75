"""Brings a history of format 1 or 2 to format 3. The caller's one transaction makes it all or nothing.

It works on the rows' JSON, never through today's classes. A row that cannot be read is kept as it is, so one
damaged conversation neither stops the migration nor loses its bytes.
"""

import json
import sqlite3
from contextlib import suppress

from tuichat.journal import encoding

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)
# The format that added each column. With more columns, a tuichat of format 1 that still runs cannot write.
_COLUMNS = (
    (2, "conversations", "approved TEXT NOT NULL DEFAULT '[]'"),
    (2, "conversations", "created REAL NOT NULL DEFAULT 0"),
    (2, "turns", "setup TEXT"),
    (2, "details", "prefix BLOB"),
    (3, "conversations", "trouble INTEGER NOT NULL DEFAULT 0"),
    (3, "conversations", "keep REAL"),
    (3, "conversations", "original TEXT REFERENCES conversations ON DELETE CASCADE"),
)


def add_columns(connection: sqlite3.Connection, version: int) -> None:
    for added, table, column in _COLUMNS:
        if 0 < version < added:
            connection.execute(f"ALTER TABLE {table} ADD COLUMN {column}")


def from_format_1(connection: sqlite3.Connection) -> None:
    """The new tables exist already. A format 1 turn has no setup, and its holes keep their whole prompts."""
    for (id,) in connection.execute("SELECT id FROM conversations").fetchall():
        with suppress(*_DAMAGE):
            _split_setup(connection, id)
    for (position,) in connection.execute("SELECT position FROM turns").fetchall():
        with suppress(*_DAMAGE):
            _split_turn(connection, position)


def _split_setup(connection: sqlite3.Connection, id: str) -> None:
    [(body,)] = connection.execute("SELECT CAST(setup AS BLOB) FROM conversations WHERE id = ?", (id,))
    setup, blobs = json.loads(body), dict[str, bytes]()
    source, approved, created = setup.pop("source"), setup.pop("approved"), float(setup.pop("created"))
    digest = encoding.add_setup({**setup, "files": {setup["bot"]: source.encode()} if source else {}}, blobs)
    connection.executemany("INSERT INTO blobs VALUES (?, ?, ?)", ((id, *blob) for blob in blobs.items()))
    connection.execute(
        "UPDATE conversations SET setup = ?, approved = ?, created = ? WHERE id = ?",
        (digest, json.dumps(approved), created, id),
    )


def _split_turn(connection: sqlite3.Connection, position: int) -> None:
    [(conversation, id, body)] = connection.execute(
        "SELECT conversation, id, CAST(body AS BLOB) FROM turns WHERE position = ?", (position,)
    )
    turn = json.loads(body)
    rows = [(conversation, id, index, json.dumps(record)) for index, record in enumerate(turn.pop("records"))]
    connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
    connection.execute("UPDATE turns SET body = ? WHERE position = ?", (json.dumps(turn), position))
