"""One streamed chat completion, fitted to the context and to the parameters that the model takes.

A request is sent again only while none of its text has been handed on.
"""

import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Literal

from tuichat.decoding.prompt.thinking import ThoughtSplitter
from tuichat.language.errors import ConstraintError, ContextError, ModelError
from tuichat.language.generation import Prompt, Sampling, Span, Usage
from tuichat.models.remote.connection import BadRequest, Connection, TransientError, retrying
from tuichat.models.remote.dialects import Json
from tuichat.models.remote.discovery import Server
from tuichat.models.remote.escaping import ZERO_WIDTH_SPACE
from tuichat.models.remote.messages import ChatMessages, MessageAdapter
from tuichat.models.remote.tokenizer import ServerTokenizer, byte_count, estimate
from tuichat.text import as_text

THOUGHT_TOKENS = 8192

_OPTIONAL_FIELDS = ("stream_options", "min_tokens", "chat_template_kwargs", "max_completion_tokens")

Listener = Callable[[Span], bool | None]  # returns true to close the stream


@dataclass(frozen=True)
class CompletionRequest:
    prompt: Prompt  # its opening, if any, is the prefill
    max_tokens: int
    sampling: Sampling = field(default_factory=lambda: Sampling(temperature=0))
    constraint: Json = field(default_factory=dict)
    extras: Json = field(default_factory=dict)


@dataclass
class CompletionResult:
    sent: str  # the messages, as JSON
    notes: tuple[str, ...]
    prompt_tokens: int
    cached_tokens: int = 0
    generated_tokens: int = 0
    text: str = ""
    thought: bool = False
    thought_cut: bool = False  # an earlier try ended inside its thought
    finish: Literal["stop", "length", "closed"] | None = None  # "closed": by the listener
    logprobs: list[Json] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        evaluated = self.prompt_tokens - self.cached_tokens + self.generated_tokens
        return Usage(self.prompt_tokens, evaluated, self.generated_tokens)


class _UnexpectedThought(Exception):
    """The model thinks, and the request left it no tokens for that."""


class _ThoughtCut(Exception):
    """The reply ended inside its thought."""


class Endpoint:
    """Owns what has been learnt from a server's replies: whether it thinks, and which fields it refuses."""

    def __init__(self, connection: Connection, server: Server) -> None:
        self.connection = connection
        self.dialect = server.dialect
        self.tokenizer = ServerTokenizer(connection, server.dialect)
        self.adapter = MessageAdapter(server.dialect, self.tokenizer)
        self._context = server.context
        self._thinks = server.dialect.hides_thoughts
        self._limit_field = server.dialect.max_tokens
        self._refused: set[str] = set()

    async def size(self, chat: ChatMessages, exact_above: int) -> int:
        """In tokens. The server is asked only if the size could be above `exact_above`."""
        if estimate(chat.messages, byte_count) <= exact_above:
            return estimate(chat.messages)
        tokens = await self.tokenizer.chat(chat.messages)
        return len(tokens) if tokens else estimate(chat.messages)

    async def complete(
        self, request: CompletionRequest, listen: Listener = lambda span: None
    ) -> CompletionResult:
        return await self.adapter.send(request.prompt, partial(self._complete, request, listen))

    async def _complete(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages
    ) -> CompletionResult:
        size = await self.size(chat, self._context - request.max_tokens - THOUGHT_TOKENS * self._thinks)
        if size >= self._context:
            raise ContextError(
                f"The prompt takes {size:,} tokens, and the context of {self.connection.where} holds "
                f"{self._context:,}. Shorten it, or give the server a larger context."
            )
        while True:
            may_think = self._thinks
            limit = min(request.max_tokens + THOUGHT_TOKENS * may_think, self._context - size)
            body = self._body(request, chat, limit)
            stream = _CompletionStream(self.connection, body, chat, size, listen, may_think)
            try:
                reply = await retrying(stream.run, stream.can_retry)
            except _UnexpectedThought:
                self._thinks = True
                return await self._complete(request, listen, chat)
            except _ThoughtCut:
                return await self._without_thinking(request, listen, chat)
            except BadRequest as refusal:
                if not (stream.can_retry() and self._drop_refused_field(refusal, body)):
                    raise
            else:
                reply.notes += self._notes_on_sampling(request.sampling)
                return reply

    async def _without_thinking(
        self, request: CompletionRequest, listen: Listener, chat: ChatMessages
    ) -> CompletionResult:
        extras = request.extras | self.dialect.no_thought
        if extras == request.extras:
            raise ConstraintError(f"{self.connection.where} spent all its tokens thinking. Raise max_tokens.")
        reply = await self._complete(replace(request, extras=extras), listen, chat)
        note = "The thought did not end, so the model was asked again with thinking switched off"
        return replace(reply, thought=True, thought_cut=True, notes=(*reply.notes, note))

    def _body(self, request: CompletionRequest, chat: ChatMessages, limit: int) -> Json:
        dialect = self.dialect
        sampling = asdict(request.sampling)
        body: Json = {name: sampling[own] for own, name in dialect.sampling.items()}
        if dialect.has_min_tokens:  # to these servers, -1 is no top_k, and a top_p of 0 is an error
            body |= {"top_k": body["top_k"] or -1, "top_p": body["top_p"] or 1e-6}
        body |= {self._limit_field: limit, "stream_options": {"include_usage": True}, **request.extras}
        if "min_tokens" in body:
            body["min_tokens"] = min(body["min_tokens"], limit)
        if request.constraint:
            body |= request.constraint | dialect.with_constraint
        if chat.messages[-1]["role"] == "assistant":
            body |= dialect.prefill or {}
        kept = {
            name: value for name, value in body.items() if value is not None and name not in self._refused
        }
        return {"messages": chat.messages, **kept}

    def _drop_refused_field(self, refusal: BadRequest, body: Json) -> bool:
        """Reasoning models refuse sampling parameters, one in each answer."""
        named = {str(refusal.parameter)} if refusal.parameter else set(re.findall(r"\w+", refusal.reason))
        if not re.search("support|unknown|unrecogni|not permitted|too large", refusal.reason, re.IGNORECASE):
            return False
        if "max_tokens" in named and "max_tokens" in body:
            self._limit_field = "max_completion_tokens"
            return True
        if "max_tokens" in named:  # OpenAI's name for either field
            named.add("max_completion_tokens")
        refused = named & set(body) & {*self.dialect.sampling.values(), *_OPTIONAL_FIELDS}
        self._refused |= refused
        return bool(refused)

    def _notes_on_sampling(self, sampling: Sampling) -> tuple[str, ...]:
        names, usual = self.dialect.sampling, asdict(Sampling())
        lost = [
            own
            for own, value in asdict(sampling).items()
            if value != usual[own] and (own not in names or names[own] in self._refused)
        ]
        return (f"{self.connection.model} takes no {', '.join(lost)}, so it got none",) if lost else ()


