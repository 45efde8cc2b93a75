"""Answers requests with one bot, each in a conversation of its own that is rebuilt from its journal."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from tuichat.bots.script import Script
from tuichat.journal.records import Turn
from tuichat.language.events import Approval
from tuichat.language.options import DefaultOptions
from tuichat.models.pool import ModelPool
from tuichat.runtime.chat import Chat
from tuichat.serve.memory import Memory, Recall
from tuichat.serve.reply import Reply
from tuichat.serve.request import ChatRequest

FEWEST_TURNS_AT_ONCE = 4  # so that a slow tool does not hold up everyone


class Service:
    """Owns the bot, and how many of its turns run at once."""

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
        self._running: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, request: ChatRequest, reply: Reply) -> None:
        if request.is_front_end_task:
            reply.write("{}")  # Open WebUI then takes the user's message as the title, and adds no tags
            reply.flush()
            return
        async with AsyncExitStack() as held:
            # Wait for earlier tries: their effects are known only once they have ended.
            for key in self._memory.unanswered_keys(request):
                await held.enter_async_context(self._running.setdefault(key, asyncio.Lock()))
            await held.enter_async_context(self._slots)
            await self._run(request, self._memory.recall(request), reply)

    async def _run(self, request: ChatRequest, recall: Recall, reply: Reply) -> None:
        reply.journal = "carried-over" if recall.is_carried_over else "continued" if recall.node else "new"
        if reply.journal == "new" and recall.past:  # the opening of an earlier try
            reply.write(recall.past[0].reply)
            reply.end_turn()
        # Earlier tries join the journal as alternatives, so repeating their effects needs approval.
        openings = [replace(turn, parent=None) for turn in recall.at_risk if turn.is_opening]
        chat = self._chat(request, [*openings, *recall.past], reply)
        is_finished = False
        try:
            if tries := [turn for turn in recall.at_risk if not turn.is_opening]:
                async with chat:  # to learn which turn they follow
                    path = chat.turns
                chat = self._chat(request, [*(replace(t, parent=path[-1].id) for t in tries), *path], reply)
            async with chat:
                # If a new bot returns before its first `listen`, its greeting is the whole reply.
                if recall.message is not None and not (chat.ended and reply.journal == "new"):
                    await chat.send(recall.message)
                reply.flush()
                self._memory.remember(request, recall, chat.turns, reply.text)
                is_finished = True
        finally:
            reply.flush()
            self._memory.remember_try(recall, chat.turns, reply.text, is_finished)

    def _chat(self, request: ChatRequest, past: Sequence[Turn], reply: Reply) -> Chat:
        options: DefaultOptions = {**self._defaults, **request.options}
        if "max_tokens" in self._defaults:
            options["max_tokens"] = min(options["max_tokens"], self._defaults["max_tokens"])
        return Chat(
            self._script,
            self._models,
            parameters=self._parameters,
            approve=_approve,
            on_event=reply.on_event,
            past=past,
            **options,
        )


def _approve(approval: Approval) -> bool:
    """Nobody is there to approve a tool. Carrying over is all that can be done with an unknown history."""
    return approval.kind == "carry_over"
