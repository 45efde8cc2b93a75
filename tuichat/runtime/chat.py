"""A conversation with a bot. The app, every command and programs all run on this one class.

It adds the operations, which run one at a time, to a `Playhead`, which does their replays and turns.
"""

import asyncio
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Literal, Self, Unpack, cast

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.script import Bot, Script, load_script
from tuichat.journal.history import History
from tuichat.journal.records import Details, HoleRecord, Record, ToolRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.language.attachments import File, UserMessage, as_message
from tuichat.language.errors import Denied, ModelError, ScriptError, TuichatError
from tuichat.language.events import Event, ModelReady, Notice
from tuichat.language.generation import ModelOptions, Span
from tuichat.language.options import DefaultOptions, HoleOptions, checked_defaults
from tuichat.language.scope import chat_is_open
from tuichat.language.tools import Tool
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.runtime.config import Approver, Config, Preset, StandIn
from tuichat.runtime.playhead import Playhead
from tuichat.runtime.replay import Replayed, dry_run, replay
from tuichat.runtime.reuse import reusable, with_change
from tuichat.runtime.transcript import Entry
from tuichat.runtime.turn import Diverged
from tuichat.runtime.window import MESSAGE_LIMIT, check_message, need_sight
from tuichat.text import as_text

_A_COPY = "This is a copy of the served chat {}. Nothing here changes that one, and no effect runs."


