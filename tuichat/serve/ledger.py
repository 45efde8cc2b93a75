"""Finds a request's conversation in the history, by the messages that the request repeats.

Every lookup is by a digest that starts from the bot and the client's names, so no client reaches another's.
A row of `requests` has:
- `key`: of the messages that came. It is the same for a request that is sent again.
- `base`: the turn that it went on from.
- `answer`: of those messages and the reply, as the next request will repeat them.
- `reply`: of the reply alone.
- `head`: the turn that it ended at. These three are set once the turn is done.
- `sent`: the whole response has left.
"""

import asyncio
import hashlib
import json
import secrets
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from tuichat.bots.resolve import beside
from tuichat.journal.database import Database
from tuichat.journal.history import OVERDUE, delete_expired
from tuichat.journal.records import Setup, ToolRecord, Turn
from tuichat.journal.store import Store
from tuichat.journal.tree import Journal
from tuichat.language.errors import HistoryError
from tuichat.serve.request import ChatRequest, Exchange
from tuichat.text import as_text

DAY = 86_400  # seconds
MOST_ERROR_TEXTS = 3  # different ones that a client shows while no server answers. More are a chat


class Ledger(ExitStack):
    """Owns the history of the bot that is served from that path. With 0 `days` it is in memory, up to
    `memory` bytes."""

    def __init__(self, bot: Path, days: float, memory: int) -> None:
        super().__init__()
        self.bot, self.keep, self._memory = bot, days * DAY, memory
        self.database = Database(in_memory=not days)
        self.callback(self.database.close)
        folder = self.database.path.parent if days else Path(self.enter_context(TemporaryDirectory()))
        self.locks = folder / "locks"

    async def delete_old(self, log: Callable[[str], None]) -> None:
        """Gives this bot's chats today's `keep`, and deletes those whose time is up. That rewrites the file,
        so it is done seldom: once a day, by default."""
        while self.keep:
            try:
                query = "UPDATE conversations SET keep = ?1 WHERE bot = ?2 AND keep != ?1"
                self.database.rows(query, self.keep, str(self.bot))
                delete_expired(self.database)
            except HistoryError as error:
                log(f"old chats were not deleted. {error}")
            await asyncio.sleep(self.keep * OVERDUE / 3 + 0.1)

    def make_room(self, in_use: list[str]) -> None:
        """In memory, forgets the conversations that were used longest ago, apart from those in use."""
        size = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        forget = """DELETE FROM conversations WHERE id IN (
            SELECT id FROM conversations WHERE id NOT IN (SELECT value FROM json_each(?))
            ORDER BY updated LIMIT (SELECT 1 + count(*) / 20 FROM conversations))"""
        while not self.keep and self.database.rows(size)[0][0] > self._memory:
            with self.database.transaction("IMMEDIATE") as connection:
                if not connection.execute(forget, [json.dumps(in_use)]).rowcount:
                    return


class _ServedStore(Store):
    """A save waits for the disk, and holds up every other chat. So a turn is saved only as it starts and
    ends, and around its effects."""

    def save(self, journal: Journal, turn: Turn | None, changed: Iterable[int], shown: str) -> None:
        records = turn.records if turn else []
        news = (records[index] for index in changed)
        is_running = turn and turn.status == "running" and turn.id == self._turn
        if not is_running or any(isinstance(one, ToolRecord) and one.effect for one in news):
            super().save(journal, turn, range(len(records)), "")


