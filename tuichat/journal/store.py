"""One conversation's rows in the history.

Storage grows linearly with the conversation. A running turn writes only the records that changed and the text
that is new. A file or a setup is stored once, under its digest. Prompts share their common prefixes.
"""

import hashlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from tuichat.journal import encoding, pictures
from tuichat.journal.database import Database
from tuichat.journal.records import Details, HoleRecord, Record, SayRecord, Setup, Turn, new_id
from tuichat.journal.tree import Journal
from tuichat.language.attachments import as_message
from tuichat.language.errors import HistoryError
from tuichat.text import as_text

TITLE_LENGTH = 60
UNTITLED = "Untitled"  # until there is a message to take a title from
BLOCK_LENGTH = 512  # characters in one block of a prompt

# A served conversation keeps the path that its bot is served from, which may lead through a link.
_UPDATE_CONVERSATION = """UPDATE conversations SET updated = ?, bot = CASE WHEN keep THEN bot ELSE ? END,
    title = coalesce(nullif(title, ?), ?, title), head = ?, setup = ?, approved = ?,
    trouble = max(trouble, ?) WHERE id = ?"""
# The ids of turn ?2 and of those above it, in conversation ?1.
_PATH = """(WITH RECURSIVE path (id) AS (VALUES (?2) UNION SELECT json_extract(body, '$.parent')
    FROM path CROSS JOIN turns ON conversation = ?1 AND turns.id = path.id) SELECT id FROM path)"""


