"""Puts the visible conversation into the prompt of a script that has begun again."""

from tuichat.journal.records import HoleRecord, SayRecord, Turn
from tuichat.language.events import Notice
from tuichat.language.steps import Listen
from tuichat.runtime.transcript import Part, Transcript
from tuichat.runtime.turn import TurnRun


def insert_conversation(transcript: Transcript, first: Listen, run: TurnRun) -> None:
    """Text that a script kept from the model with `add=False` stays out."""
    turns = run.journal.path(run.turn.parent)
    if not first.add and any(turn.foreign for turn in turns):
        run.emit(Notice("This bot screens what it hears, so messages that it never saw stay out."))
        turns = [turn for turn in turns if not turn.foreign]
    greets_again = bool(_said(run.turn))
    for turn in turns:
        if turn.status != "done" or turn.carried_over or (turn.is_opening and greets_again):
            continue
        said = _said(turn)
        if turn.is_opening and not said:
            continue
        transcript.start_turn()
        if turn.message is not None and turn.prompted:
            transcript.add(Part("user", turn.message, heard=True))
        transcript.add(Part("assistant", said))
        transcript.add(Part("end"))


def _said(turn: Turn) -> str:
    return "\n".join(
        record.text
        for record in turn.records
        if (isinstance(record, SayRecord) and record.add)
        or (isinstance(record, HoleRecord) and record.visible and record.succeeded)
    )