@dataclass
class _CompletionStream:
    """Reads one response, and passes its text and thought to the listener."""

    connection: Connection
    body: Json
    chat: ChatMessages
    size: int  # of the prompt
    listen: Listener
    may_think: bool
    has_text: bool = False

    def can_retry(self) -> bool:
        return not self.has_text

    async def run(self) -> CompletionResult:
        where, messages = self.connection.where, self.chat.messages
        reply = CompletionResult(self.chat.as_json(), self.chat.notes, self.size)
        splitter = ThoughtSplitter(messages[-1]["role"] != "assistant")
        async with aclosing(self.connection.stream("chat/completions", self.body)) as chunks:
            async for chunk in chunks:
                try:
                    spans = self._parse(chunk, reply, splitter)
                except (AttributeError, LookupError, TypeError):
                    raise ModelError(f"{where} sent what is not a chat completion.") from None
                if self._deliver(spans, reply):
                    return reply
        if reply.finish is None:
            raise TransientError(
                f"{where} broke off its reply. Check the server's log, and that the url ends in /v1."
            )
        self._deliver(splitter.split("", last=True), reply)
        if splitter.state == "thought" or (reply.finish == "length" and reply.thought and not reply.text):
            raise _ThoughtCut if self.may_think else _UnexpectedThought
        return reply

    def _parse(self, chunk: Json, reply: CompletionResult, splitter: ThoughtSplitter) -> list[Span]:
        choice = (chunk.get("choices") or [{}])[0]
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        if delta.get("refusal") or finish in ("content_filter", "abort", "error"):
            raise ModelError(f"{self.connection.where} declined to finish its reply ({finish or 'refusal'}).")
        thought = as_text(delta.get("reasoning_content") or delta.get("reasoning") or "")
        text = as_text(delta.get("content") or "")
        reply.generated_tokens += bool(thought or text)
        reply.logprobs += (choice.get("logprobs") or {}).get("content") or []
        if finish:
            reply.finish = "length" if finish == "length" else "stop"
        if usage := chunk.get("usage"):
            _note_usage(usage, reply)
        if thought:
            splitter.note_separate_thought()
        spans = splitter.split(text.replace(ZERO_WIDTH_SPACE, "") if self.chat.escaped else text)
        return [Span(thought, "thought"), *spans] if thought else spans

    def _deliver(self, spans: list[Span], reply: CompletionResult) -> bool:
        for span in spans:
            if span.kind != "thought":
                self.has_text = True
                reply.text += span.text
            elif not (self.may_think or self.has_text):
                raise _UnexpectedThought
            elif reply.generated_tokens > 2 * THOUGHT_TOKENS and not reply.text:
                raise _ThoughtCut
            else:
                reply.thought = True
            if self.listen(span):
                reply.finish = "closed"
                return True
        return False


def _note_usage(usage: Json, reply: CompletionResult) -> None:
    with suppress(TypeError, ValueError, KeyError):
        reply.prompt_tokens = int(usage["prompt_tokens"])
        reply.generated_tokens = int(usage["completion_tokens"])
        reply.cached_tokens = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    reply.thought |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
