"""Rebuilds a conversation by running a script against its journal. Never runs the model or a tool."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tuichat.bots.script import Script, script_error
from tuichat.journal.records import Record, Turn
from tuichat.journal.tree import Journal
from tuichat.language.events import Event, TurnsDropped
from tuichat.runtime.calls import NoResult
from tuichat.runtime.config import Config
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.turn import Diverged, Mode, TurnRun


@dataclass
class Replayed:
    interpreter: Interpreter | None = None  # None if the path does not end in a finished run of the script
    traces: dict[str, list[Event]] = field(default_factory=dict)  # by turn
    values: dict[str, dict[str, Any]] = field(default_factory=dict)  # of each turn's holes
    drift: str | None = None  # a warning that the same script wrote other hidden text


def last_opening(path: Sequence[Turn]) -> int | None:
    return next((index for index in reversed(range(len(path))) if path[index].is_opening), None)


async def replay(script: Script, config: Config, journal: Journal, head: str | None) -> Replayed:
    """Raises `Diverged` where script and journal disagree, and `ScriptError` if the script raises."""
    path = journal.path(head)
    start = last_opening(path)
    if any(turn.foreign for turn in path[start or 0 :]):
        raise Diverged("the earlier messages were not this bot's")
    if start is None or path[start].status != "done":
        return Replayed()
    interpreter = Interpreter(script, config, journal)
    replayed = Replayed(interpreter)
    number = sum(not turn.is_opening for turn in path[:start])
    for turn in path[start:]:
        number += not turn.is_opening
        if turn.status != "done":
            continue
        where = "before the first message" if turn.is_opening else f"in turn {number}"
        events = replayed.traces[turn.id] = []
        run = TurnRun(script, journal, turn, Mode.REPLAY, events.append, turn.records)
        try:
            await interpreter.advance(run)
        except Diverged as divergence:
            raise Diverged(f"{where}, {divergence}") from None
        except NoResult as error:
            raise Diverged(f"{where}, {error}".removesuffix(".")) from None
        except Exception as error:
            raise script_error(error, script.path) from error
        replayed.values[turn.id] = run.outcome.holes
        window = interpreter.window
        if turn.dropped and turn.dropped != window.dropped:
            events.append(TurnsDropped(turn.dropped))
        window.dropped, window.context = turn.dropped, turn.context
        if turn.script == interpreter.digest and turn.hidden != run.hidden_digest and not replayed.drift:
            replayed.drift = (
                f"The script has not changed, yet it wrote different hidden text {where}. It uses chance, "
                "the clock or the world outside a tool: use rng(), now() or @tool."
            )
    return replayed


async def dry_run(
    script: Script, config: Config, journal: Journal, turn: Turn, given: Sequence[Record]
) -> None:
    """Runs `turn` as far as the given records take it, to find an error before anything changes."""
    config = replace(config, variables=False)
    with suppress(Diverged):
        interpreter = (
            Interpreter(script, config, journal)
            if turn.is_opening
            else (await replay(script, config, journal, turn.parent)).interpreter
        )
        if interpreter is None:
            return
        run = TurnRun(script, Journal(), Turn(None, turn.message), Mode.REUSE, lambda event: None, given)
        try:
            await interpreter.advance(run)
        except Exception as error:
            if run.has_failed:
                raise
            raise script_error(error, script.path) from error
        await interpreter.close()