class Chat(Playhead):
    """Owns what a conversation holds open: its models and its place in the history.

    Use it as `async with Chat(bot, model=...) as chat`. Cancelling a call stops its turn.
    `history=True` saves the conversation, and `resume` opens a saved one by its id. `past` goes on from
    another chat's `turns`, in memory. Without `on_event`, notices meant for the user are Python warnings.
    """

    def __init__(
        self,
        bot: Bot,
        model: ModelName | Model | ModelPool | None = None,
        *,
        parameters: Mapping[str, Any] | None = None,
        approve: Approver | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        on_event: Callable[[Event], None] | None = None,
        history: bool = False,
        resume: str | None = None,
        past: Sequence[Turn] | Journal = (),
        inspect: bool = False,
        variables: bool = False,
        engine: Literal["llama", "transformers"] | None = None,
        device: str | None = None,
        context: int | None = None,
        **defaults: Unpack[DefaultOptions],
    ) -> None:
        emit = on_event or _warn
        self._owns_models = not isinstance(model, ModelPool)
        if not isinstance(model, ModelPool):
            model = ModelPool(model, ModelOptions(engine, device, context), emit)
        config = Config(
            model,
            emit,
            checked_defaults(defaults),
            dict(parameters or {}),
            approve,
            tools or {},
            inspect,
            variables,
            lambda: self.stand_in,
            lambda: self.preset,
        )
        super().__init__(config, past if isinstance(past, Journal) else Journal(past))
        # Set for a case or a rerun. It decides on every effect of the bot and of all that the bot starts.
        self.stand_in: StandIn | None = None
        self.preset: Preset | None = None  # set for a case, which gives some holes their values
        self._bot = bot
        self._saves, self._resume = history or resume is not None, resume
        self._lock = asyncio.Lock()
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
            if self._owns_models:
                await self.config.models.get()
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def open(self) -> None:
        """The first half of entering: loads the script and the journal, and runs neither."""
        config = self.config
        if self._owns_models:
            self._cleanup.push_async_callback(config.models.close)
        history = self._cleanup.enter_context(History()) if self._saves else None
        if history and self._resume:
            self._journal = self._cleanup.enter_context(history.saving(self._resume))
            if self.original:
                self.stand_in = self._recorded_result
            setup = self._journal.setup
            config.models.prefer(setup.model, setup.model_options)
            defaults = cast(HoleOptions, {**setup.options, **config.defaults})
            self.config = replace(
                config, defaults=defaults, parameters={**setup.parameters, **config.parameters}
            )
        try:
            script = load_script(self._bot)
        except ScriptError as error:
            script = await self._stored_script(error)
        check_names(script, config.parameters)
        arguments = arguments_for(script, self.config.parameters)
        if history or self._journal.writer:
            self._note_arguments(arguments)
        if history and not self._resume:
            self._cleanup.enter_context(history.saving(self._journal))
        folder = script.path.parent if script.source is None else None
        self._cleanup.enter_context(chat_is_open(folder, lambda: self.stand_in is not None))
        self._loaded = script
        self._cleanup.push_async_callback(self._close_interpreter)

    async def start(self) -> None:
        """The second half of entering: replays the journal, or runs the script to its first `listen`."""
        async with self._lock:
            script = self.script
            if head := self._journal.head:
                try:
                    await self._move(script, head)
                except (ScriptError, Denied) as error:
                    self._announce(Replayed())
                    await self._move(await self._stored_script(error), head)
            await self._ready()
            if self.original:
                self.config.emit(Notice(_A_COPY.format(self.original), warning=True))

    async def close(self) -> None:
        self._loaded = None
        await self._cleanup.aclose()

    @property
    def id(self) -> str:
        return self._journal.id

    @property
    def original(self) -> str | None:
        """The id of the served conversation that this is a copy of, if it is one."""
        return self._journal.original

    @property
    def turns(self) -> list[Turn]:
        """The current path through the journal, from its opening on."""
        return self._journal.path(self._journal.head)

    @property
    def all_turns(self) -> list[Turn]:
        """Those of every path, oldest first."""
        return list(self._journal.turns.values())

    @property
    def greeting(self) -> str:
        """What was shown before the first `listen`."""
        return next((turn.reply for turn in self.turns[:1] if turn.is_opening), "")

    @property
    def ended(self) -> bool:
        if self._interpreter:
            return self._interpreter.listening is None
        return bool(self._journal.head and self._journal.turns[self._journal.head].ended)

    async def send(self, message: str, files: Iterable[File] = ()) -> str:
        """Runs one turn, and returns what the user sees of it. `files` has paths, or pictures."""
        async with self._lock:
            message = as_message(message, files)
            await self._check(message)
            ended = "The bot has returned, so this conversation has ended."
            return await self._run_turn(*await self._add_message(message, ended))

    async def reload(self, script: Script | None = None, *, redo: bool = False) -> str | None:
        """Reads the script again and replays it. If it is broken, raises, and the old one goes on.

        Returns why the chat was carried over, if it was. `redo` also runs the last turn again, unless
        it had effects and no `stand_in` would withhold them.
        """
        async with self._lock:
            journal = self._journal
            script = script or self.script.read_again()
            last = journal.last_turn()
            if (
                redo
                and last
                and (self.stand_in or not any(turn.effects for turn in journal.alternatives(last)))
            ):
                await dry_run(script, self.config, journal, last, reusable(last))
                await self._run_again(script, last)
                return None
            reason = await self._move(script, journal.head)
            journal.save()
            return reason

    async def configure(
        self, script: Script, parameters: Mapping[str, Any], defaults: DefaultOptions
    ) -> None:
        """Goes on with these in place of its parameters and default options. It replays, as a reload does."""
        async with self._lock:
            config, setup = self.config, self._journal.setup
            self.config = replace(config, parameters=dict(parameters), defaults=checked_defaults(defaults))
            try:
                self._note_arguments(arguments_for(script, parameters))
                await self._move(script, self._journal.head)
            except BaseException:
                self.config, self._journal.setup = config, setup
                raise
            self._journal.save()

    async def redo(self, turn: str | None = None, message: str | None = None) -> str:
        """Runs a turn again, on a new path: the last by default, and with `message` if one is given."""
        async with self._lock:
            found = self._journal.turn(turn) if turn else self._journal.last_turn()
            if found is None:
                raise TuichatError("There is no turn to redo yet.")
            if message is not None and not found.is_opening:
                await self._check(as_message(message))
            return await self._run_again(self.script, found, message)

    async def redo_all(self) -> list[tuple[Turn, Turn]]:
        """Sends every message again, on a new path. Returns each old turn with its new one.

        It goes on after a turn that fails, unless the model failed, and ends early if the bot returns.
        """
        async with self._lock:
            old = [turn for turn in self.turns if not turn.is_opening]
            if not old:
                raise TuichatError("There is no message to send again yet.")
            pairs: list[tuple[Turn, Turn]] = []
            for turn in old:
                interpreter, again = await (
                    self._add_message(turn.message or "")
                    if pairs
                    else self._add_alternative(self.script, turn)
                )
                pairs.append((turn, again))
                try:
                    await self._run_turn(interpreter, again, previous_reply=turn.reply)
                except TuichatError as error:
                    if isinstance(error, ModelError) or again.status != "failed":
                        raise
                if self.ended:
                    break
            return pairs

    async def set_hole(self, hole: str, text: str) -> str:
        """Goes on from a hole, given by its id in the events, with `text` in it, on a new path."""
        async with self._lock:
            turn, index, record = self._journal.hole(hole)
            text = as_text(text)
            by_hand = HoleRecord(
                record.name, record.shape, record.visible, text, (Span(text, "forced"),), "set"
            )
            return await self._change(
                turn, index, replace(by_hand, branch=record.branch, further=record.further)
            )

    async def pick(self, branch: str) -> str:
        """Goes on from a `vote` or `best` with another winner, given by its `branch_id`, on a new path.

        A sample that had been stopped is finished first.
        """
        async with self._lock:
            turn, index, fork, winner = self._journal.sample(branch)
            if fork.results and (error := fork.results[winner].error):
                raise TuichatError(f"That sample failed, so it cannot win: {error}")
            counted = fork.counted and tuple(sorted({*fork.counted, winner}))
            return await self._change(turn, index, replace(fork, counted=counted, winner=winner, picked=True))

    async def switch(self, turn: str) -> None:
        """Moves to the newest path through that turn."""
        async with self._lock:
            await self._move(self.script, self._journal.newest_below(self._journal.turn(turn)).id)
            self._journal.save()

    async def values(self, turn: str) -> dict[str, Any]:
        """The values of that turn's holes, by name. Empty if it failed, or the script cannot replay it."""
        try:
            config = replace(self.config, variables=False)
            replayed = await replay(self.script, config, self._journal, self._journal.turn(turn).id)
        except (Diverged, ScriptError):
            return {}
        if replayed.interpreter:
            await replayed.interpreter.close()
        return replayed.values.get(turn, {})

    async def read_ahead(self, draft: str) -> None:
        """Has the model read the prompt so far, and a message that is still being typed."""
        model, interpreter = self.config.models.ready, self._interpreter
        if model and interpreter and interpreter.listening and len(draft) <= MESSAGE_LIMIT:
            # A bot that screens messages must see one before the model does.
            part = Entry("user", (as_text(draft) if interpreter.listening.add else "",), heard=True)
            dropped = interpreter.window.dropped_in(model.info.context)
            think = self.config.defaults_for(model).get("think")
            with suppress(TuichatError):  # the turn itself will report it
                await need_sight(model, interpreter.transcript.images(dropped), self.config.emit)
                await model.read_ahead(interpreter.transcript.prompt(dropped, part, think=think))

    def drop_cache(self) -> None:
        """Tells the shared models that this conversation will never go on."""
        if self.turns:
            self.config.models.forget(self.turns[0].id)

    def details(self, hole: str) -> Details:
        """A hole's exact prompt and tokens. Only a saved conversation keeps them."""
        key = self._journal.hole(hole)[2].details
        return self._journal.writer.details(key) if key and self._journal.writer else Details("")

    def _recorded_result(self, tool: Tool, call: ToolRecord) -> ToolRecord | None:
        """The stand-in of a copy: a call gets the latest result that it had, and no effect runs."""
        for turn in [*self._journal.ancestry(self._journal.head), *reversed(self.all_turns)]:
            for record in turn.records:
                if isinstance(record, ToolRecord) and record.key == call.key and record.finished:
                    return record
        if not tool.read_only:
            raise Denied(f"{tool.name} did not run: no effect does in the copy of a served chat.")
        return None

    async def _change(self, turn: Turn, index: int, record: Record) -> str:
        given = with_change(turn, index, record)
        await dry_run(self.script, self.config, self._journal, turn, given)
        return await self._run_again(self.script, turn, given=given)

    async def _check(self, message: UserMessage) -> None:
        if message.files:
            # Files are measured before they become a turn, even if that means waiting for the model.
            await self.config.models.get()
            await self._ready()
        interpreter = self._interpreter
        is_added = interpreter and interpreter.listening and interpreter.listening.add
        transcript = interpreter.transcript if interpreter and is_added else None
        await check_message(message, self.config.models.ready, transcript, self.config.emit)


def _warn(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        warnings.warn(event.text, RuntimeWarning, stacklevel=1)
    elif isinstance(event, ModelReady) and event.info.gpu_unused:
        warnings.warn(
            " ".join([f"Using {event.info.name}.", *event.info.notes]), RuntimeWarning, stacklevel=1
        )
