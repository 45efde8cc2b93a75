"""The open conversation and the file that it runs from."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from tuichat.bots.resolve import bot_today
from tuichat.bots.script import Script, load_file
from tuichat.journal.history import History
from tuichat.kernel import messages
from tuichat.kernel.model_loader import ModelLoader
from tuichat.kernel.watcher import changes
from tuichat.language.errors import ScriptError, TuichatError
from tuichat.language.events import Event, Rebuilt
from tuichat.language.scope import BotFiles
from tuichat.runtime.chat import Chat
from tuichat.runtime.config import Approver
from tuichat.text import file_text


class Workspace:
    """Owns the open `Chat`, and what is known of its files since they were last loaded."""

    def __init__(
        self, launch: messages.Launch, models: ModelLoader, emit: Callable[[Event], None], approve: Approver
    ) -> None:
        self.chat: Chat | None = None
        self._launch = launch
        self._models = models
        self._emit = emit
        self._approve = approve
        self._bot = Path(launch.bot)
        self._to_resume = launch.conversation  # kept until the script loads
        self._last_read = BotFiles(self._bot.parent)  # what the last load read, whether or not it worked
        self._problem: ScriptError | None = None
        self._announce: Event | None = None  # sent once a reloaded script has taken over

    @property
    def bot(self) -> Path:
        return self._bot

    def parameters(self, bot: Path) -> dict[str, str]:
        """Those of the command line are for the bot that it named."""
        return self._launch.parameters if bot_today(bot) == bot_today(Path(self._launch.bot)) else {}

    def files(self) -> dict[Path, bytes]:
        return {**(self.chat.script.files.read if self.chat else {}), **self._last_read.read}

    async def open_chat(self) -> Chat:
        if self.chat is None:
            await self.open(self._bot, self._to_resume)
        if self.chat is None:
            raise TuichatError(f"The bot is not running. {self._problem}")
        return self.chat

    async def open(self, bot: Path | None, conversation: str | None) -> None:
        """If that conversation is locked or missing, raises, and the current one stays open."""
        if self.chat and conversation == self.chat.id:
            return
        if bot is None and conversation:
            with History() as history:
                bot = bot_today(Path(history.find(conversation).bot))
        bot = bot or self._bot
        files = BotFiles(bot.parent)
        script, problem = _load(bot, files, self.chat)
        chat: Chat | None = None
        if script or conversation:
            try:
                chat = await self._opened(script or bot, bot, conversation)
            except ScriptError as error:
                problem = error
        await self.close()
        self.chat, self._bot, self._to_resume = chat, bot, conversation
        self._last_read, self._problem = files, None
        self._emit(messages.Opened(chat.id if chat else conversation or "", str(bot)))
        self._emit(Rebuilt(()))
        self._send_source()
        if problem:
            self._fail(problem)
        else:
            self._emit(messages.ScriptLoaded(str(bot), reloaded=False))
        self._models.load()  # only now, since a resumed conversation names its model
        if chat:
            await chat.start()

    async def _opened(self, script: Script | Path, bot: Path, conversation: str | None) -> Chat:
        chat = Chat(
            script,
            self._models.pool,
            parameters=self.parameters(bot),
            approve=self._approve,
            on_event=self._forward,
            history=True,
            resume=conversation,
            inspect=True,
            **self._launch.defaults,
        )
        try:
            await chat.open()
        except BaseException:
            await chat.close()
            raise
        return chat

    async def reload(self, path: Path | None) -> None:
        if path in (None, self._bot) and not self._problem and not changes(self.files()):
            return
        self._bot = path or self._bot
        if self.chat is None:
            await self.open(self._bot, self._to_resume)
            return
        # Count every changed file as seen, even one that a failed load never reads, or reloads would loop.
        seen = self.files() | changes(self.files())
        files = self._last_read = BotFiles(self._bot.parent)
        script, problem = _load(self._bot, files, self.chat)
        self._send_source()
        try:
            if script:
                self._announce = messages.ScriptLoaded(str(self._bot), reloaded=True)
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

    def _forward(self, event: Event) -> None:
        if isinstance(event, Rebuilt) and self._announce:  # the new script has taken over
            self._emit(self._announce)
            self._announce = self._problem = None
        self._emit(event)

    def _send_source(self) -> None:
        if (content := self._last_read.read.get(self._bot)) is not None:
            self._emit(messages.ScriptRead(str(self._bot), file_text(content)))

    def _fail(self, problem: ScriptError) -> None:
        self._problem = problem
        self._emit(messages.ScriptFailed(str(problem), problem.line))

    async def close(self) -> None:
        chat, self.chat = self.chat, None
        if chat:
            await chat.close()


_STOPPED = "Loading the script was stopped."


def _load(bot: Path, files: BotFiles, chat: Chat | None) -> tuple[Script | None, ScriptError | None]:
    try:
        return load_file(bot, files, chat.script if chat else None), None
    except ScriptError as error:
        return None, error
    except asyncio.CancelledError:  # from Stop's signal, in a script that never finished loading
        return None, ScriptError(_STOPPED)
