"""The rule for effects: within a conversation, one that the client may not know of does not run again.

An effect binds a request if it is of the same conversation and no response has told of it, or if the request
repeats the messages that caused it. It does not if its turn is one that the script replays.

A row of `effects` has:
- `turn` and `position`: of the outermost call's record. `call`: a digest of that call, or of one inside it.
- `origin`: the id of the record whose call really ran, which those that were given its result share.
- `request`: the key of its request, or of one that this repeated. `opening`: its turn is an opening.
- `thread`: a digest that stands for its conversation; NULL once a response has told of it.
"""

import asyncio
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

from tuichat.journal import encoding
from tuichat.journal.locks import Locked, locked
from tuichat.journal.records import ToolRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.serve.errors import Repeated
from tuichat.serve.ledger import Entry, digest

LOCK_SECONDS = 0.05  # between tries at a lock, which another process may hold


class _Effect(NamedTuple):
    turn: str
    call: bytes
    origin: str
    opening: bool
    request: bytes
    record: ToolRecord


class Effects(ExitStack):
    """Owns one request's rows in `effects` and, from its first effect on, the locks on its earlier tries."""

    def __init__(self, entry: Entry, journal: Journal) -> None:
        super().__init__()
        self._entry, self._journal, self._rows = entry, journal, entry.ledger.database.rows
        self._threads = _threads(entry)
        self._earlier: list[_Effect] | None = None
        self._known: set[str] = set()  # origins of the effects whose results the script has
        self._own: set[str] = set()  # those of them that it got in this request
        self._locking, self._is_locked = asyncio.Lock(), False

    async def recorded(self, turn: Turn, index: int, call: ToolRecord, is_effect: bool) -> ToolRecord | None:
        if is_effect or self._same(call):
            await self._lock()
        if not (earlier := self._same(call)):
            return None
        if not self._entry.request.client.is_named:
            raise Repeated(call.name, "a request that names no user or conversation may be a stranger's")
        if earlier.call != _key(earlier.record) or not earlier.record.has_outcome:
            raise Repeated(call.name, "it gave no result then, and may have happened")
        calls = {one.call for one in self._read() if one.origin == earlier.origin}
        self._note(turn, index, earlier.origin, calls)
        return earlier.record

    async def begin(self, turn: Turn, index: int, call: ToolRecord, outermost: ToolRecord) -> None:
        await self._lock()
        if self._same(call):
            raise Repeated(call.name, "it is now inside another tool, which has no result on record")
        if any(
            one.request in self._entry.sent_again and one.opening == turn.is_opening for one in self._read()
        ):
            raise Repeated(call.name, "this request is being sent again, and now wants another")
        self._note(turn, index, turn.record_id(index), {_key(call), _key(outermost)})

    def mark_sent(self) -> None:
        """The response has left, so the client can know of this request's effects."""
        with self._entry.ledger.database.transaction("IMMEDIATE"):
            self._entry.mark_sent()
            for thread, origin in product(self._threads, self._own):
                self._rows("UPDATE effects SET thread = NULL WHERE thread = ? AND origin = ?", thread, origin)

    async def _lock(self) -> None:
        """Waits for earlier tries that have begun an effect: their results are known once they have ended."""
        async with self._locking:
            for key in () if self._is_locked else self._entry.tried:
                while True:
                    try:
                        self.enter_context(locked(self._entry.ledger.locks, key.hex(), waits=False))
                        break
                    except Locked:
                        await asyncio.sleep(LOCK_SECONDS)
                self._earlier = None
            self._is_locked = True

    def _same(self, call: ToolRecord) -> _Effect | None:
        key = _key(call)
        return next((one for one in self._read() if one.call == key and one.origin not in self._known), None)

    def _read(self) -> list[_Effect]:
        if self._earlier is None:
            threads, keys = self._threads, self._entry.keys
            rows = self._rows(
                f"""SELECT turn, call, origin, opening, request, body
                FROM effects CROSS JOIN records USING (conversation, turn, position)
                WHERE thread IN ({",".join("?" * len(threads))}) OR request IN ({",".join("?" * len(keys))})
                ORDER BY effects.rowid""",
                *threads,
                *keys,
            )
            found = (_Effect._make([*row, encoding.decode(ToolRecord, body)]) for *row, body in rows)
            self._earlier = [one for one in found if one.record.effect]  # the others never began
            self._known |= {one.origin for one in self._earlier if one.turn in self._journal.turns}
        return self._earlier

    def _note(self, turn: Turn, index: int, origin: str, calls: Iterable[bytes]) -> None:
        entry = self._entry
        with entry.ledger.database.transaction("IMMEDIATE"):
            query = "INSERT OR IGNORE INTO effects VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            for call, request in product(calls, entry.sent_again):
                row = (turn.id, index, call, origin, turn.is_opening, request, self._threads[-1])
                self._rows(query, self._journal.id, *row)
        self._known.add(origin)
        self._own.add(origin)


def _threads(entry: Entry) -> list[bytes]:
    """Those whose effects bind a request. Its own effects go under the last.

    With no conversation id, a conversation is all of a client's chats that have the same first message. A
    user's first turns bind all of that user's chats, since a client may drop a first message that failed.
    """
    request, names = entry.request, entry.request.client
    said = [one.identity for one in (*request.history, request.last) if one.message is not None]
    if names.has_conversation or (names.is_named and len(said) < 2):
        return [entry.client]
    alike = digest(entry.client, {"first": said[:1]})
    return [entry.client, alike] if names.is_named else [alike]


def _key(call: ToolRecord) -> bytes:
    return digest(b"", [call.name, call.arguments])
