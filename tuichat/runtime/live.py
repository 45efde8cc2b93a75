"""Runs one turn for real: saves it as it goes, and tells how it ended, however it ends."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tuichat.bots.script import line_of, script_error
from tuichat.journal.records import Turn
from tuichat.language.errors import HistoryError, ScriptError, TuichatError
from tuichat.runtime import views
from tuichat.runtime.driver import Driver
from tuichat.runtime.take import Diverged, Take
from tuichat.text import as_text


async def play(driver: Driver, take: Take, carried: Sequence[Turn], previous_reply: str | None) -> None:
    """The take's turn is already in the journal. Unless it ends "done", the driver is closed."""
    turn = take.turn
    started = time.perf_counter()
    line = None
    take.emit(views.turn_started(take.journal, turn, previous_reply))
    try:
        turn.prompted = bool(driver.listening and driver.listening.add)
        await driver.advance(take, carried)
        _complete(driver, take)
        turn.seconds = time.perf_counter() - started
        take.save()
    except BaseException as error:
        turn.seconds, turn.ended = time.perf_counter() - started, False
        line = line_of(error, driver.script.path)
        reported = _abandon(driver, turn, error)
        with suppress(HistoryError):  # a turn still stored as running opens as stopped
            take.save()
        await driver.close()
        if reported is error:
            raise
        if reported:
            raise reported from error
    finally:
        take.emit(views.turn_ended(turn, line))


def _complete(driver: Driver, take: Take) -> None:
    turn = take.turn
    turn.status, turn.ended, turn.listen = "done", driver.listening is None, driver.listen_number
    turn.script, turn.hidden, turn.dropped = driver.digest, take.digest, driver.transcript.dropped
    if turn.message and not turn.prompted:
        pieces = driver.transcript.current
        turn.prompted = any(piece.role == "user" and turn.message in piece.text for piece in pieces)


def _abandon(driver: Driver, turn: Turn, error: BaseException) -> BaseException | None:
    """Marks the turn, and returns what the caller is to be told."""
    if isinstance(error, Diverged):
        turn.status = "waiting"
        return None
    if not isinstance(error, Exception | SystemExit):
        turn.status = "stopped"
        return error
    if isinstance(error, ScriptError) or not isinstance(error, TuichatError):
        error = script_error(error, driver.script.path)
    turn.status, turn.error = "failed", as_text(str(error))
    return error
