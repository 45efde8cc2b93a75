"""Finds a request's journal by the messages that it repeats.

Invariants:
- A stored turn never changes, and a request only ever adds a path, so no client sees another's later turns.
- Of the finished paths that look the same, the one with the most effects wins, and then the newest. So a
  regenerate whose effects were refused cannot make the script forget that they ran.
- The least recently used goes first, and a node is never older than one that follows it.
"""

import hashlib
import json
import time
import unicodedata
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tuichat.journal.records import Turn, foreign_turns
from tuichat.serve.request import ChatRequest, Exchange

# After this long, the same first message is a new conversation rather than the same request again.
RESEND_SECONDS = 600
_KEPT_TRIES = 8
_ENTRY_BYTES = 400
_BYTES_A_CHARACTER = 3  # memory used, for each character of a turn's repr


@dataclass(frozen=True, eq=False)
class Node:
    """The turns that one answered request added."""

    key: bytes  # of the visible history through its reply
    parent: "Node | None"
    turns: tuple[Turn, ...]

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def path(self) -> list[Turn]:
        return [turn for node in reversed(list(self.lineage())) for turn in node.turns]


@dataclass(frozen=True)
class _Try:
    """One run of a request that was abandoned or had effects."""

    shown: str  # the reply so far, without whitespace
    is_finished: bool
    with_effects: tuple[Turn, ...]  # its turns that had effects, except a finished opening
    opened: tuple[Turn, ...]  # the path to a finished opening with effects, which the next try reuses
    when: float


@dataclass(frozen=True)
class Recall:
    """Where a request goes on from."""

    node: Node | None
    past: list[Turn]  # the node's path, then a reused opening or the exchanges that are not known
    is_carried_over: bool
    message: str | None  # with any unanswered messages before it
    at_risk: list[Turn]  # earlier tries, whose effects this request could repeat
    inherited: list[Turn]  # the part of `at_risk` that comes from earlier messages
    keys: list[bytes]  # of this request, and of abandoned ones with the same message