class Store:
    """Owns the mapping between a `Journal` and its rows."""

    def __init__(self, database: Database, id: str, is_new: bool = False) -> None:
        self._database = database
        self._id = id
        self._is_new = is_new  # its first save creates it. No other does: a deleted one stays deleted
        self._unsaved: dict[str, Details] = {}
        # What the last save wrote, and the next need not.
        self._setup: tuple[Setup, str] | None = None
        self._row: tuple[object, ...] = ()
        self._turn: str | None = None

    def read(self, end: str | None = None) -> Journal:
        """Every turn, or only the path that ends at that one."""
        with self._database.transaction("DEFERRED"), self._reporting_damage():
            return self._read(end)

    def _read(self, end: str | None) -> Journal:
        def rows(columns: str, table: str, turn: str) -> list[tuple[Any, ...]]:
            wanted = f"{turn} IN {_PATH}" if end else "?2 IS NULL"
            order = "rowid" if table == "shown" else "position"
            query = f"SELECT {columns} FROM {table} WHERE conversation = ?1 AND {wanted} ORDER BY {order}"
            return self._database.rows(query, self._id, end)

        read_setup = cache(self._read_setup)
        [(head, setup, approved, created, original)] = self._database.rows(
            "SELECT head, setup, approved, created, original FROM conversations WHERE id = ?", self._id
        )
        turns: dict[str | None, Turn] = {}
        for key, body in rows("setup, body", "turns", "id"):
            body = pictures.put_back(body, self._database, self._id)
            turn = replace(encoding.read_turn(json.loads(body)), setup=key and read_setup(key))
            if turn.id in turns or (turn.parent is not None and turn.parent not in turns):
                raise ValueError(f"turn {turn.id} follows no earlier turn")
            if turn.status == "running":
                turn.status = "stopped"
            turns[turn.id] = turn
        for turn_id, body in rows("turn, body", "records", "turn"):
            body = pictures.put_back(body, self._database, self._id)
            turns[turn_id].records.append(encoding.decode(Record, body))
        for turn_id, text in rows("turn, text", "shown", "turn"):
            turns[turn_id].reply += text
        journal = Journal(turns.values(), self._id, read_setup(setup), float(created))
        journal.head = (end or head) and turns[end or head].id
        journal.approved, journal.original = encoding.decode(list[str], approved), original
        return journal

    def create(self, journal: Journal, keep: float | None = None) -> None:
        """Adds its row, unless that is there. With `keep`, in seconds, it is a served conversation."""
        self._database.rows(
            """INSERT OR IGNORE INTO conversations (id, bot, updated, created, setup, keep, original)
            VALUES (?, ?, ?, ?, '', ?, ?)""",
            *(self._id, as_text(journal.setup.bot), time.time(), journal.created, keep, journal.original),
        )

    def adopt(self, journal: Journal) -> None:
        """Becomes its writer, and saves its turns, with the details that its last writer has."""
        source, journal.writer, journal.id = journal.writer, self, self._id
        for turn in journal.turns.values():
            for record in turn.records:
                if source and isinstance(record, HoleRecord) and record.details:
                    self._unsaved[record.details] = source.details(record.details)
            journal.save(turn, range(len(turn.records)))

    def _read_setup(self, key: str) -> Setup:
        fields = dict(json.loads(self._blob(key)))
        fields["files"] = {path: self._blob(digest) for path, digest in dict(fields["files"]).items()}
        return encoding.validate(Setup, fields)

    def _blob(self, key: str) -> Any:
        return self._row_of("SELECT body FROM blobs WHERE conversation = ? AND digest = ?", key)[0]

    def _row_of(self, query: str, key: object) -> tuple[Any, ...]:
        for row in self._database.rows(query, self._id, key):
            return row
        raise LookupError("a row is missing")

    def add_details(self, details: Details) -> str:
        """Returns their key. The next save writes them."""
        self._unsaved[key := new_id()] = details
        return key

    def details(self, key: str) -> Details:
        if key in self._unsaved:
            return self._unsaved[key]
        with self._reporting_damage():
            query = "SELECT prefix, body FROM details WHERE conversation = ? AND key = ?"
            block, body = self._row_of(query, key)
            details: Details = encoding.decode(Details, zlib.decompress(body))
            blocks = {}
            while block is not None and block not in blocks:
                query = "SELECT text, parent FROM prompts WHERE conversation = ? AND digest = ?"
                blocks[block], block = self._row_of(query, block)
            return replace(details, prompt="".join(reversed(blocks.values())) + details.prompt)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, zlib.error) as error:
            raise HistoryError(
                f"Conversation {self._id} is damaged in {self._database.path}: {encoding.problem(error)}. "
                f"The others are not affected; `tuichat history --delete {self._id}` removes it."
            ) from error

    def save(self, journal: Journal, turn: Turn | None, changed: Iterable[int], shown: str) -> None:
        records = {index: turn.records[index] for index in changed} if turn else {}
        is_progress = turn is not None and turn.status == "running" and turn.id == self._turn
        blobs: dict[str, bytes] = {}
        setup = self._digest(journal.setup, blobs)
        title = _title(turn, records.values()) if turn else None
        row = (as_text(journal.setup.bot), UNTITLED, title, journal.head, setup, json.dumps(journal.approved))
        with self._database.transaction("IMMEDIATE") as connection:
            if self._is_new:
                self.create(journal)
            if not is_progress or row != self._row:
                trouble = turn.trouble if turn else 0
                connection.execute(_UPDATE_CONVERSATION, (time.time(), *row, trouble, self._id))
            if turn and not is_progress:
                self._write_turn(connection, turn, self._digest(turn.setup, blobs) if turn.setup else None)
            elif turn and shown:
                connection.execute("INSERT INTO shown VALUES (?, ?, ?)", (self._id, turn.id, shown))
            for index, record in records.items():
                stored = pictures.put_aside(encoding.encode(record), self._database, self._id)
                values = (self._id, turn and turn.id, index, stored)
                connection.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", values)
            for digest, body in blobs.items():
                connection.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", (self._id, digest, body))
            for key, value in self._unsaved.items():
                self._write_details(connection, key, value)
        self._setup, self._row, self._unsaved, self._is_new = (journal.setup, setup), row, {}, False
        if turn and turn.status == "running":
            self._turn = turn.id

    def _digest(self, setup: Setup, blobs: dict[str, bytes]) -> str:
        if self._setup and self._setup[0] is setup:
            return self._setup[1]
        return encoding.add_setup(encoding.plain(setup), blobs)

    def _write_turn(self, connection: sqlite3.Connection, turn: Turn, setup: str | None) -> None:
        searched = f"{turn.message or ''}\n{turn.reply}".casefold()
        body = json.dumps(encoding.plain_turn(turn, without={"records", "setup"}))
        connection.execute(
            """INSERT INTO turns (conversation, id, searched, body, setup) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (conversation, id) DO UPDATE SET
            searched = excluded.searched, body = excluded.body, setup = excluded.setup""",
            (self._id, turn.id, searched, pictures.put_aside(body, self._database, self._id), setup),
        )
        connection.execute("DELETE FROM shown WHERE conversation = ? AND turn = ?", (self._id, turn.id))

    def _write_details(self, connection: sqlite3.Connection, key: str, details: Details) -> None:
        """Each whole block of the prompt is named by a digest of all the text up to its end."""
        prompt, chain = as_text(details.prompt), hashlib.sha256()
        blocks: list[tuple[str, bytes, bytes | None, str]] = []
        digest = None
        for start in range(0, len(prompt) - BLOCK_LENGTH + 1, BLOCK_LENGTH):
            text = prompt[start : start + BLOCK_LENGTH]
            chain.update(text.encode())
            parent, digest = digest, chain.digest()[:16]
            blocks.append((self._id, digest, parent, text))
        for block in reversed(blocks):
            if not connection.execute("INSERT OR IGNORE INTO prompts VALUES (?, ?, ?, ?)", block).rowcount:
                break  # it is there already, and so are all before it
        rest = encoding.encode(replace(details, prompt=prompt[len(blocks) * BLOCK_LENGTH :]))
        row = (self._id, key, zlib.compress(rest.encode(), 1), digest)
        connection.execute("INSERT OR REPLACE INTO details VALUES (?, ?, ?, ?)", row)


def _title(turn: Turn, changed: Iterable[Record]) -> str | None:
    """None while there is nothing to keep: a bot's fixed greeting alone is no conversation."""
    is_final = turn.reply and (turn.ended or turn.status == "stopped")
    if turn.message is not None or is_final:
        text = turn.reply if turn.message is None else as_message(turn.message).label
        return " ".join(text[: TITLE_LENGTH * 4].split())[:TITLE_LENGTH] or UNTITLED
    did_work = any(record.is_binding and not isinstance(record, SayRecord) for record in changed)
    return UNTITLED if did_work else None
