"""A conversation with a bot, for programs."""

import asyncio
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast

from pydantic_core import to_jsonable_python

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.script import Bot, Script, load_file, load_script
from tuichat.journal.history import History
from tuichat.journal.records import Turn
from tuichat.journal.tree import Details, Journal
from tuichat.language.errors import Denied, ScriptError, TuichatError
from tuichat.language.events import Approval, Event, Notice
from tuichat.language.generation import ModelOptions
from tuichat.language.options import DefaultOptions, HoleOptions, checked_defaults
from tuichat.language.scope import BotFiles
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.runtime.config import Approver, Config
from tuichat.runtime.conversation import Conversation
from tuichat.runtime.turn import Outcome


class Chat:
    """Use it as `async with Chat(bot, model=...) as chat`. Cancelling a call stops its turn.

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
            Journal(past), model, emit, checked_defaults(defaults), dict(parameters or {}), approve,
            tools or {}, inspect,
        )  # fmt: skip
        self._bot = bot
        self._saves, self._resume = history or resume is not None, resume
        self._opened: Conversation | None = None
        self._lock = asyncio.Lock()
        self._cleanup = AsyncExitStack()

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
        given = dict(config.parameters)
        history = self._cleanup.enter_context(History()) if self._saves else None
        if history and self._resume:
            config.journal = history.resume(self._resume)
            self._cleanup.callback(history.release, config.journal)
            setup = config.journal.setup
            config.defaults = cast(HoleOptions, {**setup.options, **config.defaults})
            config.parameters = {**setup.parameters, **given}
            config.models.prefer(setup.model, setup.model_options)
        try:
            script = load_script(self._bot)
        except ScriptError as error:
            script = await self._stored_script(error)
        check_names(script, given)
        arguments = arguments_for(script, config.parameters)
        if history:
            setup = config.journal.setup
            setup.options = dict(config.defaults)
            setup.parameters = to_jsonable_python(arguments, fallback=str)
            if not self._resume:
                history.start(config.journal)
                self._cleanup.callback(history.release, config.journal)
        self._opened = Conversation(script, config)
        self._cleanup.push_async_callback(self._opened.close)

    async def start(self) -> None:
        """The second half of entering: replays the journal, or runs the script to its first `listen`."""
        conversation, journal = self._conversation, self._config.journal
        async with self._lock:
            if journal.head:
                try:
                    await conversation.move(conversation.script, journal.head)
                except (ScriptError, Denied) as error:
                    conversation.tell_from_records()
                    await conversation.move(await self._stored_script(error), journal.head)
            await conversation.ready()

    async def _stored_script(self, problem: TuichatError) -> Script:
        setup = self._config.journal.setup
        current = self._opened.script.source if self._opened else None
        question = f"{problem} Go on with the script as it was stored with the conversation?"
        approval = Approval("stored_script", {}, question, "stored_script")
        if not setup.source or setup.source == current or await self._config.ask(approval) == "deny":
            raise problem
        path = Path(setup.bot)
        return load_file(path, BotFiles(path.parent, {path: setup.source.encode()}))

    async def close(self) -> None:
        self._opened = None
        await self._cleanup.aclose()

    @property
    def _conversation(self) -> Conversation:
        if self._opened is None:
            raise TuichatError("This chat is not open: use it as `async with Chat(...) as chat`.")
        return self._opened

    @property
    def id(self) -> str:
        return self._config.journal.id

    @property
    def script(self) -> Script:
        return self._conversation.script

    @property
    def turns(self) -> list[Turn]:
        """The current branch, from its opening on."""
        return self._config.journal.path(self._config.journal.head)

    @property
    def greeting(self) -> str:
        """What was shown before the first `listen`."""
        return next((turn.reply for turn in self.turns[:1] if turn.is_opening), "")

    @property
    def ended(self) -> bool:
        return self._conversation.ended

    @property
    def last(self) -> Outcome:
        return self._config.last

    async def send(self, message: str) -> str:
        """Runs one turn, and returns what the user sees of it."""
        async with self._lock:
            return (await self._conversation.send(message)).reply

    async def reload(self, script: Script | None = None, *, redo: bool = False) -> str | None:
        """Reads the script again and replays it. If it is broken, raises, and the old one goes on.

        Returns why the chat was carried over, if it was. `redo` also runs the last turn again, unless
        it had effects.
        """
        async with self._lock:
            conversation, journal = self._conversation, self._config.journal
            script = script or conversation.script.read_again()
            last = journal.last_turn()
            if redo and last and not any(turn.effects for turn in journal.alternatives(last)):
                await conversation.redo(script, last)
                return None
            reason = await conversation.move(script, journal.head)
            journal.save()
            return reason

    async def redo(self, turn: str | None = None, message: str | None = None) -> str:
        """Runs a turn again, on a new branch: the last by default, and with `message` if one is given."""
        async with self._lock:
            journal = self._config.journal
            found = journal.turn(turn) if turn else journal.last_turn()
            if found is None:
                raise TuichatError("There is no turn to redo yet.")
            return (await self._conversation.redo(self.script, found, message)).reply

    async def set_hole(self, hole: str, text: str) -> str:
        """Goes on from a hole, given by its id in the events, with `text` in it, on a new branch."""
        async with self._lock:
            return (await self._conversation.set_hole(hole, text)).reply

    async def switch(self, turn: str) -> None:
        """Moves to the newest branch through that turn."""
        async with self._lock:
            journal = self._config.journal
            await self._conversation.move(self.script, journal.newest_below(journal.turn(turn)).id)
            journal.save()

    async def read_ahead(self, draft: str) -> None:
        """Has the model read the prompt so far, and a message that is still being typed."""
        await self._conversation.read_ahead(draft)

    def details(self, hole: str) -> Details:
        """A hole's exact prompt and tokens. Only a saved conversation keeps them."""
        journal = self._config.journal
        key = journal.hole(hole)[2].details
        return (journal.details(key) if key else None) or Details("")


def _warn(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        warnings.warn(event.text, RuntimeWarning, stacklevel=1)
