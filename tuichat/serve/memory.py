"""Finds a request's journal by the messages that it repeats.

Invariants:
- A stored turn never changes, and a request only ever adds a branch, so no client sees another's later turns.
- Where one visible history has had two different hidden states, neither is given out: a guess could be wrong.
- The least recently used goes first, and a node is never older than one that follows it.
"""

import hashlib
import json
import time
import unicodedata
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from tuichat.journal.records import HoleRecord, Record, ToolRecord, Turn
from tuichat.serve.request import ChatRequest, Exchange

# After this long, the same first message is a new conversation rather than the same request again.
RESEND_SECONDS = 600
_KEPT_TRIES = 8
_ENTRY_BYTES = 400
_BYTES_A_CHARACTER = 3  # of a turn's repr, for what Python takes to hold it


@dataclass(frozen=True)
class Try:
    turn: Turn
    when: float


@dataclass(eq=False)
class Node:
    """The turns that one request added."""

    key: bytes
    parent: "Node | None"
    turns: tuple[Turn, ...]
    state: bytes  # a digest of all that the script has been given, from its start

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def path(self) -> list[Turn]:
        return [turn for node in reversed(list(self.lineage())) for turn in node.turns]


@dataclass(eq=False)
class _Entry:
    """Under a history's key, its node. Under a request's, the tries that were abandoned or had effects."""

    node: Node | None = None
    is_ambiguous: bool = False
    tries: list[Try] = field(default_factory=list)
    size: int = 0


@dataclass(frozen=True)
class Recall:
    node: Node | None
    unknown: list[tuple[str, str]]  # the exchanges after it
    message: str | None  # with any unanswered messages before it
    earlier_tries: list[Turn]  # whose effects this request could repeat


class Memory:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes, by an estimate."""
        self.size = 0
        self._capacity = capacity
        self._entries: OrderedDict[object, _Entry] = OrderedDict()

    def recall(self, request: ChatRequest) -> Recall:
        keys, history = _history_keys(request), request.history
        known = next((count for count in range(len(history), 0, -1) if self._node(keys[count])), 0)
        unknown: list[tuple[str, str]] = []
        tries = self._tries(keys[-1], request)
        for key, (message, reply) in zip(keys[known:], history[known:], strict=False):
            abandoned = [
                turn
                for turn in self._tries_at(_request_key(key, message))
                if turn.status != "done" and _squeezed(turn.reply).startswith(_squeezed(reply))
            ]
            tries += abandoned
            if message is not None and not abandoned:
                unknown.append((message, reply))
        unanswered = []
        while unknown and not unknown[-1][1].strip():
            unanswered.append(unknown.pop()[0])
        message = request.message and "\n\n".join([*reversed(unanswered), request.message])
        return Recall(self._node(keys[known]), unknown, message, [turn for turn in tries if turn.effects])

    def remember(self, request: ChatRequest, reply: str, parent: Node | None, path: Sequence[Turn]) -> None:
        """Files the journal of a request that was answered."""
        before = parent.path() if parent else []
        if not (before and len(path) >= len(before) and path[len(before) - 1] is before[-1]):
            parent, before = None, []  # the script began again from nothing
        added = tuple(path[len(before) :])
        key = _then(_history_keys(request)[-1], Exchange(request.message, reply))
        state = _digest(parent.state if parent else b"", [_hidden_state(turn) for turn in added])
        for node in Node(key, parent, added, state).lineage():  # one may have been evicted meanwhile
            entry = self._entry(node.key)
            if entry.node is None:
                entry.node = node
                self._measure(entry)
            entry.is_ambiguous |= entry.node.state != node.state
        self._evict()

    def remember_try(self, request: ChatRequest, turn: Turn) -> None:
        if turn.status == "done" and not turn.effects:
            return
        entry = self._entry(request_key(request))
        tries = [*entry.tries, Try(turn, time.monotonic())]
        # However often it is sent again, the latest try that had an effect must stay.
        with_effect = [one for one in tries[:-_KEPT_TRIES] if one.turn.effects][-1:]
        entry.tries = with_effect + tries[-_KEPT_TRIES:]
        self._measure(entry)
        self._evict()

    def _node(self, key: bytes) -> Node | None:
        entry = self._entries.get(key)
        return entry.node if entry and not entry.is_ambiguous else None

    def _tries(self, key: bytes, request: ChatRequest) -> list[Turn]:
        is_first = all(exchange.message is None for exchange in request.history)
        since = time.monotonic() - RESEND_SECONDS if is_first else None
        return self._tries_at(_request_key(key, request.message), since)

    def _tries_at(self, key: bytes, since: float | None = None) -> list[Turn]:
        entry = self._entries.get(key, _Entry())
        return [one.turn for one in entry.tries if since is None or one.when >= since]

    def _entry(self, key: bytes) -> _Entry:
        """Marks it as used."""
        entry = self._entries.setdefault(key, _Entry())
        self._entries.move_to_end(key)
        return entry

    def _measure(self, entry: _Entry) -> None:
        turns = (entry.node.turns if entry.node else (), entry.tries)
        size = _ENTRY_BYTES + _BYTES_A_CHARACTER * len(repr(turns))
        self.size, entry.size = self.size + size - entry.size, size

    def _evict(self) -> None:
        while self.size > self._capacity:
            self.size -= self._entries.popitem(last=False)[1].size


def request_key(request: ChatRequest) -> bytes:
    """The same for a request that is sent again."""
    return _request_key(_history_keys(request)[-1], request.message)


def _request_key(history: bytes, message: str | None) -> bytes:
    return _digest(history, [message and message.strip()])


def _history_keys(request: ChatRequest) -> list[bytes]:
    """One for each start of the history, the empty one first."""
    return list(accumulate(request.history, _then, initial=_digest(b"", request.client)))


def _then(history: bytes, exchange: Exchange) -> bytes:
    return _digest(history, [exchange.message and exchange.message.strip(), _squeezed(exchange.reply)])


def _squeezed(reply: str) -> str:
    """Front ends trim replies, wrap them and change their line ends."""
    return "".join(unicodedata.normalize("NFC", reply).split())


def _hidden_state(turn: Turn) -> object:
    return turn.message, turn.status, turn.foreign, turn.hidden, [_result(record) for record in turn.records]


def _result(record: Record) -> object:
    if isinstance(record, HoleRecord):
        return record.name, record.text, repr(record.failure)
    if isinstance(record, ToolRecord):
        return record.key, record.result, repr(record.failure)
    return record.text


def _digest(before: bytes, value: object) -> bytes:
    return hashlib.sha256(before + json.dumps(value).encode()).digest()
