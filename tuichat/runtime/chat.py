"""A conversation with a bot. The app, every command and programs all run on this one class.

Invariant: if there is an interpreter, it has run the script to the journal's head. An operation that fails
before its turn starts leaves script, interpreter and head as they were. One operation runs at a time.
"""

import asyncio
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast

from pydantic_core import to_jsonable_python

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.script import Bot, Script, load_file, load_script
from tuichat.journal.history import History
from tuichat.journal.records import Details, HoleRecord, Record, Setup, Turn
from tuichat.journal.tree import Journal
from tuichat.language.attachments import split_files
from tuichat.language.errors import ChatEnded, Denied, ModelError, ScriptError, TuichatError
from tuichat.language.events import Approval, Event, ModelReady, Notice, Rebuilt
from tuichat.language.generation import ModelOptions, Span
from tuichat.language.options import DefaultOptions, HoleOptions, checked_defaults
from tuichat.language.scope import BotFiles, chat_is_open
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.runtime.config import Approver, Config, StandIn
from tuichat.runtime.interpreter import Interpreter
from tuichat.runtime.replay import Replayed, dry_run, last_opening, replay
from tuichat.runtime.reuse import reusable, with_change
from tuichat.runtime.trace import path_events
from tuichat.runtime.transcript import Part
from tuichat.runtime.turn import Diverged, Mode, Outcome, TurnRun
from tuichat.runtime.window import MESSAGE_LIMIT, check_message
from tuichat.text import as_text

_NOW_RETURNS = "The bot now returns before this message, so it cannot be sent again."


