"""Answers requests with one bot, each in a conversation of its own that is rebuilt from its journal."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal
from weakref import WeakValueDictionary

from tuichat.bots.script import Script
from tuichat.journal.records import Turn, foreign_turns
from tuichat.language.events import Approval, Event, Notice, Shown, TurnEnded
from tuichat.language.options import DefaultOptions
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat
from tuichat.serve.memory import Memory, Recall, request_key
from tuichat.serve.request import ChatRequest

FEWEST_TURNS_AT_ONCE = 4  # so that a slow tool does not hold up everyone


@dataclass
class Reply:
    """Filled in as the turn runs."""

    on_text: Callable[[str], None]
    text: str = ""
    journal: Literal["new", "continued", "carried-over"] = "new"
    cut: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Service:
    def __init__(
        self,
        script: Script,
        models: ModelPool,
        parameters: Mapping[str, Any],
        defaults: DefaultOptions,
        memory: Memory,
        log: Callable[[str], None],
    ) -> None:
        """The main model must have loaded."""
        self.name = script.path.stem
        self.turns_at_once = max(FEWEST_TURNS_AT_ONCE, models.ready.concurrency if models.ready else 0)
        self.log = log
        self._script = script
        self._models = models
        self._parameters = parameters
        self._defaults = defaults
        self._memory = memory
        self._slots = asyncio.Semaphore(self.turns_at_once)
        self._same_request: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, request: ChatRequest, reply: Reply) -> None:
        """A request waits for an identical one, since only then is it known what effects that had."""
        async with self._same_request.setdefault(request_key(request), asyncio.Lock()), self._slots:
            recall = self._memory.recall(request)
            past = recall.node.path() if recall.node else []
            past += foreign_turns(recall.unknown, past[-1].id if past else None)
            reply.journal = "carried-over" if recall.unknown else "continued" if past else "new"
            writer = _ReplyWriter(reply, self.log)
            if recall.earlier_tries:
                async with self._chat(request, past, writer) as chat:
                    past = chat.turns
                # As other branches of the turn to come, they make its effects need approval.
                past = [*(replace(turn, parent=past[-1].id) for turn in recall.earlier_tries), *past]
            async with self._chat(request, past, writer) as chat:
                await self._send(chat, request, recall, reply)
                self._memory.remember(request, reply.text, recall.node, chat.turns)

    async def _send(self, chat: Chat, request: ChatRequest, recall: Recall, reply: Reply) -> None:
        if recall.message is None or (chat.ended and reply.journal == "new"):
            return  # all that the bot has to say, it said before it listened
        before, shown = chat.turns[-1], reply.text
        try:
            await chat.send(recall.message)
        finally:
            turn = chat.turns[-1]
            if turn is not before and not turn.is_opening:
                self._memory.remember_try(request, replace(turn, reply=shown + turn.reply))

    @asynccontextmanager
    async def _chat(
        self, request: ChatRequest, past: Sequence[Turn], writer: "_ReplyWriter"
    ) -> AsyncIterator[Chat]:
        options: DefaultOptions = {**self._defaults, **request.options}
        if "max_tokens" in self._defaults:
            options["max_tokens"] = min(options["max_tokens"], self._defaults["max_tokens"])
        async with Chat(
            self._script,
            self._models,
            parameters=self._parameters,
            approve=_approve,
            on_event=writer.on_event,
            past=past,
            **options,
        ) as chat:
            yield chat


def _approve(approval: Approval) -> bool:
    """Nobody is there to approve a tool. Carrying over is all that can be done with an unknown history."""
    return approval.kind == "carry_over"


class _ReplyWriter:
    """The only way out for a conversation's text."""

    def __init__(self, reply: Reply, log: Callable[[str], None]) -> None:
        self._reply = reply
        self._log = log
        self._separator = ""

    def on_event(self, event: Event) -> None:
        reply = self._reply
        match event:
            case Shown(text):
                text, self._separator = self._separator + text, ""
                reply.text += text
                reply.on_text(text)
            case TurnEnded():
                self._separator = "\n" if reply.text else ""
                reply.cut |= event.cut
                reply.prompt_tokens = event.prompt_tokens or reply.prompt_tokens
                reply.completion_tokens += event.generated_tokens
            case Notice(text, warning=True):
                self._log(text)
