"""Uses the open conversation as a test: pins a turn as a case, or reruns every message."""

import asyncio
from pathlib import Path
from typing import Any

from tuichat.evaluation.cases import Case, cases_path
from tuichat.evaluation.kept import KeptResults, results_in
from tuichat.evaluation.pinning import case_from, hole_values, pin, set_by_hand
from tuichat.evaluation.results import shown
from tuichat.journal.records import HoleRecord, Turn
from tuichat.kernel import messages
from tuichat.kernel.cases import written_calls
from tuichat.kernel.messages import counted
from tuichat.language.errors import TuichatError
from tuichat.runtime.chat import Chat


async def offer(chat: Chat, turn_id: str) -> messages.PinOffered:
    path, values = await _up_to(chat, turn_id)
    turn, case = path[-1], case_from(path, values, calls=True)
    visible = {record.name for record in turn.records if isinstance(record, HoleRecord) and record.visible}
    holes = hole_values(turn, values)
    replies = {name for name, value in holes.items() if name in visible and value == turn.reply.strip()}
    by_hand = set_by_hand(turn)
    return messages.PinOffered(
        turn_id,
        f"Saves {_contents(case)} in {cases_path(chat.script.path)}",
        {name: shown(value) for name, value in holes.items() if name not in replies},
        tuple(name for name in by_hand if name not in replies),
        written_calls(case.calls or []),
        turn.reply,
        not replies.isdisjoint(by_hand),
    )


async def add(chat: Chat, command: messages.Pin) -> messages.Done:
    case = case_from(*await _up_to(chat, command.turn), command.holes, command.reply, command.calls)
    return await asyncio.to_thread(_pin, chat.script.path, case)  # it waits for a lock and for the disk


def _pin(bot: Path, case: Case) -> messages.Done:
    before = cases_path(bot).stat().st_size if cases_path(bot).is_file() else 0
    path, case = pin(bot, case)
    if path.stat().st_size == before:
        return messages.Done(f"This turn is pinned already, as {case.id}.")
    return messages.Done(f"Pinned as {case.id}. {path} now holds this chat: {_contents(case)}.")


def _contents(case: Case) -> str:
    results = f" and {counted(len(case.results), 'tool result')}" if case.results else ""
    return counted(len(case.messages), "message") + results


async def _up_to(chat: Chat, turn_id: str) -> tuple[list[Turn], dict[str, Any]]:
    """The conversation through that turn, and the values of the turn's holes."""
    turns = chat.turns
    for end, turn in enumerate(turns, 1):
        if turn.id == turn_id:
            return turns[:end], await chat.values(turn_id)
    raise TuichatError("That turn is no longer on this branch, so it was not pinned.")


async def rerun(chat: Chat) -> messages.Done:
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
    return messages.Done(f"Reran {sent}: {replies} changed. No effect ran, and the old branch is kept.")
