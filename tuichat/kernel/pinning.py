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
        str(cases_path(chat.script.path)),
        len(case.messages),
        len(case.results),
        {name: shown(value) for name, value in holes.items() if name not in replies},
        tuple(name for name in by_hand if name not in replies),
        written_calls(case.calls or []),
        turn.reply,
        not replies.isdisjoint(by_hand),
    )


async def add(chat: Chat, command: messages.Pin) -> messages.Pinned:
    case = case_from(*await _up_to(chat, command.turn), command.holes, command.reply, command.calls)
    return await asyncio.to_thread(_pin, chat.script.path, case)  # it waits for a lock and for the disk


def _pin(bot: Path, case: Case) -> messages.Pinned:
    before = cases_path(bot).stat().st_size if cases_path(bot).is_file() else 0
    path, case = pin(bot, case)
    return messages.Pinned(
        case.id, str(path), len(case.messages), len(case.results), path.stat().st_size > before
    )


async def _up_to(chat: Chat, turn_id: str) -> tuple[list[Turn], dict[str, Any]]:
    """The conversation through that turn, and the values of the turn's holes."""
    turns = chat.turns
    for end, turn in enumerate(turns, 1):
        if turn.id == turn_id:
            return turns[:end], await chat.values(turn_id)
    raise TuichatError("That turn is no longer on this branch, so it was not pinned.")


async def rerun(chat: Chat) -> messages.Reran:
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
    return messages.Reran(sum(not turn.is_opening for turn in branch), len(pairs), changed)
