"""A prompt as the messages that this server's chat template can take."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import TypeVar

from tuichat.decoding.prompt.roles import STRICTEST, RoleRules, adapt, alternate
from tuichat.language.generation import Message, Prompt
from tuichat.models.remote.connection import BadRequest, is_about_roles
from tuichat.models.remote.dialects import Dialect, Json
from tuichat.models.remote.escaping import Escaper
from tuichat.models.remote.tokenizer import ServerTokenizer

T = TypeVar("T")

_PADDING = 40  # words


@dataclass(frozen=True)
class ChatMessages:
    messages: list[Json]  # the last is the open one, if it is the assistant's
    notes: tuple[str, ...]
    escaped: bool

    def as_json(self) -> str:
        return json.dumps(self.messages, ensure_ascii=False, indent=2)


class MessageAdapter:
    """Owns what is known of the template's rules for roles."""

    def __init__(self, dialect: Dialect, tokenizer: ServerTokenizer) -> None:
        self._tokenizer = tokenizer
        self._escaper = Escaper(tokenizer) if dialect.has_template else None
        self._rules = None if dialect.has_template else RoleRules(alternate=True)

    async def send(self, prompt: Prompt, use: Callable[[ChatMessages], Awaitable[T]]) -> T:
        """Calls `use`, and once more under the strictest rules if the template objects to the roles."""
        rules = await self._rules_for(prompt)
        try:
            return await use(await self._write(prompt, rules))
        except BadRequest as refusal:
            if rules == STRICTEST or not is_about_roles(refusal.reason):
                raise
        result = await use(await self._write(prompt, STRICTEST))
        self._rules = STRICTEST
        return result

    async def _write(self, prompt: Prompt, rules: RoleRules) -> ChatMessages:
        prompt, notes = adapt(alternate(prompt), replace(rules, alternate=False))
        prompt = alternate(prompt)
        messages = list(prompt.messages or [Message("user", "")])
        if prompt.opening:
            messages.append(Message("assistant", prompt.opening))
        typed = [message.text for message in messages]
        texts = await self._escaper.escape(typed) if self._escaper else typed
        if texts != typed:
            notes += ("Text that spells a control token was broken with a zero-width space",)
        written = [{"role": one.role, "content": text} for one, text in zip(messages, texts, strict=True)]
        return ChatMessages(written, notes, texts != typed)

    async def _rules_for(self, prompt: Prompt) -> RoleRules:
        later = dropwhile(lambda message: message.role == "system", prompt.messages)
        if self._rules is None and any(message.role == "system" for message in later):
            keeps = await self._keeps_later_system_text()
            self._rules = self._rules or RoleRules("anywhere" if keeps else "first", alternate=True)
        return self._rules or RoleRules("first", alternate=True)

    async def _keeps_later_system_text(self) -> bool:
        """Some templates drop it without a word. If it is kept, making it longer makes the prompt longer."""
        roles = ("system", "user", "assistant", "system", "user", "system")
        sizes = []
        for text in ("word", "word " * _PADDING):
            chat = [{"role": role, "content": text if role == "system" else "word"} for role in roles]
            try:
                sizes.append(len(await self._tokenizer.chat(chat) or ()))
            except BadRequest:
                return False
        return sizes[1] - sizes[0] >= roles.count("system") * (_PADDING - 2)
