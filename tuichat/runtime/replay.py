"""Rebuilds a conversation by running a script against its journal. Never runs the model or a tool."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tuichat.bots.script import Script, script_error
from tuichat.journal.records import Record, Turn
from tuichat.language.events import Event, TurnsDropped
from tuichat.runtime import trace
from tuichat.runtime.config import Config
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.turn import Diverged, TurnRun


@dataclass
class Replayed:
    interpreter: Interpreter | None = None  # None if the path does not end in a finished run of the script
    traces: dict[str, list[Event]] = field(default_factory=dict)
    drift: str | None = None  # a warning that the same script wrote other hidden text


def last_opening(path: Sequence[Turn]) -> int | None:
    return next((index for index in reversed(range(len(path))) if path[index].is_opening), None)


async def replay(script: Script, config: Config, path: Sequence[Turn]) -> Replayed:
    """Raises `Diverged` where the two disagree, and `ScriptError` if the script raises."""
    start = last_opening(path)
    if any(turn.foreign for turn in path[start or 0 :]):
        raise Diverged("the earlier messages were not this bot's")
    if start is None or path[start].status != "done":
        return Replayed()
    interpreter = Interpreter(script, config)
    replayed = Replayed(interpreter)
    number = sum(not turn.is_opening for turn in path[:start])
    carried = path[:start]
    try:
        for turn in path[start:]:
            number += not turn.is_opening
            if turn.status == "done":
                await _replay_turn(replayed, interpreter, config, turn, carried, number)
    except BaseException as error:
        await interpreter.close()
        if isinstance(error, Exception | SystemExit):
            raise script_error(error, script.path) from error
        raise
    return replayed


async def _replay_turn(
    replayed: Replayed,
    interpreter: Interpreter,
    config: Config,
    turn: Turn,
    carried: Sequence[Turn],
    number: int,
) -> None:
    where = "before the first message" if turn.is_opening else f"in turn {number}"
    events = replayed.traces[turn.id] = []
    take = TurnRun(config.journal, turn, "replay", events.append, turn.records)
    try:
        if not turn.is_opening and not interpreter.listening:
            take.diverge("the bot has already returned")
        await interpreter.advance(take, carried if turn.is_opening else ())
        take.check_all_reached()
        if None not in (turn.listen, interpreter.listen_number) and turn.listen != interpreter.listen_number:
            take.diverge("the script reaches a different listen()")
    except Diverged as divergence:
        raise Diverged(f"{where}, {divergence}") from None
    if turn.dropped > interpreter.transcript.dropped:
        interpreter.transcript.dropped = turn.dropped
        events.append(TurnsDropped(turn.dropped))
    if turn.script == interpreter.digest and turn.hidden != take.digest and not replayed.drift:
        replayed.drift = (
            f"The script has not changed, yet it wrote different hidden text {where}. It uses chance, the "
            "clock or the world outside a tool: use rng(), now() or @tool."
        )


async def dry_run(script: Script, config: Config, turn: Turn, records: Sequence[Record]) -> None:
    """Runs `turn` as far as `records` take it, leaving no mark, to find an error before anything changes."""
    with suppress(Diverged):
        if turn.is_opening:
            interpreter: Interpreter | None = Interpreter(script, config)
        else:
            interpreter = (await replay(script, config, config.journal.path(turn.parent))).interpreter
        if interpreter is None:
            return
        take = TurnRun(config.journal, Turn(turn.parent, turn.message), "reuse", lambda event: None, records)
        try:
            if turn.is_opening or interpreter.listening:
                await interpreter.advance(take)
        except (Exception, SystemExit) as error:
            take.raise_if_fatal()
            raise script_error(error, script.path) from error
        finally:
            await interpreter.close()


def path_events(config: Config, path: Sequence[Turn], traces: dict[str, list[Event]]) -> tuple[Event, ...]:
    return tuple(event for turn in path for event in trace.told(config.journal, turn, traces.get(turn.id)))
