"""Which of a turn's records stand when it is run again."""

from dataclasses import replace

from tuichat.journal.records import BranchPath, ForkRecord, Record, SayRecord, ToolRecord, Turn


def reusable(turn: Turn | None) -> list[Record]:
    """The results that a changed script need not ask for again.

    Failures are left out, as are all results of a turn that failed: the change may be their fix. A failed
    effect stays, so that it does not run twice.
    """
    if turn is None or turn.status != "done":
        return []
    results = (record for record in turn.records if not isinstance(record, SayRecord))
    return [record for record in results if record.succeeded or record in turn.effects]


def with_change(turn: Turn, index: int, changed: Record) -> list[Record]:
    """`changed` in place of the record at `index`, and all the others that do not follow from that one.

    So the branches beside a changed one keep their results, and the forks around it are decided afresh.
    """
    path = changed.branch
    reopened = {path[: end + 1] for end in range(0, len(path), 2)}
    if isinstance(changed, ForkRecord):
        reopened.add(changed.path)
    diverged: set[BranchPath] = set()  # branches in which the change has been passed
    dropped: set[BranchPath] = set()  # forks that came after it
    kept: list[Record] = []
    for place, record in enumerate(turn.records):
        if record.branch in diverged or record.branch[:-1] in dropped:
            if isinstance(record, ForkRecord):
                dropped.add(record.path)
        elif place == index:
            kept.append(changed)
            diverged.add(path)
        elif isinstance(record, ForkRecord) and record.path in reopened:
            kept.append(replace(record, counted=None, winner=record.winner if record.picked else None))
            diverged.add(record.branch)
        elif not (isinstance(record, ToolRecord) and record.cancelled and record.branch[:1] in reopened):
            kept.append(record)  # a call that was stopped with its branch may have to finish now
    return kept