class Memory:
    """Owns every conversation that the server holds: a tree of nodes, and the tries at each request."""

    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes, by an estimate."""
        self.size = 0
        self._capacity = capacity
        self._nodes: dict[bytes, Node] = {}
        self._tries: dict[bytes, list[_Try]] = {}
        self._sizes: OrderedDict[Node | bytes, int] = OrderedDict()  # the least recently used first

    def unanswered_keys(self, request: ChatRequest) -> list[bytes]:
        """A key for each request after the known history, this one last. Any of them may be running."""
        return [key for key, _ in self._locate(request)[1]]

    def recall(self, request: ChatRequest) -> Recall:
        node, (*earlier, (own_key, _)) = self._locate(request)
        past = node.path() if node else []
        unknown: list[tuple[str, str]] = []
        tries: list[_Try] = []
        keys = [own_key]
        for key, (message, reply) in earlier:
            seen = [one for one in self._tries.get(key, ()) if one.shown.startswith(_squeezed(reply))]
            if seen:  # the client got part of a reply, so it may not know what any of the tries did
                tries += self._tries[key]
                if opened := _opened(self._tries[key]):
                    past, unknown = opened, []
            if not all(one.is_finished for one in seen):  # it was abandoned
                keys += [key] * (message == request.message)
            elif message is not None:
                unknown.append((message, reply))
        unanswered = []
        while unknown and not unknown[-1][1].strip():
            unanswered.append(unknown.pop()[0])
        own = self._tries.get(own_key, [])
        if all(exchange.message is None for exchange in request.history):
            own = [one for one in own if time.monotonic() - one.when < RESEND_SECONDS]
        noted = {turn.id: turn for one in own for turn in one.with_effects}
        inherited = {turn.id: turn for one in tries for turn in one.with_effects if turn.id not in noted}
        return Recall(
            node,
            _opened(own) or past + foreign_turns(unknown, past[-1].id if past else None),
            bool(unknown),
            request.message and "\n\n".join([*reversed(unanswered), request.message]),
            [*inherited.values(), *noted.values()],
            list(inherited.values()),
            keys,
        )

    def remember(self, request: ChatRequest, recall: Recall, path: Sequence[Turn], reply: str) -> None:
        """Stores the journal of a request that was answered."""
        parent = recall.node
        before = parent.path() if parent else []
        if not (before and len(path) >= len(before) and path[len(before) - 1] is before[-1]):
            parent, before = None, []  # the script began again from nothing
        key = _then(_history_keys(request)[-1], Exchange(request.message, reply))
        added = Node(key, parent, tuple(path[len(before) :]))
        if key not in self._nodes or _count_effects(added) >= _count_effects(self._nodes[key]):
            self._nodes[key] = added
        for node in self._nodes[key].lineage():
            self._nodes.setdefault(node.key, node)  # it may have been evicted meanwhile
            self._use(node, self._sizes.get(node) or _estimate(node.turns))
        self._evict()

    def remember_try(self, recall: Recall, path: Sequence[Turn], shown: str, is_finished: bool) -> None:
        """Notes a request's run, however it ended, so that a retry repeats none of its effects."""
        old = {turn.id for turn in recall.past}
        # Inherited effects stay at risk even after a later try finishes with the same visible text.
        with_effects = list(recall.inherited)
        opened: tuple[Turn, ...] = ()
        for index, turn in enumerate(path):
            if turn.id in old or not turn.effects:
                continue
            if turn.is_opening and turn.status == "done":
                opened = tuple(path[: index + 1])
            else:
                with_effects.append(turn)
        if is_finished and not (with_effects or opened):
            return
        new = _Try(_squeezed(shown), is_finished, tuple(with_effects), opened, time.monotonic())
        for key in recall.keys:
            self._tries[key] = _pruned([*self._tries.get(key, ()), new])
            self._use(key, _estimate(self._tries[key]))
        self._evict()

    def _locate(self, request: ChatRequest) -> tuple[Node | None, list[tuple[bytes, Exchange]]]:
        """The longest known prefix of the history, and each request after it with its key."""
        keys = _history_keys(request)
        known = next((count for count in range(len(keys) - 1, 0, -1) if keys[count] in self._nodes), 0)
        rest = zip(keys[known:], [*request.history[known:], Exchange(request.message, "")], strict=True)
        return self._nodes.get(keys[known]), [(_request_key(key, one.message), one) for key, one in rest]

    def _use(self, entry: Node | bytes, size: int) -> None:
        self.size += size - self._sizes.pop(entry, 0)
        self._sizes[entry] = size

    def _evict(self) -> None:
        while self.size > self._capacity:
            entry, size = self._sizes.popitem(last=False)
            self.size -= size
            if isinstance(entry, bytes):
                del self._tries[entry]
            elif self._nodes.get(entry.key) is entry:
                del self._nodes[entry.key]


def _pruned(tries: list[_Try]) -> list[_Try]:
    """The latest few, and the latest of each kind: one with effects must outlast any number of retries."""

    def kind(one: _Try) -> object:
        return bool(one.opened), frozenset(turn.is_opening for turn in one.with_effects)

    latest = {kind(one): one for one in tries}
    return [one for one in tries[:-_KEPT_TRIES] if latest[kind(one)] is one] + tries[-_KEPT_TRIES:]


def _opened(tries: list[_Try]) -> list[Turn]:
    return next((list(one.opened) for one in reversed(tries) if one.opened), [])


def _count_effects(node: Node) -> int:
    return sum(len(turn.effects) for turn in node.turns)


def _estimate(value: object) -> int:
    return _ENTRY_BYTES + _BYTES_A_CHARACTER * len(repr(value))


def _request_key(history: bytes, message: str | None) -> bytes:
    """The same for a request that is sent again."""
    return _digest(history, [message and message.strip()])


def _history_keys(request: ChatRequest) -> list[bytes]:
    """A key for each prefix of the history, the empty one first."""
    return list(accumulate(request.history, _then, initial=_digest(b"", request.client)))


def _then(history: bytes, exchange: Exchange) -> bytes:
    return _digest(history, [exchange.message and exchange.message.strip(), _squeezed(exchange.reply)])


def _squeezed(reply: str) -> str:
    """Front ends trim replies, wrap them and change their line ends."""
    return "".join(unicodedata.normalize("NFC", reply).split())


def _digest(before: bytes, value: object) -> bytes:
    return hashlib.sha256(before + json.dumps(value).encode()).digest()
