"""Uses the open conversation as a test: pins a turn as a case, or reruns every message."""

import asyncio
from dataclasses import replace
from pathlib import Path

from tuichat.evaluation.cases import Case, cases_path
from tuichat.evaluation.kept import KeptResults, results_in
from tuichat.evaluation.pinning import case_from, hole_values, pin, set_by_hand
from tuichat.evaluation.results import shown
from tuichat.journal.records import HoleRecord
from tuichat.kernel import messages
from tuichat.kernel.cases import written_calls
from tuichat.kernel.messages import counted
from tuichat.runtime.chat import Chat


async def offer(chat: Chat, turn_id: str) -> messages.PinOffered:
    case, values = await case_from(chat, turn_id, calls=True), await chat.values(turn_id)
    turn = next(one for one in chat.turns if one.id == turn_id)
    visible = {record.name for record in turn.records if isinstance(record, HoleRecord) and record.visible}
    holes = hole_values(turn, values)
    replies = {name for name, value in holes.items() if name in visible and value == turn.reply.strip()}
    by_hand = set_by_hand(turn)
    earlier = dict.fromkeys(name for one in case.turns[:-1] for name in one.holes)
    return messages.PinOffered(
        turn_id,
        f"Saves {_contents(case)} in {cases_path(chat.script.path)}"
        + f"\nWhat you set in earlier turns must hold too: {', '.join(earlier)}." * bool(earlier),
        {name: shown(value) for name, value in holes.items() if name not in replies},
        tuple(name for name in by_hand if name not in replies),
        written_calls(case.turns[-1].calls or []),
        turn.reply,
        not replies.isdisjoint(by_hand),
    )


async def add(chat: Chat, command: messages.PinTurn, opened: Case | None) -> messages.Reported:
    case = await case_from(chat, command.turn, command.holes, command.reply, command.calls)
    case = replace(case, name=opened.id) if opened else case
    return await asyncio.to_thread(_pin, chat.script.path, case)  # it waits for a lock and for the disk


def _pin(bot: Path, case: Case) -> messages.Reported:
    pinned = pin(bot, case)
    path, case = pinned.path, pinned.case
    if pinned.change == "unchanged":
        return messages.Reported(f"This turn is pinned already, as {case.id}.")
    done = "Pinned as" if pinned.change == "added" else "Updated the case"
    return messages.Reported(f"{done} {case.id}. {path} now holds this chat: {_contents(case)}.")


def _contents(case: Case) -> str:
    kept = len(case.results) + sum(len(turn.results) for turn in case.turns)
    results = f" and {counted(kept, 'tool result')}" if kept else ""
    return counted(len(case.messages), "message") + results


async def rerun(chat: Chat) -> messages.Reported:
    """A call gets the result that it had on this branch, or else on another."""
    branch = chat.turns
    own = {turn.id for turn in branch}
    before = chat.stand_in
    turns = [*branch, *(one for one in chat.all_turns if one.id not in own)]
    chat.stand_in = KeptResults(results_in(turns, private=True))
    try:
        pairs = await chat.redo_all()
    finally:
        chat.stand_in = before
    changed = sum((old.reply, old.status) != (new.reply, new.status) for old, new in pairs)
    sent, total = counted(len(pairs), "message"), sum(not turn.is_opening for turn in branch)
    if len(pairs) < total:
        sent += f" of {total:,}, after which the bot returned"
    replies = {0: "no reply", 1: "1 reply"}.get(changed, f"{changed:,} replies")
    return messages.Reported(f"Reran {sent}: {replies} changed. No effect ran, and the old branch is kept.")
