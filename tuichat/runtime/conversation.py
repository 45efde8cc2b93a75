"""Keeps a script in step with a journal, through sends, reloads, redos and changes of branch.

Invariant: if there is a interpreter, it has run the script to the journal's head. An operation that fails
before its turn starts leaves script, interpreter and head as they were. One operation runs at a time.
"""

from collections.abc import Sequence
from contextlib import suppress

from tuichat.bots.script import Script
from tuichat.journal.records import HoleRecord, Record, SayRecord, Turn
from tuichat.language.errors import ChatEnded, ContextError, Denied, TuichatError
from tuichat.language.events import Approval, Notice, Rebuilt
from tuichat.language.generation import Span
from tuichat.runtime.config import Config
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.live import play
from tuichat.runtime.replay import Replayed, dry_run, last_opening, path_events, replay
from tuichat.runtime.transcript import Part
from tuichat.runtime.turn import Diverged, Mode, TurnRun
from tuichat.text import as_text

MESSAGE_LIMIT = 200_000  # characters; raised for a model whose context could hold more
CHARACTERS_A_TOKEN = 8  # more than any real text has


class Conversation:
    def __init__(self, script: Script, config: Config) -> None:
        self.script = script
        self._config = config
        self._journal = config.journal
        self._interpreter: Interpreter | None = None

    @property
    def ended(self) -> bool:
        if self._interpreter:
            return self._interpreter.listening is None
        return bool(self._journal.head and self._journal.turns[self._journal.head].ended)

    async def ready(self) -> Interpreter:
        """Brings the script to the head, running its opening if that is still to do."""
        if self._interpreter is None:
            await self.move(self.script, self._journal.head, tell=False)
        return self._interpreter or await self._open_again()

    async def send(self, message: str) -> Turn:
        await self._admit(message)
        interpreter = await self.ready()
        if not interpreter.listening:
            raise ChatEnded("The bot has returned, so this conversation has ended.")
        return await self._play(interpreter, Turn(self._journal.head, as_text(message)))

    async def redo(
        self, script: Script, turn: Turn, message: str | None = None, records: Sequence[Record] = ()
    ) -> Turn:
        """Runs `turn` again as a new branch. `records` stand in for its first results."""
        if message is not None and not turn.is_opening:
            await self._admit(message)
        if records:
            await dry_run(script, self._config, turn, records)
        elif script is not self.script:
            # What made a turn fail may be the very thing that the save has fixed.
            await dry_run(script, self._config, turn, _results(turn) if turn.status == "done" else ())
        before = self._journal.head
        if turn.is_opening:
            interpreter = Interpreter(script, self._config)
            await self._adopt(script, turn.parent, Replayed(), tell=True)
            again = Turn(turn.parent, None, carried_over=turn.carried_over)
            return await self._play(interpreter, again, "live", records, turn.reply)
        await self.move(script, turn.parent)
        try:
            interpreter = await self.ready()
            if not interpreter.listening:
                raise ChatEnded("The bot now returns before this message, so it cannot be sent again.")
            again = Turn(self._journal.head, turn.message if message is None else as_text(message))
            self._journal.add(again)
        except BaseException:
            await self._adopt(script, before, Replayed(), tell=True)
            raise
        return await self._play(interpreter, again, "live", records, turn.reply)

    async def set_hole(self, hole_id: str, text: str) -> Turn:
        turn, index, record = self._journal.hole(hole_id)
        text = as_text(text)
        by_hand = HoleRecord(record.name, record.shape, record.visible, text, [Span(text, "forced")], "set")
        return await self.redo(self.script, turn, records=[*turn.records[:index], by_hand])

    async def move(self, script: Script, head: str | None, tell: bool = True) -> str | None:
        """Replays `script` up to `head`, generating nothing. Returns why it carried over, if it had to."""
        path = self._journal.path(head)
        try:
            replayed = await replay(script, self._config, path)
        except Diverged as divergence:
            await self._carry_over(script, path, str(divergence))
            return str(divergence)
        await self._adopt(script, head, replayed, tell)
        if replayed.drift:
            self._config.emit(Notice(replayed.drift, warning=True))
        return None

    async def _carry_over(self, script: Script, path: list[Turn], reason: str) -> None:
        why = f"The script cannot replay this conversation: {reason}."
        if any(turn.effects for turn in path):
            question = f"{why} Tools with effects have run, and it would forget them. Carry the chat over?"
            if await self._config.ask(Approval("carry_over", {}, question, "carry_over")) == "deny":
                raise Denied(
                    f"{why} Tools with effects have run, so it was not carried over without approval."
                )
        has_messages = any(not turn.is_opening for turn in self._journal.turns.values())
        opening = Turn(path[-1].id, None, carried_over=reason) if has_messages else Turn(None, None)
        records = _reusable(path)
        await dry_run(script, self._config, opening, records)
        await self._adopt(script, opening.parent, Replayed(), tell=True)
        await self._play(Interpreter(script, self._config), opening, "reuse", records)
        if any(not turn.is_opening for turn in path):
            notice = f"{why} It began again with the visible chat, and its variables were reset."
            self._config.emit(Notice(notice, warning=True))

    async def _open_again(self) -> Interpreter:
        """Runs an opening live, in place of one that was put off or abandoned, or as the very first."""
        path = self._journal.path(self._journal.head)
        start = last_opening(path)
        unfinished = Turn(None, None) if start is None else path[start]
        interpreter = Interpreter(self.script, self._config)
        if path:
            await self._adopt(self.script, unfinished.parent, Replayed(), tell=True)
        opening = Turn(unfinished.parent, None, carried_over=unfinished.carried_over)
        await self._play(interpreter, opening, "live", _reusable(path))
        return interpreter

    async def _adopt(self, script: Script, head: str | None, replayed: Replayed, tell: bool) -> None:
        await self.close()
        self.script, self._interpreter, self._journal.head = script, replayed.interpreter, head
        self._journal.setup.bot, self._journal.setup.source = str(script.path), script.source or ""
        if tell:
            self._config.emit(Rebuilt(path_events(self._config, self._journal.path(head), replayed.traces)))

    async def _play(
        self,
        interpreter: Interpreter,
        turn: Turn,
        mode: Mode = "live",
        records: Sequence[Record] = (),
        previous_reply: str | None = None,
    ) -> Turn:
        setup, models = self._journal.setup, self._config.models
        setup.model, setup.model_options = models.lasting_name or setup.model, models.options
        if turn.id not in self._journal.turns:
            self._journal.add(turn)
        take = TurnRun(self._journal, turn, mode, self._config.emit, records)
        if mode == "live":
            self._config.last = take.outcome
        self._interpreter = None
        await play(
            interpreter, take, self._journal.path(turn.parent) if turn.is_opening else (), previous_reply
        )
        self._interpreter = interpreter if turn.status == "done" else None
        return turn

    async def _admit(self, message: str) -> None:
        """Refuses a message that cannot fit, before it becomes a turn."""
        if not isinstance(message, str):
            raise TypeError(f"A message is text, not {type(message).__name__}")
        model, interpreter = self._config.models.ready, self._interpreter
        context = model.info.context if model else 0
        limit = max(MESSAGE_LIMIT, context * CHARACTERS_A_TOKEN)
        if len(message) > limit:
            raise ContextError(f"The message has {len(message):,} characters; the limit is {limit:,}.")
        if model and interpreter and interpreter.listening and interpreter.listening.add:
            size = await model.count(interpreter.transcript.smallest_prompt(as_text(message)))
            if size >= context:
                raise ContextError(
                    f"The message is too long: with the bot's own text it takes {size:,} tokens, and the "
                    f"context of {model.info.name} holds {context:,}. Shorten it, or raise --context."
                )

    async def read_ahead(self, draft: str) -> None:
        model, interpreter = self._config.models.ready, self._interpreter
        if not (model and interpreter and interpreter.listening) or len(draft) > MESSAGE_LIMIT:
            return
        # A bot that screens messages must see one before the model does.
        part = Part("user", as_text(draft) if interpreter.listening.add else "", heard=True)
        with suppress(TuichatError):  # the turn itself will report it
            await model.read_ahead(interpreter.transcript.prompt(then=part))

    def tell_from_records(self) -> None:
        """Shows the conversation although no script could replay it."""
        self._config.emit(Rebuilt(path_events(self._config, self._journal.path(self._journal.head), {})))

    async def close(self) -> None:
        interpreter, self._interpreter = self._interpreter, None
        if interpreter:
            await interpreter.close()


def _reusable(path: Sequence[Turn]) -> list[Record]:
    """What an opening need not ask the model or a tool for again."""
    return next((_results(turn) for turn in reversed(path) if turn.is_opening and turn.status == "done"), [])


def _results(turn: Turn) -> list[Record]:
    """Its records, except `say`s and failures. A failed effect stays, so that it does not run again."""
    return [
        record
        for record in turn.records
        if not isinstance(record, SayRecord) and (not record.failure or record in turn.effects)
    ]
