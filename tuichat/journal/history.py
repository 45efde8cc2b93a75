"""Saved conversations. Several instances share the store; each conversation has one writer at a time."""

import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from tuichat import paths
from tuichat.bots.resolve import bot_today
from tuichat.journal.database import Database
from tuichat.journal.locks import locked
from tuichat.journal.records import TROUBLES
from tuichat.journal.store import Store
from tuichat.journal.tree import Journal
from tuichat.language.errors import HistoryError
from tuichat.language.events import ConversationListing
from tuichat.text import as_text

# With casts, so that a damaged row is listed, and can be deleted.
_LISTING = """SELECT id, CAST(coalesce(title, '') AS TEXT), CAST(bot AS TEXT), CAST(updated AS REAL),
    CAST(trouble AS INTEGER) FROM conversations"""
_OWN = "title IS NOT NULL AND keep IS NULL AND original IS NULL ORDER BY updated DESC"
_SERVED = "(title IS NOT NULL OR trouble) AND updated + keep >= ? ORDER BY trouble DESC, updated DESC"
# Servers delete their old chats. If one is overdue by this share of its `keep`, none runs, so a listing does.
OVERDUE = 0.1
_BEFORE, _AFTER = 24, 72  # characters of an excerpt, around the start of its match


class History:
    """Owns the list of saved conversations, and the locks on them.

    A conversation has no title, and is not listed, until it has more than a bot's fixed greeting. Served
    ones have a list of their own, and their copies are in none.
    """

    def __init__(self) -> None:
        self._database = Database()
        self._locks = self._database.path.parent / "locks"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._database.close()

    def search(self, query: str = "", served: bool = False, most: int = -1) -> list[ConversationListing]:
        """Those with every word of `query` in the title, a message or a reply. Troubled served ones come
        first, and then the newest."""
        with suppress(HistoryError):  # a history that cannot be written can still be listed
            delete_expired(self._database, OVERDUE)
        words = as_text(query).casefold().split()
        holds_word = """(instr(casefold(title), ?)
            OR EXISTS (SELECT 1 FROM turns WHERE conversation = conversations.id AND instr(searched, ?))
            OR instr(casefold(
                (SELECT group_concat(text, '') FROM shown WHERE conversation = conversations.id)), ?)) AND """
        rows = self._database.rows(
            f"{_LISTING} WHERE {holds_word * len(words)}{_SERVED if served else _OWN} LIMIT {most}",
            *(word for word in words for _ in range(3)),
            *[time.time()] * served,
        )
        return [_listing(row, self._excerpt(row[0], words)) for row in rows]

    def _excerpt(self, conversation: str, words: list[str]) -> str:
        """From the first turn that has the most of the words."""
        if not words:
            return ""
        count = " + ".join(["(instr(searched, ?) > 0)"] * len(words))
        rows = self._database.rows(
            f"""SELECT json_extract(text, '$.message'), json_extract(text, '$.reply')
            FROM (SELECT CAST(body AS TEXT) AS text, position, {count} AS found
                FROM turns WHERE conversation = ?)
            WHERE found AND json_valid(text) ORDER BY found DESC, position LIMIT 1""",
            *words,
            conversation,
        )
        texts = [text for row in rows for text in row if isinstance(text, str)]
        best = max(texts, key=lambda text: sum(word in text.casefold() for word in words), default="")
        return _around(" ".join(best.split()), words)

    def latest(self, bot: Path) -> str | None:
        return next(
            (found.id for found in self.search() if bot_today(Path(found.bot)) == bot_today(bot)), None
        )

    def find(self, prefix: str) -> ConversationListing:
        """The conversation whose id is, or starts with, `prefix`."""
        # A served one has no setup if its first request was refused before a turn began.
        rows = self._database.rows(f"{_LISTING} WHERE instr(id, ?) = 1 AND setup != ''", as_text(prefix))
        if len(rows) != 1 or not prefix:
            problem = "Several conversations start with" if rows else "There is no conversation"
            raise HistoryError(f"{problem} {prefix!r}. `tuichat history` lists them.")
        return _listing(rows[0])

    def has(self, id: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM conversations WHERE id = ?", id))

    def read(self, prefix: str) -> Journal:
        """A copy that saves nothing."""
        return Store(self._database, self.find(prefix).id).read()

    def writable(self, prefix: str) -> str:
        """The id of that conversation or, if it is served, of a copy of it as it stands.

        The copy is at its worst turn, and is deleted with its original.
        """
        found = self.find(prefix)
        if self._database.rows("SELECT 1 FROM conversations WHERE id = ? AND keep IS NULL", found.id):
            return found.id
        id = paths.digest((found.id, found.updated))[:16]
        with self._database.transaction("IMMEDIATE"):
            if not self.has(id):
                source, copy = Store(self._database, found.id), Store(self._database, id, is_new=True)
                journal = source.read()
                journal.writer, journal.original = source, found.id
                worst = max(reversed(journal.turns.values()), key=lambda turn: turn.trouble)
                journal.head = journal.newest_below(worst).id
                copy.adopt(journal)
        return id

    @contextmanager
    def saving(self, conversation: Journal | str) -> Iterator[Journal]:
        """Makes this process the one writer of a new journal, or of the saved one whose id starts so.

        One in which nothing has happened is removed at the end.
        """
        id = conversation.id if isinstance(conversation, Journal) else self.writable(conversation)
        with locked(self._locks, id):
            journal = conversation if isinstance(conversation, Journal) else self.read(id)
            try:
                if journal is conversation:
                    Store(self._database, id, is_new=True).adopt(journal)
                else:
                    journal.writer = Store(self._database, id)
                yield journal
            finally:
                journal.writer = None
                with suppress(HistoryError):
                    self._database.rows("DELETE FROM conversations WHERE id = ? AND title IS NULL", id)

    def rename(self, prefix: str, title: str) -> None:
        title = " ".join(as_text(title).split())
        if not title:
            raise HistoryError("A title cannot be empty.")
        self._database.rows("UPDATE conversations SET title = ? WHERE id = ?", title, self.find(prefix).id)

    def delete(self, prefix: str) -> None:
        id = self.find(prefix).id
        with locked(self._locks, id):
            self._database.delete("id = ?", id)


def delete_expired(database: Database, overdue: float = 0) -> None:
    """Deletes the served conversations whose time is up, once one is that share of its time past it."""
    now = time.time()
    if database.rows("SELECT 1 FROM conversations WHERE updated + keep * ? < ? LIMIT 1", 1 + overdue, now):
        database.delete("updated + keep < ?", now)


def _listing(row: tuple[Any, ...], excerpt: str = "") -> ConversationListing:
    id, title, bot, updated, trouble = row
    return ConversationListing(id, title, bot, updated, excerpt, TROUBLES[trouble % len(TROUBLES)])


def _around(text: str, words: list[str]) -> str:
    folded = text.casefold()
    place = min((folded.find(word) for word in words if word in folded), default=0)
    if len(folded) != len(text):  # ß folds to two letters
        place = bisect_right(list(accumulate(len(letter.casefold()) for letter in text[:place])), place)
    start, end = max(0, place - _BEFORE), place + _AFTER
    if start:
        start = text.find(" ", start, place) + 1 or start
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
