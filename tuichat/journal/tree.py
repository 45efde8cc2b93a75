"""A conversation as a tree of turns.

The path from a root to `head` is the conversation that the user sees. A root is an opening. An opening
lower down is a carry-over: the script began again there. No turn is removed. A finished one
changes only to take the result of a call that outlived it.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Protocol

from tuichat.journal.records import Details, ForkRecord, HoleRecord, Setup, ToolRecord, Turn, new_id
from tuichat.language.errors import TuichatError
from tuichat.language.events import branch_id


class Writer(Protocol):
    """Where a journal is saved."""

    def save(self, journal: "Journal", turn: Turn | None, changed: Iterable[int], shown: str) -> None: ...

    def add_details(self, details: Details) -> str: ...

    def details(self, key: str) -> Details: ...


class Journal:
    """Owns a conversation's tree of turns and its head. With a `writer`, it is saved."""

    def __init__(
        self,
        turns: Iterable[Turn] = (),
        id: str | None = None,
        setup: Setup | None = None,
        created: float | None = None,
    ) -> None:
        self.id = id or new_id()
        self.setup = setup or Setup()  # what it last ran with, and will be resumed with
        self.created = time.time() if created is None else created
        self.approved: list[str] = []  # tools that need not ask again
        self.original: str | None = None  # the served conversation that this is a copy of
        self.turns: dict[str, Turn] = {}
        self.head: str | None = None
        self.writer: Writer | None = None
        self._children: dict[str | None, list[Turn]] = defaultdict(list)
        for turn in turns:
            self._attach(turn)

    def _attach(self, turn: Turn) -> None:
        self.turns[turn.id] = turn
        self._children[turn.parent].append(turn)
        self.head = turn.id

    def add(self, turn: Turn) -> None:
        """Makes `turn` the head. If it cannot be saved, nothing changes."""
        before = self.head
        self._attach(turn)
        try:
            self.save(turn, range(len(turn.records)))
        except BaseException:
            del self.turns[turn.id]
            self._children[turn.parent].pop()
            self.head = before
            raise

    def save(self, turn: Turn | None = None, changed: Iterable[int] = (), shown: str = "") -> None:
        """`changed` has the indexes of the records to write, and `shown` the end of the reply that is new."""
        if self.writer:
            self.writer.save(self, turn, changed, shown)

    def add_details(self, details: Details) -> str | None:
        """Returns their key. They are kept only where there is a history to keep them in."""
        return self.writer.add_details(details) if self.writer else None

    def ancestry(self, turn_id: str | None) -> Iterator[Turn]:
        """That turn, its parent, and so on up."""
        while turn_id is not None:
            yield self.turns[turn_id]
            turn_id = self.turns[turn_id].parent

    def path(self, turn_id: str | None) -> list[Turn]:
        return list(self.ancestry(turn_id))[::-1]

    def turn(self, turn_id: str) -> Turn:
        if turn_id not in self.turns:
            raise TuichatError(f"This conversation has no turn {turn_id!r}.")
        return self.turns[turn_id]

    def hole(self, hole_id: str) -> tuple[Turn, int, HoleRecord]:
        turn = self.turn(hole_id.partition(".")[0])
        for index, record in enumerate(turn.records):
            if turn.record_id(index) == hole_id and isinstance(record, HoleRecord):
                return turn, index, record
        raise TuichatError(f"This conversation has no hole {hole_id!r}.")

    def sample(self, branch: str) -> tuple[Turn, int, ForkRecord, int]:
        """The `vote` or `best` that has this branch, with the record's index and the branch's."""
        turn = self.turn(branch.partition(".")[0])
        for index, record in enumerate(turn.records):
            if isinstance(record, ForkRecord) and record.step != "parallel":
                ids = [branch_id(turn.record_id(index), number) for number in range(record.count)]
                if branch in ids:
                    return turn, index, record, ids.index(branch)
        raise TuichatError(f"This conversation has no vote() or best() with a sample {branch!r}.")

    def last_turn(self) -> Turn | None:
        """The one that a redo repeats: the last with a message, else the first opening."""
        return next((turn for turn in self.ancestry(self.head) if not _is_carry_over(turn)), None)

    def alternatives(self, turn: Turn) -> list[Turn]:
        """The turns that follow the same visible conversation as `turn`, oldest first."""
        if _is_carry_over(turn):
            return [turn]
        anchor = next((above.id for above in self.ancestry(turn.parent) if not _is_carry_over(above)), None)
        return self._following(anchor)

    def _following(self, turn_id: str | None) -> list[Turn]:
        """The turns that come next after that one, looking through carry-overs."""
        found: list[Turn] = []
        waiting = self._children[turn_id][::-1]
        while waiting:
            child = waiting.pop()
            if _is_carry_over(child):
                waiting += self._children[child.id][::-1]
            else:
                found.append(child)
        return found

    def newest_below(self, turn: Turn) -> Turn:
        while children := self._children.get(turn.id):
            turn = children[-1]
        return turn

    def effects_at_risk(self, turn: Turn) -> list[ToolRecord]:
        """Effects begun by earlier tries at `turn`: its alternatives, the abandoned turns just before it,
        and whatever was sent after an abandoned try."""
        if turn.is_opening:
            tries = [other for other in self.turns.values() if other.is_opening]
        else:
            tries = self.alternatives(turn)
            for above in self.ancestry(turn.parent):
                if above.status == "done" and not above.is_opening:
                    break
                if not above.is_opening:
                    tries += self.alternatives(above)
        seen = {other.id for other in tries}
        for other in tries:  # grows as it goes
            if other.status != "done" and not other.is_opening:
                later = [child for child in self._following(other.id) if child.id not in seen]
                seen.update(child.id for child in later)
                tries += later
        return [effect for other in tries if other is not turn for effect in other.effects]

    def abandoned_effects(self) -> list[ToolRecord]:
        """Effects that happened, or may have, in turns that the script no longer knows of."""
        abandoned = (turn for turn in self.turns.values() if turn.status in ("stopped", "failed"))
        return [effect for turn in abandoned for effect in turn.effects]


def _is_carry_over(turn: Turn) -> bool:
    return turn.is_opening and turn.parent is not None
