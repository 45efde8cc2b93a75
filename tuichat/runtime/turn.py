"""One pass of a script over one turn: where its results come from, and where they go.

A replay reads records and may do nothing else. A live take writes them, after reusing any that it was
given. Once a take has diverged it stays so, whatever the script catches.
"""

import hashlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeVar

from tuichat.journal.records import HoleRecord, Key, Record, SayRecord, ToolRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.language.errors import ConstraintError
from tuichat.language.events import Event, Shown

R = TypeVar("R", HoleRecord, SayRecord, ToolRecord)

# "reuse" is live, but diverges where it would need the model or a tool.
Mode = Literal["replay", "reuse", "live"]

CHECKPOINT_SECONDS = 1.0

current_take: ContextVar["TurnRun | None"] = ContextVar("current_take", default=None)


class Diverged(BaseException):
    """The script and the journal disagree. Not an `Exception`, so that scripts do not catch it."""


@dataclass
class Outcome:
    """What a turn did, as `Chat.last` gives it."""

    holes: dict[str, Any] = field(default_factory=dict)  # each name's last value
    calls: list[ToolRecord] = field(default_factory=list)
    prompt: str = ""  # of the last hole, exactly as the model got it
    cut: bool = False  # the token budget ended one of its holes or thoughts


class TurnRun:
    def __init__(
        self,
        journal: Journal,
        turn: Turn,
        mode: Mode,
        emit: Callable[[Event], None],
        records: Sequence[Record] = (),
    ) -> None:
        self.journal = journal
        self.turn = turn
        self.mode = mode
        self.emit = emit
        self.outcome = Outcome()
        self.hidden = hashlib.sha256()
        self.notes: set[str] = set()
        self._unread: dict[Key, deque[tuple[int, Any]]] = defaultdict(deque)
        for index, record in enumerate(records):
            self._unread[record.key].append((index, record))
        # A value just set by hand, unlike one on record, is refused rather than passed over.
        last = records[-1] if records else None
        self._by_hand: HoleRecord | None = None
        if isinstance(last, HoleRecord) and last.ending == "set" and not last.enforced_by:
            self._by_hand = last
        self._fatal: BaseException | None = None
        self._new_part = False
        self._saved_at = time.monotonic()

    @property
    def digest(self) -> str:
        return self.hidden.hexdigest()[:16]

    def peek(self, wanted: R) -> R | None:
        """The next record with the name, and for a tool the arguments, of `wanted`."""
        self.raise_if_fatal()
        waiting = self._unread.get(wanted.key)
        return waiting[0][1] if waiting else None

    def use(self, wanted: R) -> tuple[str, R]:
        """Takes the record that `peek` gave, and returns it with its id."""
        index, record = self._unread[wanted.key].popleft()
        if self.mode == "replay":
            return self.turn.record_id(index), record
        copy = deepcopy(record)
        if self._by_hand and self._by_hand is record:
            copy.enforced_by = "check"
        return self.append(copy), copy

    def misfit(self, wanted: Record, reason: str) -> None:
        """Passes over the record that `peek` gave."""
        _, record = self._unread[wanted.key].popleft()
        if self.mode == "replay":
            self.diverge(f"{_name(wanted)} no longer fits its record: {reason}")
        if self._by_hand and self._by_hand is record:
            self.fail(ConstraintError(f"That is no value for {_name(wanted)}: {reason}"))

    def need_live(self, wanted: Record) -> None:
        if self.mode == "replay" or (self.mode == "reuse" and not isinstance(wanted, SayRecord)):
            self.diverge(f"{_name(wanted)} has no record")

    def append(self, record: Record) -> str:
        self.turn.records.append(record)
        return self.turn.record_id(len(self.turn.records) - 1)

    def check_all_reached(self) -> None:
        """What the user saw, and what changed the world, must still be part of the script's story."""
        for _, record in (entry for waiting in self._unread.values() for entry in waiting):
            seen = isinstance(record, SayRecord) or (isinstance(record, HoleRecord) and record.visible)
            if seen or (isinstance(record, ToolRecord) and record.effect):
                self.diverge(f"{_name(record)} is no longer reached")

    def diverge(self, reason: str) -> NoReturn:
        self.fail(Diverged(reason))

    def fail(self, error: BaseException) -> NoReturn:
        """Raises `error` now, and again whenever the script hands control back."""
        self._fatal = self._fatal or error
        raise self._fatal

    def raise_if_fatal(self) -> None:
        if self._fatal:
            raise self._fatal

    def save(self) -> None:
        self._saved_at = time.monotonic()
        try:
            self.journal.save(self.turn)
        except Exception as error:
            self.fail(error)

    def start_part(self) -> None:
        self._new_part = True

    def show(self, text: str) -> None:
        if not text or self.mode == "replay" or self.turn.carried_over:
            return
        if self._new_part and self.turn.reply:
            text = "\n" + text
        self._new_part = False
        self.turn.reply += text
        self.emit(Shown(text))

    def checkpoint(self) -> None:
        """Keeps a long reply through a crash. A failure to save surfaces at the next step."""
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS and not self._fatal:
            with suppress(Exception):
                self.save()


def _name(record: Record) -> str:
    if isinstance(record, SayRecord):
        return "a say(...)"
    if isinstance(record, ToolRecord):
        return f"this call to {record.name}"
    return "the answer" if record.visible else f"the hole {record.name!r}"