class Chat:
    """Owns a conversation: its script, its journal, and the interpreter that keeps the two in step.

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
        past: Sequence[Turn] = (),
        inspect: bool = False,
        engine: Literal["llama", "transformers"] | None = None,
        device: str | None = None,
        context: int | None = None,
        **defaults: Unpack[DefaultOptions],
    ) -> None:
        emit = on_event or _warn
        self._owns_models = not isinstance(model, ModelPool)
        if not isinstance(model, ModelPool):
            model = ModelPool(model, ModelOptions(engine, device, context), emit)
        self._config = Config(
            model,
            emit,
            checked_defaults(defaults),
            dict(parameters or {}),
            approve,
            tools or {},
            inspect,
            lambda: self.stand_in,
        )
        # Set for a case or a rerun. It decides on every effect of the bot and of all that the bot starts.
        self.stand_in: StandIn | None = None
        self._bot = bot
        self._saves, self._resume = history or resume is not None, resume
        self._journal = Journal(past)
        self._script: Script | None = None  # None unless the chat is open
        self._interpreter: Interpreter | None = None
        self._lock = asyncio.Lock()
        self._cleanup = AsyncExitStack()
        self.last = Outcome()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
            if self._owns_models:
                await self._config.models.get()
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def open(self) -> None:
        """The first half of entering: loads the script and the journal, and runs neither."""
        config = self._config
        if self._owns_models:
            self._cleanup.push_async_callback(config.models.close)
        history = self._cleanup.enter_context(History()) if self._saves else None
        if history and self._resume:
            self._journal = history.resume(self._resume)
            self._cleanup.callback(history.release, self._journal)
            setup = self._journal.setup
            config.models.prefer(setup.model, setup.model_options)
            defaults = cast(HoleOptions, {**setup.options, **config.defaults})
            self._config = replace(
                config, defaults=defaults, parameters={**setup.parameters, **config.parameters}
            )
        try:
            script = load_script(self._bot)
        except ScriptError as error:
            script = await self._stored_script(error)
        check_names(script, config.parameters)
        arguments = arguments_for(script, self._config.parameters)
        if history:
            self._note_settings(arguments)
            if not self._resume:
                history.start(self._journal)
                self._cleanup.callback(history.release, self._journal)
        folder = script.path.parent if script.source is None else None
        self._cleanup.enter_context(chat_is_open(folder, lambda: self.stand_in is not None))
        self._script = script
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

    async def close(self) -> None:
        self._script = None
        await self._cleanup.aclose()

    @property
    def id(self) -> str:
        return self._journal.id

    @property
    def script(self) -> Script:
        if self._script is None:
            raise TuichatError("This chat is not open: use it as `async with Chat(...) as chat`.")
        return self._script

    @property
    def config(self) -> Config:
        return self._config

    @property
    def turns(self) -> list[Turn]:
        """The current branch, from its opening on."""
        return self._journal.path(self._journal.head)

    @property
    def all_turns(self) -> list[Turn]:
        """Those of every branch, oldest first."""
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

    async def send(self, message: str) -> str:
        """Runs one turn, and returns what the user sees of it."""
        async with self._lock:
            await self._check_size(message)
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
                await dry_run(script, self._config, journal, last, reusable(last))
                await self._redo(script, last)
                return None
            reason = await self._move(script, journal.head)
            journal.save()
            return reason

    async def configure(
        self, script: Script, parameters: Mapping[str, Any], defaults: DefaultOptions
    ) -> None:
        """Goes on with these in place of its parameters and default options. It replays, as a reload does."""
        async with self._lock:
            config, setup = self._config, self._journal.setup
            self._config = replace(config, parameters=dict(parameters), defaults=checked_defaults(defaults))
            try:
                self._note_settings(arguments_for(script, parameters))
                await self._move(script, self._journal.head)
            except BaseException:
                self._config, self._journal.setup = config, setup
                raise
            self._journal.save()

    async def redo(self, turn: str | None = None, message: str | None = None) -> str:
        """Runs a turn again, on a new branch: the last by default, and with `message` if one is given."""
        async with self._lock:
            found = self._journal.turn(turn) if turn else self._journal.last_turn()
            if found is None:
                raise TuichatError("There is no turn to redo yet.")
            if message is not None and not found.is_opening:
                await self._check_size(message)
            return await self._redo(self.script, found, message)

    async def redo_all(self) -> list[tuple[Turn, Turn]]:
        """Sends every message again, on a new branch. Returns each old turn with its new one.

        It goes on after a turn that fails, unless the model failed, and ends early if the bot returns.
        """
        async with self._lock:
            old = [turn for turn in self.turns if not turn.is_opening]
            if not old:
                raise TuichatError("There is no message to send again yet.")
            pairs: list[tuple[Turn, Turn]] = []
            for turn in old:
                interpreter, again = await (
                    self._add_message(turn.message or "", _NOW_RETURNS)
                    if pairs
                    else self._branch(self.script, turn)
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
        """Goes on from a hole, given by its id in the events, with `text` in it, on a new branch."""
        async with self._lock:
            turn, index, record = self._journal.hole(hole)
            text = as_text(text)
            by_hand = HoleRecord(
                record.name, record.shape, record.visible, text, (Span(text, "forced"),), "set"
            )
            return await self._change(turn, index, replace(by_hand, branch=record.branch))

    async def pick(self, branch: str) -> str:
        """Goes on from a `vote` or `best` with another winner, given by its `branch_id`, on a new branch.

        A sample that had been stopped is finished first.
        """
        async with self._lock:
            turn, index, fork, winner = self._journal.sample(branch)
            if fork.results and (error := fork.results[winner].error):
                raise TuichatError(f"That sample failed, so it cannot win: {error}")
            counted = fork.counted and tuple(sorted({*fork.counted, winner}))
            return await self._change(turn, index, replace(fork, counted=counted, winner=winner, picked=True))

    async def switch(self, turn: str) -> None:
        """Moves to the newest branch through that turn."""
        async with self._lock:
            await self._move(self.script, self._journal.newest_below(self._journal.turn(turn)).id)
            self._journal.save()

    async def values(self, turn: str) -> dict[str, Any]:
        """The values of that turn's holes, by name. Empty if it failed, or the script cannot replay it."""
        try:
            replayed = await replay(self.script, self._config, self._journal, self._journal.turn(turn).id)
        except (Diverged, ScriptError):
            return {}
        if replayed.interpreter:
            await replayed.interpreter.close()
        return replayed.values.get(turn, {})

    async def read_ahead(self, draft: str) -> None:
        """Has the model read the prompt so far, and a message that is still being typed."""
        model, interpreter = self._config.models.ready, self._interpreter
        if model and interpreter and interpreter.listening and len(draft) <= MESSAGE_LIMIT:
            # A bot that screens messages must see one before the model does.
            part = Part("user", as_text(draft) if interpreter.listening.add else "", heard=True)
            dropped = interpreter.window.dropped_in(model.info.context)
            think = self._config.defaults_for(model).get("think")
            with suppress(TuichatError):  # the turn itself will report it
                await model.read_ahead(interpreter.transcript.prompt(dropped, part, think=think))

    def drop_cache(self) -> None:
        """Tells a shared model that this conversation will never go on."""
        if (model := self._config.models.ready) and self.turns:
            model.forget(self.turns[0].id)

    def details(self, hole: str) -> Details:
        """A hole's exact prompt and tokens. Only a saved conversation keeps them."""
        key = self._journal.hole(hole)[2].details
        return (self._journal.details(key) if key else None) or Details("")

    async def _change(self, turn: Turn, index: int, record: Record) -> str:
        given = with_change(turn, index, record)
        await dry_run(self.script, self._config, self._journal, turn, given)
        return await self._redo(self.script, turn, given=given)

    async def _check_size(self, message: str) -> None:
        if isinstance(message, str) and split_files(message)[0]:
            # Files are measured before they become a turn, even if that means waiting for the model.
            await self._config.models.get()
            await self._ready()
        interpreter = self._interpreter
        is_added = interpreter and interpreter.listening and interpreter.listening.add
        transcript = interpreter.transcript if interpreter and is_added else None
        await check_message(message, self._config.models.ready, transcript)

    async def _ready(self) -> Interpreter:
        """Brings the script to the head. Runs its opening, if that is new, put off or abandoned."""
        if self._interpreter is None:
            await self._move(self.script, self._journal.head, announce=False)
        if self._interpreter:
            return self._interpreter
        path = self.turns
        start = last_opening(path)
        unfinished = Turn(None, None) if start is None else path[start]
        opening = Turn(unfinished.parent, None, carried_over=unfinished.carried_over)
        return await self._run_opening(self.script, opening, Mode.LIVE, reusable(_finished_opening(path)))

    async def _add_message(self, message: str, if_ended: str) -> tuple[Interpreter, Turn]:
        interpreter = await self._ready()
        if not interpreter.listening:
            raise ChatEnded(if_ended)
        return interpreter, self._add(
            Turn(self._journal.head, as_text(message), prompted=interpreter.listening.add)
        )

    async def _redo(
        self, script: Script, turn: Turn, message: str | None = None, given: Sequence[Record] = ()
    ) -> str:
        """Runs `turn` again as a new branch. The `given` records stand in for its first results."""
        if turn.message is None:
            again = Turn(turn.parent, None, carried_over=turn.carried_over)
            await self._run_opening(script, again, Mode.LIVE, given, turn.reply)
            return self.turns[-1].reply
        return await self._run_turn(*await self._branch(script, turn, message), Mode.LIVE, given, turn.reply)

    async def _branch(
        self, script: Script, turn: Turn, message: str | None = None
    ) -> tuple[Interpreter, Turn]:
        """Adds a turn beside `turn`, with its message unless another is given."""
        before = self._journal.head
        await self._move(script, turn.parent)
        try:
            return await self._add_message((turn.message or "") if message is None else message, _NOW_RETURNS)
        except BaseException:
            await self._adopt(script, before, Replayed())
            raise

    async def _move(self, script: Script, head: str | None, announce: bool = True) -> str | None:
        """Replays `script` up to `head`, generating nothing. Returns why it carried over, if it had to."""
        try:
            replayed = await replay(script, self._config, self._journal, head)
        except Diverged as divergence:
            await self._carry_over(script, self._journal.path(head), str(divergence))
            return str(divergence)
        await self._adopt(script, head, replayed, announce)
        if replayed.drift:
            self._config.emit(Notice(replayed.drift, warning=True))
        return None

    async def _carry_over(self, script: Script, path: list[Turn], reason: str) -> None:
        """Starts the script from its top, below the conversation that it cannot replay."""
        why = f"The script cannot replay this conversation: {reason}."
        if any(turn.effects for turn in path):
            question = f"{why} Tools with effects have run, and it would forget them. Carry the chat over?"
            if await self._config.ask(Approval("carry_over", {}, question, "carry_over")) == "deny":
                raise Denied(
                    f"{why} Tools with effects have run, so it was not carried over without approval."
                )
        has_messages = any(not turn.is_opening for turn in self._journal.turns.values())
        opening = Turn(path[-1].id, None, carried_over=reason) if has_messages else Turn(None, None)
        given = reusable(_finished_opening(path))
        await dry_run(script, self._config, self._journal, opening, given)
        await self._run_opening(script, opening, Mode.REUSE, given)
        if any(not turn.is_opening for turn in path):
            notice = f"{why} It began again with the visible chat, and its variables were reset."
            self._config.emit(Notice(notice, warning=True))

    async def _stored_script(self, problem: TuichatError) -> Script:
        """The script as the history has it, if the user agrees to go on with that. Else raises `problem`."""
        setup = self._journal.setup
        stored = {Path(path): content for path, content in setup.files.items()}
        is_new = not (self._script and stored.items() <= self._script.files.read.items())
        question = f"{problem} Go on with the script as it was stored with the conversation?"
        approval = Approval("stored_script", {}, question, "stored_script")
        path = Path(setup.bot)
        if path not in stored or not is_new or await self._config.ask(approval) == "deny":
            raise problem
        return load_file(path, BotFiles(path.parent, stored), self._script)

    async def _run_opening(
        self,
        script: Script,
        turn: Turn,
        mode: Mode,
        given: Sequence[Record],
        previous_reply: str | None = None,
    ) -> Interpreter:
        interpreter = Interpreter(script, self._config, self._journal)
        await self._adopt(script, turn.parent, Replayed(), announce=bool(self._journal.head))
        await self._run_turn(interpreter, self._add(turn), mode, given, previous_reply)
        return interpreter

    def _add(self, turn: Turn) -> Turn:
        turn = replace(turn, setup=self._update_setup())
        self._journal.add(turn)
        return turn

    def _note_settings(self, arguments: Mapping[str, Any]) -> None:
        plain, options = to_jsonable_python(arguments, fallback=str), dict(self._config.defaults)
        self._journal.setup = replace(self._journal.setup, options=options, parameters=plain)

    def _update_setup(self) -> Setup:
        """Notes in the journal what the chat runs with now. Turns share one `Setup` until that changes."""
        journal, models = self._journal, self._config.models
        if self._script:
            setup = replace(
                journal.setup,
                bot=str(self._script.path),
                files={str(path): content for path, content in self._script.files.read.copy().items()},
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
        run = TurnRun(interpreter.script, self._journal, turn, mode, self._config.emit, given)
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
        self._script, self._interpreter, self._journal.head = script, replayed.interpreter, head
        self._update_setup()
        if announce:
            self._announce(replayed)

    def _announce(self, replayed: Replayed) -> None:
        self._config.emit(Rebuilt(tuple(path_events(self._journal, replayed.traces))))

    async def _close_interpreter(self) -> None:
        interpreter, self._interpreter = self._interpreter, None
        if interpreter:
            await interpreter.close()


def _finished_opening(path: Sequence[Turn]) -> Turn | None:
    return next((turn for turn in reversed(path) if turn.is_opening and turn.status == "done"), None)


def _warn(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        warnings.warn(event.text, RuntimeWarning, stacklevel=1)
    elif isinstance(event, ModelReady) and event.info.gpu_unused:
        warnings.warn(
            " ".join([f"Using {event.info.name}.", *event.info.notes]), RuntimeWarning, stacklevel=1
        )
