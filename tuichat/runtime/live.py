"""Runs one turn for real: saves it as it goes, and tells how it ended, however it ends."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tuichat.bots.script import line_of, script_error
from tuichat.journal.records import Turn
from tuichat.language.errors import HistoryError, ScriptError, TuichatError
from tuichat.runtime import trace
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.turn import Diverged, TurnRun
from tuichat.text import as_text


async def play(
    interpreter: Interpreter, take: TurnRun, carried: Sequence[Turn], previous_reply: str | None
) -> None:
    """The take's turn is already in the journal. Unless it ends "done", the interpreter is closed."""
    turn = take.turn
    started = time.perf_counter()
    line = None
    take.emit(trace.turn_started(take.journal, turn, previous_reply))
    try:
        turn.prompted = bool(interpreter.listening and interpreter.listening.add)
        await interpreter.advance(take, carried)
        _complete(interpreter, take)
        turn.seconds = time.perf_counter() - started
        take.save()
    except BaseException as error:
        turn.seconds, turn.ended = time.perf_counter() - started, False
        line = line_of(error, interpreter.script.path)
        reported = _abandon(interpreter, turn, error)
        with suppress(HistoryError):  # a turn still stored as running opens as stopped
            take.save()
        await interpreter.close()
        if reported is error:
            raise
        if reported:
            raise reported from error
    finally:
        take.emit(trace.turn_ended(turn, line))


def _complete(interpreter: Interpreter, take: TurnRun) -> None:
    turn = take.turn
    turn.status, turn.ended, turn.listen = "done", interpreter.listening is None, interpreter.listen_number
    turn.script, turn.hidden, turn.dropped = interpreter.digest, take.digest, interpreter.transcript.dropped
    if turn.message and not turn.prompted:
        parts = interpreter.transcript.current
        turn.prompted = any(part.role == "user" and turn.message in part.text for part in parts)


def _abandon(interpreter: Interpreter, turn: Turn, error: BaseException) -> BaseException | None:
    """Marks the turn, and returns what the caller is to be told."""
    if isinstance(error, Diverged):
        turn.status = "waiting"
        return None
    if not isinstance(error, Exception | SystemExit):
        turn.status = "stopped"
        return error
    if isinstance(error, ScriptError) or not isinstance(error, TuichatError):
        error = script_error(error, interpreter.script.path)
    turn.status, turn.error = "failed", as_text(str(error))
    return error
