"""Saved conversations. Several instances share the store; each conversation has one writer at a time."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tuichat.bots.resolve import bot_today
from tuichat.journal import encoding
from tuichat.journal.database import Database
from tuichat.journal.locks import Locks
from tuichat.journal.records import Turn
from tuichat.journal.tree import Details, Journal, Setup
from tuichat.language.errors import HistoryError
from tuichat.text import as_text

TITLE_LENGTH = 60


@dataclass(frozen=True, slots=True)
class Listing:
    id: str
    title: str
    bot: str
    updated: float


class History:
    """A conversation has no title, and is not listed, until it has a message or an effect."""

    def __init__(self) -> None:
        self._database = Database()
        self._locks = Locks(self._database.path.parent / "locks")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._database.close()

    def search(self, query: str = "") -> list[Listing]:
        """Newest first: those with every word of `query` in the title, a message or a reply."""
        words = as_text(query).casefold().split()
        holds_word = """ AND (instr(casefold(title), ?) OR EXISTS
            (SELECT 1 FROM turns WHERE conversation = conversations.id AND instr(searched, ?)))"""
        rows = self._database.rows(
            "SELECT id, title, bot, updated FROM conversations WHERE title IS NOT NULL"
            f"{holds_word * len(words)} ORDER BY updated DESC",
            *(word for word in words for _ in range(2)),
        )
        return [Listing(*row) for row in rows]

    def latest(self, bot: Path) -> str | None:
        return next(
            (found.id for found in self.search() if bot_today(Path(found.bot)) == bot_today(bot)), None
        )

    def find(self, prefix: str) -> Listing:
        """The conversation whose id is, or starts with, `prefix`."""
        rows = self._database.rows(
            "SELECT id, coalesce(title, ''), bot, updated FROM conversations WHERE instr(id, ?) = 1",
            as_text(prefix),
        )
        if len(rows) != 1 or not prefix:
            problem = "Several conversations start with" if rows else "There is no conversation"
            raise HistoryError(f"{problem} {prefix!r}. `tuichat history` lists them.")
        return Listing(*rows[0])

    def read(self, prefix: str) -> Journal:
        """A copy that saves nothing."""
        id = self.find(prefix).id
        [(head, setup)] = self._database.rows("SELECT head, setup FROM conversations WHERE id = ?", id)
        bodies = self._database.rows("SELECT body FROM turns WHERE conversation = ? ORDER BY position", id)
        journal = Journal(
            (encoding.decode(Turn, body) for (body,) in bodies), encoding.decode(Setup, setup), id
        )
        journal.head = head
        for turn in journal.turns.values():
            if turn.status == "running":
                turn.status = "stopped"
        return journal

    def start(self, journal: Journal) -> None:
        self._locks.take(journal.id)
        journal.writer = _Writer(self._database, journal.id)
        for turn in journal.turns.values():
            journal.save(turn)

    def resume(self, prefix: str) -> Journal:
        id = self.find(prefix).id
        self._locks.take(id)
        try:
            journal = self.read(id)
        except BaseException:
            self._locks.drop(id)
            raise
        journal.writer = _Writer(self._database, id)
        return journal

    def release(self, journal: Journal) -> None:
        """Lets others write it. One in which nothing happened is removed."""
        journal.writer = None
        with suppress(HistoryError), self._database.writing() as connection:
            connection.execute("DELETE FROM conversations WHERE id = ? AND title IS NULL", (journal.id,))
        self._locks.drop(journal.id)

    def rename(self, prefix: str, title: str) -> None:
        title = " ".join(as_text(title).split())
        if not title:
            raise HistoryError("A title cannot be empty.")
        with self._database.writing() as connection:
            connection.execute(
                "UPDATE conversations SET title = ? WHERE id = ?", (title, self.find(prefix).id)
            )

    def delete(self, prefix: str) -> None:
        id = self.find(prefix).id
        self._locks.take(id)
        try:
            with self._database.writing() as connection:
                connection.execute("DELETE FROM conversations WHERE id = ?", (id,))
        finally:
            self._locks.drop(id)


class _Writer:
    def __init__(self, database: Database, id: str) -> None:
        self._database = database
        self._id = id

    def save(self, journal: Journal, turn: Turn | None, details: dict[str, Details]) -> None:
        setup = journal.setup
        with self._database.writing() as connection:
            connection.execute(
                """INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
                bot = excluded.bot, title = coalesce(title, excluded.title), updated = excluded.updated,
                head = excluded.head, setup = excluded.setup""",
                (
                    self._id,
                    as_text(setup.bot),
                    _title(turn),
                    time.time(),
                    journal.head,
                    encoding.encode(setup),
                ),
            )
            if turn:
                connection.execute(
                    """INSERT INTO turns VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (conversation, id) DO UPDATE
                    SET searched = excluded.searched, body = excluded.body""",
                    (
                        self._id,
                        turn.id,
                        f"{turn.message or ''}\n{turn.reply}".casefold(),
                        encoding.encode(turn),
                    ),
                )
            connection.executemany(
                "INSERT OR REPLACE INTO details VALUES (?, ?, ?)",
                ((self._id, key, encoding.pack(value)) for key, value in details.items()),
            )

    def details(self, key: str) -> Details | None:
        rows = self._database.rows(
            "SELECT body FROM details WHERE conversation = ? AND key = ?", self._id, key
        )
        return encoding.unpack(Details, rows[0][0]) if rows else None


def _title(turn: Turn | None) -> str | None:
    if turn is None or (turn.message is None and not turn.effects):
        return None
    return " ".join((turn.message or "")[: TITLE_LENGTH * 4].split())[:TITLE_LENGTH] or "Untitled"
