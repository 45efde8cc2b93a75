"""One streamed chat completion, fitted to the context and to the parameters that the model takes.

A request is sent again only while none of its text has been handed on.
"""

import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Literal

from tuichat.language.errors import ConstraintError, ContextError, ModelError
from tuichat.language.generation import Prompt, Sampling, Span, Usage
from tuichat.models.remote.connection import Connection, Json, Passing, Refused, retrying
from tuichat.models.remote.controls import BREAK
from tuichat.models.remote.dialects import Fields
from tuichat.models.remote.discovery import Server
from tuichat.models.remote.messages import MessageWriter, Written
from tuichat.models.remote.thoughts import ThoughtSplitter
from tuichat.models.remote.tokens import Tokenizer, estimate, upper_bound
from tuichat.text import as_text

THOUGHT_TOKENS = 8192

_DISPENSABLE = ("stream_options", "min_tokens", "chat_template_kwargs", "max_completion_tokens")

Listener = Callable[[Span], bool | None]  # true to hear no more


@dataclass(frozen=True)
class Ask:
    prompt: Prompt  # the server is to continue its opening, if it has one
    max_tokens: int
    sampling: Sampling = field(default_factory=lambda: Sampling(temperature=0))
    constraint: Fields = field(default_factory=dict)
    extras: Fields = field(default_factory=dict)


@dataclass
class Reply:
    sent: str  # the messages, as JSON
    notes: tuple[str, ...]
    prompt_tokens: int
    cached_tokens: int = 0
    generated_tokens: int = 0
    text: str = ""
    thought: bool = False
    finish: Literal["stop", "length", "left"] | None = None  # "left": the listener had heard enough
    logprobs: list[Json] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        evaluated = self.prompt_tokens - self.cached_tokens + self.generated_tokens
        return Usage(self.prompt_tokens, evaluated, self.generated_tokens)


class _Thinks(Exception):
    """The model thinks, and the request left it no tokens for that."""


class Endpoint:
    def __init__(self, connection: Connection, server: Server) -> None:
        self.connection = connection
        self.dialect = server.dialect
        self.tokenizer = Tokenizer(connection, server.dialect)
        self.writer = MessageWriter(server.dialect, self.tokenizer)
        self._context = server.context
        self._thinks = server.dialect.thinks_unseen
        self._limit_field = server.dialect.max_tokens
        self._refused: set[str] = set()

    async def size(self, written: Written, harmless: int) -> int:
        """In tokens. The server is asked only if the size could be above `harmless`."""
        if upper_bound(written.messages) <= harmless:
            return estimate(written.messages)
        tokens = await self.tokenizer.chat(written.messages)
        return len(tokens) if tokens else estimate(written.messages)

    async def ask(self, ask: Ask, listen: Listener = lambda span: None) -> Reply:
        return await self.writer.send(ask.prompt, partial(self._ask, ask, listen))

    async def _ask(self, ask: Ask, listen: Listener, written: Written) -> Reply:
        size = await self.size(written, self._context - ask.max_tokens - THOUGHT_TOKENS * self._thinks)
        if size >= self._context:
            raise ContextError(
                f"The prompt takes {size:,} tokens, and the context of {self.connection.where} holds "
                f"{self._context:,}. Shorten it, or give the server a larger context."
            )
        while True:
            may_think = self._thinks
            limit = min(ask.max_tokens + THOUGHT_TOKENS * may_think, self._context - size)
            body = self._body(ask, written, limit)
            reading = _Reading(self.connection, body, written, size, listen, may_think)
            try:
                reply = await retrying(reading.run, reading.is_unheard)
            except _Thinks:
                self._thinks = True
                return await self._ask(ask, listen, written)
            except Refused as refusal:
                if not (reading.is_unheard() and self._give_up_a_field(refusal, body)):
                    raise
            else:
                reply.notes += self._notes_on_sampling(ask.sampling)
                return reply

    def _body(self, ask: Ask, written: Written, limit: int) -> Fields:
        dialect = self.dialect
        sampling = asdict(ask.sampling)
        body: Fields = {name: sampling[own] for own, name in dialect.sampling.items()}
        if dialect.has_min_tokens:  # to these servers, -1 is no top_k, and a top_p of 0 is an error
            body |= {"top_k": body["top_k"] or -1, "top_p": body["top_p"] or 1e-6}
        body |= {self._limit_field: limit, "stream_options": {"include_usage": True}, **ask.extras}
        if "min_tokens" in body:
            body["min_tokens"] = min(body["min_tokens"], limit)
        if ask.constraint:
            body |= ask.constraint | dialect.constraining
        if written.messages[-1]["role"] == "assistant":
            body |= dialect.continuing or {}
        kept = {
            name: value for name, value in body.items() if value is not None and name not in self._refused
        }
        return {"messages": written.messages, **kept}

    def _give_up_a_field(self, refusal: Refused, body: Fields) -> bool:
        """Reasoning models refuse sampling parameters, one in each answer."""
        named = {str(refusal.parameter)} if refusal.parameter else set(re.findall(r"\w+", refusal.reason))
        if not re.search("support|unknown|unrecogni|not permitted|too large", refusal.reason, re.IGNORECASE):
            return False
        if "max_tokens" in named and "max_tokens" in body:
            self._limit_field = "max_completion_tokens"
            return True
        if "max_tokens" in named:  # OpenAI's name for either field
            named.add("max_completion_tokens")
        refused = named & set(body) & {*self.dialect.sampling.values(), *_DISPENSABLE}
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


