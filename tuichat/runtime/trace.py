"""Turns and records, as events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from tuichat.journal.records import BranchPath, ForkRecord, HoleRecord, SayRecord, ToolRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.language import events
from tuichat.language.events import Event, TurnStatus

_STATUS: dict[str, TurnStatus] = {"done": "done", "waiting": "done", "failed": "failed"}


def turn_started(journal: Journal, turn: Turn, previous_reply: str | None = None) -> events.TurnStarted:
    alternatives = tuple(other.id for other in journal.alternatives(turn))
    return events.TurnStarted(turn.id, turn.message, alternatives, previous_reply, turn.carried_over)


def turn_ended(turn: Turn, line: int | None = None) -> events.TurnEnded:
    status = _STATUS.get(turn.status, "stopped")
    holes = [record for record in turn.records if isinstance(record, HoleRecord) and record.model]
    authors = [hole for hole in holes if hole.visible] or holes
    return events.TurnEnded(
        turn.id, status, turn.reply, bool(turn.cuts), turn.ended, turn.error, line, **asdict(turn.usage),
        seconds=turn.seconds, cuts=turn.cuts, model=authors[-1].model if authors else "",
        overridden=turn.overridden,
    )  # fmt: skip


def hole_started(
    hole_id: str, record: HoleRecord, line: int | None, branch: str | None, options: tuple[str, ...] = ()
) -> events.HoleStarted:
    return events.HoleStarted(
        hole_id, record.name, record.shape, record.visible, line, options, branch=branch
    )


def hole_ended(hole_id: str, record: HoleRecord) -> events.HoleEnded:
    error = record.failure.message if record.failure else None if record.ending else "Stopped"
    return events.HoleEnded(
        hole_id,
        record.name,
        record.text,
        record.spans,
        None if error else record.ending,
        record.seconds,
        record.enforced_by,
        record.probabilities,
        error,
        record.overrides,
        record.thought_cut,
        record.model,
        record.format,
        len(record.further),
    )


def tool_ended(call_id: str, record: ToolRecord) -> events.ToolEnded:
    unfinished = "No result; it may have happened" if record.effect else "Stopped"
    error = record.failure.message if record.failure else None if record.finished else unfinished
    return events.ToolEnded(
        call_id, record.name, record.result, record.seconds, error, record.withheld, record.traceback
    )


def _recorded_events(turn: Turn) -> Iterator[Event]:
    """The trace of a turn that no script replays. Its hidden text is not on record."""
    if turn.message is not None and turn.prompted:
        yield events.TextAdded("user", turn.message)
    branches: dict[BranchPath, str] = {}
    for index, record in enumerate(turn.records):
        record_id, branch = turn.record_id(index), branches.get(record.branch)
        if isinstance(record, HoleRecord):
            yield hole_started(record_id, record, None, branch)
            yield hole_ended(record_id, record)
        elif isinstance(record, ToolRecord):
            yield events.ToolStarted(record_id, record.name, record.arguments, branch=branch)
            yield tool_ended(record_id, record)
        elif isinstance(record, ForkRecord):
            branches |= {(*record.path, n): events.branch_id(record_id, n) for n in range(record.count)}
            yield events.ForkStarted(record_id, record.step, record.count, branch=branch)
            yield events.ForkEnded(record_id, record.results, record.winner, record.picked)
        elif isinstance(record, SayRecord) and record.add:
            yield events.TextAdded("assistant", record.text)


def path_events(journal: Journal, traces: Mapping[str, Sequence[Event]]) -> Iterator[Event]:
    """The current path from its start, with the `traces` of the turns that were replayed."""
    for turn in journal.path(journal.head):
        yield turn_started(journal, turn)
        yield from traces.get(turn.id, _recorded_events(turn))
        if turn.reply:
            yield events.Shown(turn.reply)
        yield turn_ended(turn)
