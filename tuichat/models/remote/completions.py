"""One chat completion, fitted to the context, to the model's thinking and to the fields that it takes.

A request is sent again only while none of its text has been handed on.
"""

from dataclasses import dataclass, field, replace
from functools import partial

from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import Prompt, Think, thought_budget
from tuichat.models.remote.connection import BadRequest, Connection, retrying
from tuichat.models.remote.dialects import Json
from tuichat.models.remote.discovery import Server
from tuichat.models.remote.fields import Fields
from tuichat.models.remote.messages import ChatMessages, MessageAdapter
from tuichat.models.remote.stream import (
    CompletionResult,
    CompletionStream,
    Listener,
    NoThought,
    UnfinishedThought,
)
from tuichat.models.remote.tokenizer import ServerTokenizer, byte_count, estimate

_CLOSING_TOKENS = 64  # for a server that closes a thought at its budget, with words of its own
_UNSEEN_TOKENS = 2  # of a thought: the line breaks around it


@dataclass(frozen=True)
class CompletionRequest:
    prompt: Prompt  # its opening, if any, is the prefill
    max_tokens: int
    sampling: Json = field(default_factory=dict)  # only what was set
    constraint: Json = field(default_factory=dict)
    extras: Json = field(default_factory=dict)
    closer: str = ""  # of a thought that the template opens, so that the reply has no opening mark


class Endpoint:
    """Owns what has been learnt from a server's replies: whether it thinks, and which fields it refuses."""

    def __init__(self, connection: Connection, server: Server) -> None:
        self.connection = connection
        self.dialect = server.dialect
        self.tokenizer = ServerTokenizer(connection, server.dialect)
        self.adapter = MessageAdapter(server.dialect, self.tokenizer)
        self.fields = Fields(server.dialect, server.dialect.max_tokens)
        self.may_open_thought = server.may_open_thought
        self._context = server.context
        self._sampling = server.sampling
        self._thinks = server.dialect.hides_thoughts

    async def size(self, chat: ChatMessages, exact_above: int, think: Think | None) -> int:
        """In tokens. The server is asked only if the size could be above `exact_above`."""
        if estimate(chat.messages, byte_count) <= exact_above:
            return estimate(chat.messages)
        tokens = await self.tokenizer.chat(chat.messages, self.fields.for_think(think))
        return len(tokens) if tokens else estimate(chat.messages)

    async def complete(
        self, request: CompletionRequest, listen: Listener = lambda span: None
    ) -> CompletionResult:
        wanted, reason = request.prompt.think, self._why_no_thought(request)
        if reason:
            request = replace(request, prompt=replace(request.prompt, think=False))
        reply = await self.adapter.send(request.prompt, partial(self._complete, request, listen))
        if wanted and reason:
            reply.notes += (f"Thinking was switched off, {reason}",)
        reply.notes += self.fields.notes(self.connection.model, request.sampling, None if reason else wanted)
        return reply

    def _why_no_thought(self, request: CompletionRequest) -> str:
        if request.prompt.opening and self.dialect.has_switch:
            return "to continue the open message"
        if self.dialect.masks_thought and "grammar" in request.constraint:
            return f"since {self.dialect.name}'s grammar would apply to the thought"
        return ""

    async def _complete(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages
    ) -> CompletionResult:
        think, room = request.prompt.think, self._thought_tokens(request, self.fields)
        size = await self.size(chat, self._context - request.max_tokens - room, think)
        if size >= self._context:
            raise ContextError(
                f"The prompt takes {size:,} tokens, and the context of {self.connection.where} holds "
                f"{self._context:,}. Shorten it, or give the server a larger context."
            )
        try:
            reply = await self._send(request, listen, chat, size)
        except NoThought:
            return await self._complete(replace(request, closer=""), listen, chat)
        except UnfinishedThought:
            if room:
                return await self._without_thinking(request, listen, chat)
            self._thinks = True
            return await self._complete(request, listen, chat)
        if self.dialect.is_ollama:
            self._check_prompt_was_whole(chat, reply)
        if type(think) is int and self.dialect.budget_field:
            reply.thought_cut = reply.thought and reply.thought_pieces >= think - _UNSEEN_TOKENS
        return reply

    def _thought_tokens(self, request: CompletionRequest, fields: Fields) -> int:
        think = request.prompt.think
        if type(think) is int:
            return think + _CLOSING_TOKENS * (self.dialect.budget_field in fields.for_think(think))
        if not (think or self._thinks or request.closer):
            return 0
        return thought_budget(think if think == "high" else None)  # a low effort is the server's to keep

    async def _send(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages, size: int
    ) -> CompletionResult:
        """A field is given up for good only if that mends the request: a refusal may name it by chance."""
        fields, think = self.fields, request.prompt.think
        prefill = self.dialect.prefill if chat.messages[-1]["role"] == "assistant" else None
        extras = {"messages": chat.messages, **request.extras, **request.constraint, **(prefill or {})}
        while True:
            room = self._thought_tokens(request, fields)
            limit = min(request.max_tokens + room, self._context - size)
            body = fields.body(self._sampling | request.sampling, think, limit, extras)
            stream = CompletionStream(
                self.connection, self.dialect, body, chat, size, listen, room, request.closer
            )
            try:
                reply = await retrying(stream.run, stream.can_retry)
            except BadRequest as refusal:
                if not (stream.can_retry() and (fewer := fields.after(refusal, body, think))):
                    raise
                fields = fewer
            else:
                self.fields = self.fields.joined(fields)
                return reply

    async def _without_thinking(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages
    ) -> CompletionResult:
        if request.prompt.think is False or self.fields.taken(False) is None:
            raise ConstraintError(
                f"{self.connection.where} spent all its tokens thinking, and cannot be kept from it. "
                "Raise think or max_tokens, or the context."
            )
        request = replace(request, prompt=replace(request.prompt, think=False))
        reply = await self._complete(request, listen, chat)
        note = "The thought was cut, so the model was asked again with thinking switched off"
        return replace(reply, thought=True, thought_cut=True, notes=(*reply.notes, note))

    def _check_prompt_was_whole(self, chat: ChatMessages, reply: CompletionResult) -> None:
        """Ollama drops old messages, and then tokens, without a word. Only its count shows it."""
        if (
            not reply.is_counted
            or estimate(chat.messages, byte_count) + reply.generated_tokens < self._context
        ):
            return
        words = sum(len(message["content"].split()) for message in chat.messages)  # no token spans two
        if reply.prompt_tokens < words or reply.prompt_tokens + reply.generated_tokens > self._context:
            raise ContextError(
                f"{self.connection.where} dropped a part of the prompt, to fit its context of "
                f"{self._context:,} tokens. Shorten it, or raise OLLAMA_CONTEXT_LENGTH."
            )
