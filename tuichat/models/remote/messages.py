"""A prompt as the messages that this server's chat template can take."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile
from typing import TypeVar

from tuichat.decoding.prompt.roles import STRICTEST, RoleRules, adapt, alternate
from tuichat.language.generation import Message, Prompt, ToolSpec, plain_text
from tuichat.language.images import Picture
from tuichat.language.tool_roles import listed, with_tool_roles
from tuichat.models.remote.connection import BadRequest, is_about_roles
from tuichat.models.remote.dialects import Dialect, Json
from tuichat.models.remote.escaping import Escaper
from tuichat.models.remote.schemas import for_any_server
from tuichat.models.remote.tokenizer import ServerTokenizer

T = TypeVar("T")

_PADDING = 40  # words


@dataclass(frozen=True)
class ChatMessages:
    messages: list[Json]  # the last is the open one, if it is the assistant's
    tools: list[Json]
    texts: list[str]  # all that the model reads of those, but for pictures
    images: tuple[Picture, ...]
    notes: tuple[str, ...]
    escaped: bool

    def as_json(self) -> str:
        sent = {"tools": self.tools, "messages": self.messages} if self.tools else self.messages
        text = json.dumps(sent, ensure_ascii=False, indent=2)
        for image in self.images:
            text = text.replace(f'"{image.url}"', json.dumps(image.label, ensure_ascii=False))
        return text


class MessageAdapter:
    """Owns what is known of the template's rules for roles."""

    def __init__(self, dialect: Dialect, tokenizer: ServerTokenizer) -> None:
        self._dialect = dialect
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
        shown = with_tool_roles(messages) if prompt.tools else [(message, {}) for message in messages]
        # A server that masks arguments would end 4.5 at 4 for an integer.
        tools = map(_widened, prompt.tools) if "grammar" in self._dialect.notations else prompt.tools
        typed = [[{"role": one.role, "content": _content(one), **more} for one, more in shown], listed(tools)]
        written, offered = escaped = await self._escaper.escape(typed) if self._escaper else typed
        if is_escaped := escaped != typed:
            notes += ("Text that spells a control token was broken with a zero-width space",)
        calls = [call["function"] for message in written for call in message.get("tool_calls", ())]
        for call in () if self._dialect.has_own_api else calls:
            call["arguments"] = json.dumps(call["arguments"], ensure_ascii=False)
        data = (json.dumps(one, ensure_ascii=False, separators=(",", ":")) for one in (*offered, *calls))
        texts = [*(message.text for message, _ in shown), *data]
        return ChatMessages(written, offered, texts, prompt.images, notes, is_escaped)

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


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.text
    return [
        {"type": "image_url", "image_url": {"url": part.url}}
        if isinstance(part, Picture)
        else {"type": "text", "text": plain_text([part])}
        for part in message.parts
    ]


@lru_cache(maxsize=256)
def _widened(tool: ToolSpec) -> ToolSpec:
    return replace(tool, parameters=json.dumps(for_any_server(tool.parameters)))