class Entry:
    """Owns one request's row in the ledger, and knows where the request goes on from."""

    def __init__(self, ledger: Ledger, request: ChatRequest) -> None:
        self.ledger, self.request, self._rows = ledger, request, ledger.database.rows
        self.client = digest(b"", [str(beside(ledger.bot, "")), request.client])
        self._histories = list(accumulate(request.history, _with_exchange, initial=self.client))
        exchanges = [*request.history, request.last]
        # The key of each request in its history, and last its own.
        self.keys = [digest(key, one.identity) for key, one in zip(self._histories, exchanges, strict=True)]
        with ledger.database.transaction("DEFERRED"):
            known, self._conversation, self.base = self._longest_known()
            later = dict(zip(self.keys[known:-1], request.history[known:], strict=True))
            # 1 if every try at it was answered, 0 if one was not, and None if none arrived.
            query = "SELECT min(sent) FROM requests WHERE key = ?"
            sent = {key: self._rows(query, key)[0][0] for key in later}
            kept = self._part_of_the_chat(later, sent)
        retyped = {key for key in later.keys() - kept if later[key].identity == request.last.identity}
        joined: list[bytes] = []
        while kept and not later[kept[-1]].reply.strip():
            joined.insert(0, kept.pop())
        self.unknown = [later[key] for key in kept]  # to be carried over
        self.unanswered = [*(later[key] for key in joined), request.last]  # together, they are its message
        self.sent_again = {*retyped, *joined, self.keys[-1]}  # keys of the requests that it repeats
        # The keys of its earlier tries, and of the unknown exchanges that arrived. Any may still be running.
        self.tried = [*(key for key in later if sent[key] is not None), self.keys[-1]]
        self._position: int | None = None

    def _longest_known(self) -> tuple[int, str | None, str | None]:
        """How many exchanges are known, and their conversation and last turn. Of lookalikes, the newest."""
        query = "SELECT conversation, head FROM requests WHERE answer = ? ORDER BY position DESC LIMIT 1"
        for count in range(len(self._histories) - 1, 0, -1):
            for conversation, head in self._rows(query, self._histories[count]):
                return count, conversation, head
        return 0, None, None

    def _part_of_the_chat(self, unknown: dict[bytes, Exchange], sent: dict[bytes, int | None]) -> list[bytes]:
        """Leaves out the exchanges whose request failed or never arrived: their replies are the client's."""
        replies = {one.reply.strip() for key, one in unknown.items() if sent[key] is None} - {""}
        never_arrived = self._are_error_texts(replies)

        def is_kept(exchange: Exchange, sent: int | None) -> bool:
            if exchange.message is None or sent == 0:
                return False
            if not exchange.reply.strip():
                return exchange.identity != self.request.last.identity
            return bool(sent) or not never_arrived

        return [key for key, exchange in unknown.items() if is_kept(exchange, sent[key])]

    def _are_error_texts(self, replies: set[str]) -> bool:
        """Did the client write these replies to requests that are not on record? If not, they are the bot's:
        a message before them was edited, or their chat is gone and `base` is of one that began alike."""
        is_forgetful = not (self.ledger.keep or self.request.client.is_named)
        if not self.base or is_forgetful or len(replies) > MOST_ERROR_TEXTS:
            return False
        query = "SELECT 1 FROM requests WHERE reply = ? LIMIT 1"
        return not any(self._rows(query, _with_reply(self.client, reply)) for reply in replies)

    def begin(self) -> Journal:
        """Notes the request, and gives the saved journal that it goes on from."""
        ledger, database, client = self.ledger, self.ledger.database, self.request.client
        with database.transaction("IMMEDIATE") as connection:
            journal = Journal(setup=Setup(str(ledger.bot), caller=as_text(client.user or "") or None))
            if self._conversation:
                store = _ServedStore(database, self._conversation)
                journal = store.read(self.base)
                journal.writer = store
            if not self._conversation or self._parts_from_a_stranger():
                named = client.has_conversation and self.client.hex()[:16]
                store = _ServedStore(database, named or secrets.token_hex(8))
                journal.setup = replace(journal.setup, bot=str(ledger.bot))
                store.create(journal, ledger.keep)
                store.adopt(journal)
            query = "INSERT INTO requests (conversation, key, base) VALUES (?, ?, ?)"
            self._position = connection.execute(query, (journal.id, self.keys[-1], self.base)).lastrowid
        return journal

    def _parts_from_a_stranger(self) -> bool:
        """Nameless clients whose chats began alike each get a conversation of their own where they differ."""
        query = "SELECT key FROM requests WHERE conversation = ? AND base = ? LIMIT 1"
        others = self._rows(query, self._conversation, self.base)
        return not self.request.client.is_named and any(key not in self.tried for (key,) in others)

    def finish(self, journal: Journal, reply: str) -> None:
        """From now on, a request that repeats this reply goes on from the journal's head."""
        answer = _with_exchange(self._histories[-1], replace(self.request.last, reply=reply))
        self._update("answer = ?, reply = ?, head = ?", answer, _with_reply(self.client, reply), journal.head)

    def mark_sent(self) -> None:
        self._update("sent = 1")

    def _update(self, columns: str, *values: object) -> None:
        """Matches the key too: once a conversation is deleted, another request may get this position."""
        query = f"UPDATE requests SET {columns} WHERE position = ? AND key = ?"
        self._rows(query, *values, self._position, self.keys[-1])


def _with_exchange(history: bytes, exchange: Exchange) -> bytes:
    return _with_reply(digest(history, exchange.identity), exchange.reply)


def _with_reply(before: bytes, reply: str) -> bytes:
    """Front ends trim replies, wrap them and change their line ends."""
    return digest(before, "".join(unicodedata.normalize("NFC", reply).split()))


def digest(before: bytes, value: object) -> bytes:
    return hashlib.sha256(before + json.dumps(value, sort_keys=True).encode()).digest()
