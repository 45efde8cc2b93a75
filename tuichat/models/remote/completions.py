"""One chat completion, fitted to the context, to the model's thinking and to the fields that it takes.

A request is sent again only while none of its text has been handed on.
"""

from dataclasses import replace
from functools import partial

from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import Prompt, Think, thought_budget
from tuichat.models.remote.body import CompletionRequest, Fields
from tuichat.models.remote.connection import BadRequest, Connection, retrying
from tuichat.models.remote.dialects import Dialect
from tuichat.models.remote.messages import ChatMessages, MessageAdapter
from tuichat.models.remote.stream import CompletionResult, CompletionStream, Listener
from tuichat.models.remote.tokenizer import ServerTokenizer, byte_count, estimate, picture_bound

_CLOSING_TOKENS = 64  # for a server that closes a thought at its budget, with words of its own
_UNSEEN_TOKENS = 2  # of a thought: the line breaks around it


class Endpoint:
    """Owns what has been learnt from a server's replies: whether it thinks, and which fields it refuses."""

    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        self.connection = connection
        self.dialect = dialect
        self.tokenizer = ServerTokenizer(connection, dialect)
        self.adapter = MessageAdapter(dialect, self.tokenizer)
        self.fields = Fields(dialect)
        self._context = dialect.context - dialect.reserved
        self._has_thought: dict[Think | None, bool] = {}  # under each setting that has had a reply
        self._picture_tokens: dict[str, int] = {}  # by digest, beyond what the tokenizer counts

    async def count(self, prompt: Prompt) -> int:
        """Below half of the context no decision depends on the size, so the server is not asked."""

        async def count(chat: ChatMessages) -> int:
            size = await self._size(chat, self._context // 2, prompt.think)
            new = [image for image in chat.images if image.digest not in self._picture_tokens]
            most = size + sum(map(picture_bound, new))
            if not new or most <= self._context // 2:
                return most
            # Only a reply tells what a picture takes. The server keeps what it has read, for the hole.
            ask = CompletionRequest(replace(prompt, think=self.dialect.no_thought), 1)
            try:
                reply, _ = await self._send(ask, lambda span: None, chat, min(size, self._context - 1))
            except ContextError:
                return max(size, self._context)
            whole = max(size, reply.prompt_tokens) if reply.is_counted else most
            self._picture_tokens |= {image.digest: (whole - size) // len(new) for image in new}
            return whole

        return await self.adapter.send(prompt, count) + self.dialect.reserved

    async def _size(self, chat: ChatMessages, exact_above: int, think: Think | None) -> int:
        """In tokens, without unmeasured pictures. The server is asked if it may pass `exact_above`."""
        tokens = None
        if chat.images or estimate(chat.texts, byte_count) > exact_above:
            tokens = await self.tokenizer.chat(chat.messages, self.fields.for_think(think), chat.tools)
        pictures = sum(self._picture_tokens.get(image.digest, 0) for image in chat.images)
        return pictures + (len(tokens) if tokens else estimate(chat.texts))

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
        think, room = request.prompt.think, self._thought_room(request, self.fields)
        size = await self._size(chat, self._context - request.max_tokens - room, think)
        if size >= self._context:
            raise ContextError(
                f"The prompt takes {size:,} tokens, and the context of {self.connection.where} holds "
                f"{self._context:,}. Shorten it, or give the server a larger context."
            )
        reply, room = await self._send(request, listen, chat, size)
        sent = self.fields.taken(think)
        if reply.thought or reply.finish == "in thought":
            self._has_thought[sent] = True
        elif reply.is_counted:
            self._has_thought.setdefault(sent, False)
        if reply.finish == "no thought":
            return await self._complete(replace(request, closer=""), listen, chat)
        if reply.finish == "in thought":
            return await (self._without_thinking if room else self._complete)(request, listen, chat)
        reply.lacked_room = reply.thought and not room and reply.finish == "length"
        if self.dialect.is_ollama:
            self._check_prompt_was_whole(chat, reply)
        if type(think) is int and self.dialect.budget_field:
            reply.thought_cut = reply.thought and reply.thought_pieces >= think - _UNSEEN_TOKENS
        return reply

    def _thought_room(self, request: CompletionRequest, fields: Fields) -> int:
        """In tokens, and 0 where no thought is expected: a rate limit counts all that is asked for."""
        think, sent = request.prompt.think, fields.taken(request.prompt.think)
        is_presumed = sent is None and self.dialect.hides_thoughts
        if not (sent or request.closer or self._has_thought.get(sent, is_presumed)):
            return 0
        if type(think) is int:
            return think + _CLOSING_TOKENS * (self.dialect.budget_field in fields.for_think(think))
        return thought_budget(think if think == "high" else None)  # a low effort is the server's to keep

    async def _send(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages, size: int
    ) -> tuple[CompletionResult, int]:
        """The reply, and the room that it had for a thought."""
        fields = self.fields
        while True:
            room = self._thought_room(request, fields)
            body = fields.body(request, chat, min(request.max_tokens + room, self._context - size))
            stream = CompletionStream(self.connection, self.dialect, chat, listen, room, request.closer)
            try:
                reply = await retrying(partial(stream.run, body, size), stream.can_retry)
            except BadRequest as refusal:
                if not (stream.can_retry() and (fewer := fields.after(refusal, body, request.prompt.think))):
                    raise
                fields = fewer
            else:
                # A field is given up for good only once that has helped: a refusal may name it by chance.
                self.fields = replace(fields, refused=fields.refused | self.fields.refused)
                return reply, room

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
        if not reply.is_counted or estimate(chat.texts, byte_count) + reply.generated_tokens < self._context:
            return
        words = sum(len(text.split()) for text in chat.texts[: len(chat.messages)])  # no token spans two
        if reply.prompt_tokens < words or reply.prompt_tokens + reply.generated_tokens > self._context:
            raise ContextError(
                f"{self.connection.where} dropped a part of the prompt, to fit its context of "
                f"{self._context:,} tokens. Shorten it, or raise OLLAMA_CONTEXT_LENGTH."
            )
