"""Keeps a script in step with a journal, through sends, reloads, redos and changes of branch.

Invariant: if there is a driver, it has run the script to the journal's head. An operation that fails
before its turn starts leaves script, driver and head as they were. One operation runs at a time.
"""

from collections.abc import Sequence
from contextlib import suppress

from tuichat.bots.script import Script
from tuichat.journal.records import HoleRecord, Record, SayRecord, Turn
from tuichat.language.errors import ChatEnded, ContextError, Denied, TuichatError
from tuichat.language.events import Approval, Notice, Rebuilt
from tuichat.language.generation import Span
from tuichat.runtime.driver import Driver
from tuichat.runtime.live import play
from tuichat.runtime.replay import Replayed, last_opening, rehearse, replay, story
from tuichat.runtime.stage import Stage
from tuichat.runtime.take import Diverged, Mode, Take
from tuichat.runtime.transcript import Piece
from tuichat.text import as_text

MESSAGE_LIMIT = 200_000  # characters; raised for a model whose context could hold more
CHARACTERS_A_TOKEN = 8  # more than any real text has


class Conversation:
    def __init__(self, script: Script, stage: Stage) -> None:
        self.script = script
        self._stage = stage
        self._journal = stage.journal
        self._driver: Driver | None = None

    @property
    def ended(self) -> bool:
        if self._driver:
            return self._driver.listening is None
        return bool(self._journal.head and self._journal.turns[self._journal.head].ended)

    async def ready(self) -> Driver:
        """Brings the script to the head, running its opening if that is still to do."""
        if self._driver is None:
            await self.move(self.script, self._journal.head, tell=False)
        return self._driver or await self._open_again()

    async def send(self, message: str) -> Turn:
        await self._admit(message)
        driver = await self.ready()
        if not driver.listening:
            raise ChatEnded("The bot has returned, so this conversation has ended.")
        return await self._play(driver, Turn(self._journal.head, as_text(message)))

    async def redo(
        self, script: Script, turn: Turn, message: str | None = None, records: Sequence[Record] = ()
    ) -> Turn:
        """Runs `turn` again as a new branch. `records` stand in for its first results."""
        if message is not None and not turn.is_opening:
            await self._admit(message)
        if records:
            await rehearse(script, self._stage, turn, records)
        elif script is not self.script:
            # What made a turn fail may be the very thing that the save has fixed.
            await rehearse(script, self._stage, turn, _results(turn) if turn.status == "done" else ())
        before = self._journal.head
        if turn.is_opening:
            driver = Driver(script, self._stage)
            await self._adopt(script, turn.parent, Replayed(), tell=True)
            again = Turn(turn.parent, None, carried_over=turn.carried_over)
            return await self._play(driver, again, "live", records, turn.reply)
        await self.move(script, turn.parent)
        try:
            driver = await self.ready()
            if not driver.listening:
                raise ChatEnded("The bot now returns before this message, so it cannot be sent again.")
            again = Turn(self._journal.head, turn.message if message is None else as_text(message))
            self._journal.add(again)
        except BaseException:
            await self._adopt(script, before, Replayed(), tell=True)
            raise
        return await self._play(driver, again, "live", records, turn.reply)

    async def set_hole(self, hole_id: str, text: str) -> Turn:
        turn, index, record = self._journal.hole(hole_id)
        text = as_text(text)
        by_hand = HoleRecord(record.name, record.shape, record.visible, text, [Span(text, "forced")], "set")
        return await self.redo(self.script, turn, records=[*turn.records[:index], by_hand])

    async def move(self, script: Script, head: str | None, tell: bool = True) -> str | None:
        """Replays `script` up to `head`, generating nothing. Returns why it carried over, if it had to."""
        path = self._journal.path(head)
        try:
            replayed = await replay(script, self._stage, path)
        except Diverged as divergence:
            await self._carry_over(script, path, str(divergence))
            return str(divergence)
        await self._adopt(script, head, replayed, tell)
        if replayed.drift:
            self._stage.emit(Notice(replayed.drift, warning=True))
        return None

    async def _carry_over(self, script: Script, path: list[Turn], reason: str) -> None:
        why = f"The script cannot replay this conversation: {reason}."
        if any(turn.effects for turn in path):
            question = f"{why} Tools with effects have run, and it would forget them. Carry the chat over?"
            if await self._stage.ask(Approval("carry_over", {}, question, "carry_over")) == "deny":
                raise Denied(
                    f"{why} Tools with effects have run, so it was not carried over without approval."
                )
        has_messages = any(not turn.is_opening for turn in self._journal.turns.values())
        opening = Turn(path[-1].id, None, carried_over=reason) if has_messages else Turn(None, None)
        records = _reusable(path)
        await rehearse(script, self._stage, opening, records)
        await self._adopt(script, opening.parent, Replayed(), tell=True)
        await self._play(Driver(script, self._stage), opening, "reuse", records)
        if any(not turn.is_opening for turn in path):
            notice = f"{why} It began again with the visible chat, and its variables were reset."
            self._stage.emit(Notice(notice, warning=True))

    async def _open_again(self) -> Driver:
        """Runs an opening live, in place of one that was put off or abandoned, or as the very first."""
        path = self._journal.path(self._journal.head)
        start = last_opening(path)
        unfinished = Turn(None, None) if start is None else path[start]
        driver = Driver(self.script, self._stage)
        if path:
            await self._adopt(self.script, unfinished.parent, Replayed(), tell=True)
        opening = Turn(unfinished.parent, None, carried_over=unfinished.carried_over)
        await self._play(driver, opening, "live", _reusable(path))
        return driver

    async def _adopt(self, script: Script, head: str | None, replayed: Replayed, tell: bool) -> None:
        await self.close()
        self.script, self._driver, self._journal.head = script, replayed.driver, head
        self._journal.setup.bot, self._journal.setup.source = str(script.path), script.source or ""
        if tell:
            self._stage.emit(Rebuilt(story(self._stage, self._journal.path(head), replayed.traces)))

    async def _play(
        self,
        driver: Driver,
        turn: Turn,
        mode: Mode = "live",
        records: Sequence[Record] = (),
        previous_reply: str | None = None,
    ) -> Turn:
        setup, models = self._journal.setup, self._stage.models
        setup.model, setup.model_options = models.lasting_name or setup.model, models.options
        if turn.id not in self._journal.turns:
            self._journal.add(turn)
        take = Take(self._journal, turn, mode, self._stage.emit, records)
        if mode == "live":
            self._stage.last = take.outcome
        self._driver = None
        await play(driver, take, self._journal.path(turn.parent) if turn.is_opening else (), previous_reply)
        self._driver = driver if turn.status == "done" else None
        return turn

    async def _admit(self, message: str) -> None:
        """Refuses a message that cannot fit, before it becomes a turn."""
        if not isinstance(message, str):
            raise TypeError(f"A message is text, not {type(message).__name__}")
        model, driver = self._stage.models.ready, self._driver
        context = model.info.context if model else 0
        limit = max(MESSAGE_LIMIT, context * CHARACTERS_A_TOKEN)
        if len(message) > limit:
            raise ContextError(f"The message has {len(message):,} characters; the limit is {limit:,}.")
        if model and driver and driver.listening and driver.listening.add:
            size = await model.count(driver.transcript.smallest_prompt(as_text(message)))
            if size >= context:
                raise ContextError(
                    f"The message is too long: with the bot's own text it takes {size:,} tokens, and the "
                    f"context of {model.info.name} holds {context:,}. Shorten it, or raise --context."
                )

    async def read_ahead(self, draft: str) -> None:
        model, driver = self._stage.models.ready, self._driver
        if not (model and driver and driver.listening) or len(draft) > MESSAGE_LIMIT:
            return
        # A bot that screens messages must see one before the model does.
        piece = Piece("user", as_text(draft) if driver.listening.add else "", heard=True)
        with suppress(TuichatError):  # the turn itself will report it
            await model.read_ahead(driver.transcript.prompt(then=piece))

    def tell_from_records(self) -> None:
        """Shows the conversation although no script could replay it."""
        self._stage.emit(Rebuilt(story(self._stage, self._journal.path(self._journal.head), {})))

    async def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            await driver.close()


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
