"""The open conversation, and the files that it runs from."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuichat.bots.resolve import bot_today
from tuichat.bots.saves import changed_files
from tuichat.bots.script import Script, load_file
from tuichat.journal.history import History
from tuichat.kernel import form, messages
from tuichat.kernel.model_loader import ModelLoader
from tuichat.language.errors import ParameterError, ScriptError, TuichatError
from tuichat.language.events import Event, Rebuilt
from tuichat.language.options import DefaultOptions
from tuichat.language.scope import BotFiles
from tuichat.runtime.chat import Chat
from tuichat.runtime.config import Approver

_STOPPED = "Loading the script was stopped."


class Workspace:
    """Owns the open `Chat`, what is known of its files, and the values that a new chat starts with."""

    def __init__(
        self, launch: messages.Launch, models: ModelLoader, emit: Callable[[Event], None], approve: Approver
    ) -> None:
        self.chat: Chat | None = None
        self.defaults = launch.defaults
        self._parameters: dict[Path, Mapping[str, Any]] = {bot_today(Path(launch.bot)): launch.parameters}
        self._from_form = launch.from_form
        self._form_was_for: str | None = None  # a conversation that cannot open without it
        self._models = models
        self._emit = emit
        self._approve = approve
        self.bot = Path(launch.bot)
        self._to_resume = launch.conversation  # kept until the script loads
        self._last_read = BotFiles(self.bot.parent)  # what the last load read, whether or not it worked
        self._script: Script | None = None  # the last that loaded, even if it lacks a parameter to run
        self._problem: ScriptError | None = None
        self._announce: Event | None = None  # sent once a reloaded script has taken over

    def parameters(self, bot: Path) -> Mapping[str, Any]:
        """Those of the command line, or of the form, are for the bot that they were given for."""
        return self._parameters.get(bot_today(bot), {})

    def _files(self) -> dict[Path, bytes]:
        return {**(self.chat.script.files.read if self.chat else {}), **self._last_read.read}

    def changes(self) -> dict[Path, bytes]:
        return changed_files(self._files())

    async def open_chat(self) -> Chat:
        if self.chat is None:
            await self.open(self.bot, self._to_resume)
        if self.chat is None:
            raise TuichatError(f"The bot is not running. {self._problem}")
        return self.chat

    async def open(self, bot: Path | None, conversation: str | None) -> None:
        """If that conversation is locked or missing, raises, and the current one stays open."""
        if conversation and not (self.chat and conversation == self.chat.id):
            with History() as history:
                bot = bot or bot_today(Path(history.find(conversation).bot))
                conversation = history.writable(conversation)
        if self.chat and conversation == self.chat.id:
            return
        bot = bot or self.bot
        files = BotFiles(bot.parent)
        script, problem = _load(bot, files, self.chat)
        chat: Chat | None = None
        if script or conversation:
            try:
                chat = await self._opened(script or bot, bot, conversation)
            except ScriptError as error:
                problem = error
        await self.close()
        self.chat, self.bot, self._to_resume = chat, bot, conversation
        self._last_read, self._script, self._problem = files, chat.script if chat else script, None
        self._emit(messages.Opened(chat.id if chat else conversation or "", str(bot)))
        self._emit(Rebuilt(()))
        self._send_read()
        if problem:
            self._fail(problem)
        else:
            self._emit(messages.ScriptLoaded(str(bot), reloaded=False))
            self._send_form()
        self._models.load()  # only now, since a resumed conversation names its model
        if chat:
            await chat.start()

    async def _opened(self, script: Script | Path, bot: Path, conversation: str | None) -> Chat:
        # The command line overrides what a saved conversation has. The form, only the one that it was for.
        keeps_its_own = self._from_form and conversation not in (None, self._form_was_for)
        defaults: DefaultOptions = {} if keeps_its_own else self.defaults
        chat = Chat(
            script,
            self._models.pool,
            parameters={} if keeps_its_own else self.parameters(bot),
            approve=self._approve,
            on_event=self._forward,
            history=True,
            resume=conversation,
            inspect=True,
            variables=True,
            **defaults,
        )
        try:
            await chat.open()
        except BaseException:
            await chat.close()
            raise
        return chat

    async def reload(self, path: Path | None) -> None:
        if path in (None, self.bot) and not self._problem and not self.changes():
            return
        self.bot = path or self.bot
        if self.chat is None:
            await self.open(self.bot, self._to_resume)
            return
        # Count every changed file as seen, even one that a failed load never reads, or reloads would loop.
        seen = self._files() | self.changes()
        files = self._last_read = BotFiles(self.bot.parent)
        script, problem = _load(self.bot, files, self.chat)
        self._script = script
        self._send_read()
        try:
            if script:
                self._announce = messages.ScriptLoaded(str(self.bot), reloaded=True)
                await self.chat.reload(script, redo=True)
        except (TuichatError, asyncio.CancelledError) as error:
            if self._announce is None:
                raise  # the script loaded; the redone turn failed
            problem = error if isinstance(error, ScriptError) else ScriptError(str(error) or _STOPPED)
        finally:
            self._announce = None
        if problem:
            self._last_read = BotFiles(files.folder, seen | files.read)
            self._fail(problem)

    async def configure(self, parameter_texts: dict[str, str], option_texts: dict[str, str]) -> bool:
        """Applies the form to the open conversation, and to new ones. Returns whether anything changed."""
        chat, (parameters, options) = self.chat, self._form_values()
        script, is_lacking = self._form_script(), isinstance(self._problem, ParameterError)
        try:
            if script:
                parameters = form.changed_parameters(script, parameters, parameter_texts)
            defaults = form.changed_options(options, option_texts)
        except ScriptError as error:
            self._emit(messages.FormAnswered(str(error)))
            return False
        self._emit(messages.FormAnswered())
        if not (parameter_texts or option_texts or is_lacking):
            return False
        # With no message yet, a bot starts again: its greeting may depend on its parameters.
        starts_again = not chat or (parameter_texts and all(turn.is_opening for turn in chat.all_turns))
        if chat and script and not starts_again:
            self._announce = messages.ScriptLoaded(str(self.bot), reloaded=True) if is_lacking else None
            try:
                await chat.configure(script, parameters, defaults)
            finally:
                self._announce = None
        self._parameters[bot_today(self.bot)], self.defaults = parameters, defaults
        self._from_form, self._form_was_for = True, None if chat else self._to_resume
        self._emit(messages.Configured(dict(parameters), defaults))
        if starts_again:
            await self.open(self.bot, self._form_was_for)
        else:
            self._send_form()
        return True

    def _form_values(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        if self.chat:
            return self.chat.config.parameters, self.chat.config.defaults
        return self.parameters(self.bot), self.defaults

    def _form_script(self) -> Script | None:
        """The one that runs, unless a newer one only lacks a parameter."""
        is_lacking = isinstance(self._problem, ParameterError)
        return self.chat.script if self.chat and not is_lacking else self._script

    def _send_form(self) -> None:
        script, (parameters, options) = self._form_script(), self._form_values()
        fields: tuple[messages.FormField, ...] = ()
        with suppress(ScriptError):  # a signature that cannot be read has been reported
            fields = form.parameter_fields(script, parameters) if script else ()
        self._emit(messages.Form(fields, dict(options), isinstance(self._problem, ParameterError)))

    def _forward(self, event: Event) -> None:
        if isinstance(event, Rebuilt) and self._announce and self.chat:  # the new script has taken over
            taken = form.still_taken(self.chat.script, self.parameters(self.bot))
            self._parameters[bot_today(self.bot)] = taken
            self._emit(self._announce)
            self._announce = self._problem = None
            self._send_form()
        self._emit(event)

    def _send_read(self) -> None:
        if self.bot in self._last_read.read:
            self._emit(messages.ScriptRead(str(self.bot)))

    def _fail(self, problem: ScriptError) -> None:
        if isinstance(problem, ParameterError) and self._script:
            missing = form.missing_parameter(self._script, self._form_values()[0])
            lack = f"{self.bot.name} needs a value for {missing!r}: give it one in /settings."
            problem = ParameterError(lack) if missing else problem
        self._problem = problem
        self._emit(messages.ScriptFailed(str(problem), problem.line))
        self._send_form()

    async def close(self) -> None:
        chat, self.chat = self.chat, None
        if chat:
            await chat.close()


def _load(bot: Path, files: BotFiles, chat: Chat | None) -> tuple[Script | None, ScriptError | None]:
    try:
        return load_file(bot, files, chat.script if chat else None), None
    except ScriptError as error:
        return None, error
    except asyncio.CancelledError:  # from Stop's signal, in a script that never finished loading
        return None, ScriptError(_STOPPED)