class _Reading:
    def __init__(
        self,
        connection: Connection,
        body: Fields,
        written: Written,
        size: int,
        listen: Listener,
        may_think: bool,
    ) -> None:
        self._connection = connection
        self._body = body
        self._written = written
        self._size = size
        self._listen = listen
        self._may_think = may_think
        self._heard = False

    def is_unheard(self) -> bool:
        return not self._heard

    async def run(self) -> Reply:
        where, messages = self._connection.where, self._written.messages
        reply = Reply(self._written.as_json(), self._written.notes, self._size)
        splitter = ThoughtSplitter(messages[-1]["role"] != "assistant")
        async with aclosing(self._connection.stream("chat/completions", self._body)) as chunks:
            async for chunk in chunks:
                try:
                    spans = self._take_in(chunk, reply, splitter)
                except (AttributeError, LookupError, TypeError):
                    raise ModelError(f"{where} sent what is not a chat completion.") from None
                if self._hand_on(spans, reply):
                    return reply
        if reply.finish is None:
            raise Passing(
                f"{where} broke off its reply. Check the server's log, and that the url ends in /v1."
            )
        self._hand_on(splitter.split("", last=True), reply)
        if reply.finish == "length" and reply.thought and not reply.text:
            if not self._may_think:
                raise _Thinks
            raise ConstraintError(f"{where} spent all its tokens thinking. Raise max_tokens.")
        return reply

    def _take_in(self, chunk: Json, reply: Reply, splitter: ThoughtSplitter) -> list[Span]:
        choice = (chunk.get("choices") or [{}])[0]
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        if delta.get("refusal") or finish in ("content_filter", "abort", "error"):
            raise ModelError(
                f"{self._connection.where} declined to finish its reply ({finish or 'refusal'})."
            )
        thought = as_text(delta.get("reasoning_content") or delta.get("reasoning") or "")
        text = as_text(delta.get("content") or "")
        reply.generated_tokens += bool(thought or text)
        reply.logprobs += (choice.get("logprobs") or {}).get("content") or []
        if finish:
            reply.finish = "length" if finish == "length" else "stop"
        if usage := chunk.get("usage"):
            _note_usage(usage, reply)
        if thought:
            splitter.thought_elsewhere()
        spans = splitter.split(text.replace(BREAK, "") if self._written.defused else text)
        return [Span(thought, "thought"), *spans] if thought else spans

    def _hand_on(self, spans: list[Span], reply: Reply) -> bool:
        for span in spans:
            if span.kind != "thought":
                self._heard = True
                reply.text += span.text
            elif not (self._may_think or self._heard):
                raise _Thinks
            elif reply.generated_tokens > 2 * THOUGHT_TOKENS and not reply.text:
                raise ConstraintError(f"{self._connection.where} does not stop thinking.")
            else:
                reply.thought = True
            if self._listen(span):
                reply.finish = "left"
                return True
        return False


def _note_usage(usage: Json, reply: Reply) -> None:
    with suppress(TypeError, ValueError, KeyError):
        reply.prompt_tokens = int(usage["prompt_tokens"])
        reply.generated_tokens = int(usage["completion_tokens"])
        reply.cached_tokens = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    reply.thought |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
