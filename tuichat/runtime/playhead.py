"""Keeps a run of the script in step with the journal: replays it, carries it over and runs new turns.

Invariant: if there is an interpreter, it has run the script to the journal's head. An operation that fails
before its turn starts leaves script, interpreter and head as they were.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from tuichat.bots.script import Script, load_file
from tuichat.journal.records import Record, Setup, Turn
from tuichat.journal.tree import Journal
from tuichat.language.attachments import as_message
from tuichat.language.errors import ChatEnded, Denied, TuichatError
from tuichat.language.events import Approval, Notice, Rebuilt
from tuichat.language.scope import BotFiles
from tuichat.runtime.config import Config
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.replay import Replayed, dry_run, last_opening, replay
from tuichat.runtime.reuse import reusable
from tuichat.runtime.trace import path_events
from tuichat.runtime.turn import Diverged, Mode, Outcome, TurnRun

_NOW_RETURNS = "The bot now returns before this message, so it cannot be sent again."


class Playhead:
    """Owns a conversation's current script, its journal's head, and the interpreter that is at both."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self.config = config
        self._journal = journal
        self._loaded: Script | None = None  # None unless the chat is open
        self._interpreter: Interpreter | None = None
        self.last = Outcome()

    @property
    def script(self) -> Script:
        if self._loaded is None:
            raise TuichatError("This chat is not open: use it as `async with Chat(...) as chat`.")
        return self._loaded

    async def _ready(self) -> Interpreter:
        """Brings the script to the head. Runs its opening, if that is new, put off or abandoned."""
        if self._interpreter is None:
            await self._move(self.script, self._journal.head, announce=False)
        if self._interpreter:
            return self._interpreter
        path = self._journal.path(self._journal.head)
        start = last_opening(path)
        unfinished = Turn(None, None) if start is None else path[start]
        opening = Turn(unfinished.parent, None, carried_over=unfinished.carried_over)
        return await self._run_opening(self.script, opening, Mode.LIVE, reusable(_finished_opening(path)))

    async def _add_message(self, message: str, if_ended: str = _NOW_RETURNS) -> tuple[Interpreter, Turn]:
        interpreter = await self._ready()
        if not interpreter.listening:
            raise ChatEnded(if_ended)
        return interpreter, self._add(
            Turn(self._journal.head, as_message(message), prompted=interpreter.listening.add)
        )

    async def _run_again(
        self, script: Script, turn: Turn, message: str | None = None, given: Sequence[Record] = ()
    ) -> str:
        """Runs an alternative to `turn`. The `given` records stand in for its first results."""
        if turn.message is None:
            again = Turn(turn.parent, None, carried_over=turn.carried_over)
            await self._run_opening(script, again, Mode.LIVE, given, turn.reply)
            return self._journal.path(self._journal.head)[-1].reply
        return await self._run_turn(
            *await self._add_alternative(script, turn, message), Mode.LIVE, given, turn.reply
        )

    async def _add_alternative(
        self, script: Script, turn: Turn, message: str | None = None
    ) -> tuple[Interpreter, Turn]:
        """Adds a turn beside `turn`, with its message unless another is given."""
        before = self._journal.head
        await self._move(script, turn.parent)
        try:
            return await self._add_message((turn.message or "") if message is None else message)
        except BaseException:
            await self._adopt(script, before, Replayed())
            raise

    async def _move(self, script: Script, head: str | None, announce: bool = True) -> str | None:
        """Replays `script` up to `head`, generating nothing. Returns why it carried over, if it had to."""
        try:
            replayed = await replay(script, self.config, self._journal, head)
        except Diverged as divergence:
            await self._carry_over(script, self._journal.path(head), str(divergence))
            return str(divergence)
        await self._adopt(script, head, replayed, announce)
        if replayed.drift:
            self.config.emit(Notice(replayed.drift, warning=True))
        return None

    async def _carry_over(self, script: Script, path: list[Turn], reason: str) -> None:
        """Starts the script from its top, below the conversation that it cannot replay."""
        why = f"The script cannot replay this conversation: {reason}."
        if any(turn.effects for turn in path):
            question = f"{why} Tools with effects have run, and it would forget them. Carry the chat over?"
            if await self.config.ask(Approval("carry_over", {}, question, "carry_over")) == "deny":
                raise Denied(
                    f"{why} Tools with effects have run, so it was not carried over without approval."
                )
        has_messages = any(not turn.is_opening for turn in self._journal.turns.values())
        opening = Turn(path[-1].id, None, carried_over=reason) if has_messages else Turn(None, None)
        given = reusable(_finished_opening(path))
        await dry_run(script, self.config, self._journal, opening, given)
        await self._run_opening(script, opening, Mode.REUSE, given)
        if any(not turn.is_opening for turn in path):
            notice = f"{why} It began again with the visible chat, and its variables were reset."
            self.config.emit(Notice(notice, warning=True))

    async def _stored_script(self, problem: TuichatError) -> Script:
        """The script as the history has it, if the user agrees to go on with that. Else raises `problem`."""
        setup = self._journal.setup
        stored = {Path(path): content for path, content in setup.files.items()}
        is_new = not (self._loaded and stored.items() <= self._loaded.files.read.items())
        question = f"{problem} Go on with the script as it was stored with the conversation?"
        approval = Approval("stored_script", {}, question, "stored_script")
        path = Path(setup.bot)
        if path not in stored or not is_new or await self.config.ask(approval) == "deny":
            raise problem
        return load_file(path, BotFiles(path.parent, stored), self._loaded)

    async def _run_opening(
        self,
        script: Script,
        turn: Turn,
        mode: Mode,
        given: Sequence[Record],
        previous_reply: str | None = None,
    ) -> Interpreter:
        interpreter = Interpreter(script, self.config, self._journal)
        await self._adopt(script, turn.parent, Replayed(), announce=bool(self._journal.head))
        await self._run_turn(interpreter, self._add(turn), mode, given, previous_reply)
        return interpreter

    def _add(self, turn: Turn) -> Turn:
        turn.setup = self._update_setup()
        self._journal.add(turn)
        return turn

    def _note_arguments(self, arguments: Mapping[str, Any]) -> None:
        plain, options = to_jsonable_python(arguments, fallback=str), dict(self.config.defaults)
        self._journal.setup = replace(self._journal.setup, options=options, parameters=plain)

    def _update_setup(self) -> Setup:
        """Notes in the journal what the chat runs with now. Turns share one `Setup` until that changes."""
        journal, models = self._journal, self.config.models
        if self._loaded:
            setup = replace(
                journal.setup,
                bot=str(self._loaded.path),
                files={str(path): content for path, content in self._loaded.files.read.copy().items()},
                model=models.lasting_name or journal.setup.model,
                model_options=models.options,
            )
            journal.setup = journal.setup if setup == journal.setup else setup
        return journal.setup

    async def _run_turn(
        self,
        interpreter: Interpreter,
        turn: Turn,
        mode: Mode = Mode.LIVE,
        given: Sequence[Record] = (),
        previous_reply: str | None = None,
    ) -> str:
        run = TurnRun(interpreter.script, self._journal, turn, mode, self.config.emit, given)
        if mode is Mode.LIVE:
            self.last = run.outcome
        self._interpreter = None
        try:
            with run.recording(self._update_setup, previous_reply):
                await interpreter.advance(run)
        finally:
            if turn.status == "done":
                self._interpreter = interpreter
            else:
                await interpreter.close()
        return turn.reply

    async def _adopt(
        self, script: Script, head: str | None, replayed: Replayed, announce: bool = True
    ) -> None:
        """Makes this script, head and interpreter the chat's own."""
        await self._close_interpreter()
        self._loaded, self._interpreter, self._journal.head = script, replayed.interpreter, head
        self._update_setup()
        if announce:
            self._announce(replayed)

    def _announce(self, replayed: Replayed) -> None:
        self.config.emit(Rebuilt(tuple(path_events(self._journal, replayed.traces))))

    async def _close_interpreter(self) -> None:
        interpreter, self._interpreter = self._interpreter, None
        if interpreter:
            await interpreter.close()


def _finished_opening(path: Sequence[Turn]) -> Turn | None:
    return next((turn for turn in reversed(path) if turn.is_opening and turn.status == "done"), None)
