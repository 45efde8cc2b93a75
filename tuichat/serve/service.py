"""Answers requests with one bot, each in a chat that is rebuilt from the history."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from tuichat.bots.resolve import beside
from tuichat.bots.saves import POLL_SECONDS, changed_files, watch
from tuichat.bots.script import Script, load_file
from tuichat.journal.records import Turn, foreign_turns
from tuichat.journal.tree import Journal
from tuichat.language.attachments import UserMessage
from tuichat.language.errors import ScriptError
from tuichat.language.options import DefaultOptions
from tuichat.language.scope import BotFiles
from tuichat.models.adapter import SUFFIX
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat
from tuichat.runtime.config import Trained, adapter_of
from tuichat.runtime.replay import dry_run
from tuichat.serve.effects import Effects
from tuichat.serve.ledger import Entry, Ledger
from tuichat.serve.reply import Reply
from tuichat.serve.request import ChatRequest, Exchange, joined

FEWEST_TURNS_AT_ONCE = 4  # so that a slow tool does not hold up everyone


class Service:
    """Owns the version of the bot that new turns get, and how many of them run at once."""

    def __init__(
        self,
        script: Script,
        models: ModelPool,
        parameters: Mapping[str, Any],
        defaults: DefaultOptions,
        ledger: Ledger,
        log: Callable[[str], None],
    ) -> None:
        self.name = script.path.stem
        self.log = log
        self.ready = asyncio.Event()
        self.turns_at_once = 0
        self._script, self._trained = script, Trained()
        self._models = models
        self._parameters = parameters
        self._defaults = defaults
        self._ledger = ledger
        self._slots = asyncio.Semaphore(0)
        self._running: list[str] = []  # the conversation of each turn that runs
        # What the last load saw, whether or not it worked.
        self._last_read, self._last_version = script.files.read, self._version()

    async def start(self) -> None:
        """Loads the models."""
        self.turns_at_once = max(FEWEST_TURNS_AT_ONCE, (await self._models.get()).concurrency)
        self._slots = asyncio.Semaphore(self.turns_at_once)
        self._trained = await self._load_adapter()
        self.ready.set()

    async def follow_saves(self) -> NoReturn:
        def unseen() -> object:
            files, version = changed_files(self._script.files.read | self._last_read), self._version()
            return (files or version != self._last_version) and (files, version)

        saved = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(watch(unseen, saved.set, POLL_SECONDS))
            while True:
                await saved.wait()
                saved.clear()
                try:
                    await self._reload()
                    self.log(f"reloaded {self.name}")
                except Exception as error:  # whatever it is, the customers are still to be served
                    self.log(f"the old {self.name} goes on. {error}")

    async def _reload(self) -> None:
        """A turn that is running ends on the version that it began with."""
        path, _ = self._last_version = self._version()
        seen, files = self._script.files.read | self._last_read, BotFiles(path.parent)
        seen |= changed_files(seen)
        try:
            script = load_file(path, files, self._script)
        finally:
            self._last_read = seen | files.read
        config = Chat(script, self._models, parameters=self._parameters, **self._defaults).config
        await dry_run(script, config, Journal(), Turn(None, None), ())
        self._script, self._trained = script, await self._load_adapter()

    async def _load_adapter(self) -> Trained:
        path, stamps = self._last_version
        if not (adapter := adapter_of(path, self._defaults)):
            return Trained()
        adapter = replace(adapter, written=max(stamps, default=adapter.written))
        return Trained(adapter, await self._models.get(adapter))

    def _version(self) -> tuple[Path, list[int]]:
        """The file that the bot's path leads to now, and when each file of its adapter last changed."""
        path = self._ledger.bot.resolve()
        with suppress(OSError):
            return path, sorted(file.stat().st_ctime_ns for file in beside(path, SUFFIX).iterdir())
        return path, []

    async def answer(self, request: ChatRequest, reply: Reply) -> None:
        if request.is_front_end_task:
            reply.write("{}")  # Open WebUI then takes the user's message as the title, and adds no tags
            reply.flush()
            return
        async with self._slots:
            self._ledger.make_room(self._running)
            entry = Entry(self._ledger, request)
            journal = entry.begin()
            reply.conversation = journal.id
            reply.journal = "carried-over" if entry.unknown else "continued" if entry.base else "new"
            with Effects(entry, journal) as effects:
                self._running.append(journal.id)
                effects.callback(self._running.remove, journal.id)
                message = await _message(entry.unanswered)
                unknown = [(await _message([one]), one.reply) for one in entry.unknown]
                with self._ledger.database.transaction("IMMEDIATE"):
                    for turn in foreign_turns(unknown, journal.head):
                        journal.add(turn)
                try:
                    async with self._chat(request, journal, effects, reply) as chat:
                        # If a new bot returns before its first `listen`, its greeting is the whole reply.
                        if request.last.message is not None and not (chat.ended and reply.journal == "new"):
                            await chat.send(message)
                finally:
                    reply.flush()
                entry.finish(journal, reply.text)
            reply.mark_sent = effects.mark_sent

    def _chat(self, request: ChatRequest, journal: Journal, effects: Effects, reply: Reply) -> Chat:
        options: DefaultOptions = {**self._defaults, **request.options}
        if "max_tokens" in self._defaults:
            options["max_tokens"] = min(options["max_tokens"], self._defaults["max_tokens"])
        chat = _ServedChat(
            self._script,
            self._models,
            parameters=self._parameters,
            approve=lambda question: question.kind == "carry_over",  # nobody is there to approve a tool
            on_event=reply.on_event,
            past=journal,
            inspect=bool(self._ledger.keep),
            **options,
        )
        chat.config = replace(chat.config, effects=effects, trained=self._trained)
        return chat


async def _message(exchanges: Sequence[Exchange]) -> UserMessage:
    has_pictures = any(one.pictures for one in exchanges)
    return await asyncio.to_thread(joined, exchanges) if has_pictures else joined(exchanges)


class _ServedChat(Chat):
    async def _move(self, script: Script, head: str | None, announce: bool = True) -> str | None:
        """Carries the chat over if a new script, or new parameters, make its replay raise."""
        try:
            return await super()._move(script, head, announce)
        except ScriptError as error:
            path, parameters = self._journal.path(head), self._journal.setup.parameters
            before = path[-1].setup if path else None
            if not before or (path[-1].script.startswith(script.digest) and before.parameters == parameters):
                raise
            await self._carry_over(script, path, str(error))
            return str(error)
