"""Reads one streamed response, and passes its text and its thought to a listener."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Literal

from tuichat.language.errors import ModelError
from tuichat.language.generation import Span, Usage
from tuichat.models.remote import ollama
from tuichat.models.remote.connection import Connection, TransientError
from tuichat.models.remote.dialects import Dialect, Json
from tuichat.models.remote.escaping import ZERO_WIDTH_SPACE
from tuichat.models.remote.messages import ChatMessages
from tuichat.models.remote.thoughts import ThoughtSplitter
from tuichat.text import as_text

Listener = Callable[[Span], bool | None]  # returns true to close the stream

_BLANK_TOKENS = 8  # that an empty reply may take: its end, and the marks of a thought


@dataclass
class StreamedCall:
    index: int | None
    id: str | None
    name: str = ""
    arguments: str = ""


@dataclass
class CompletionResult:
    sent: str  # the messages, as JSON
    notes: tuple[str, ...]
    prompt_tokens: int
    cached_tokens: int = 0
    generated_tokens: int = 0
    text: str = ""
    thought: bool = False
    thought_pieces: int = 0
    thought_cut: bool = False
    lacked_room: bool = False  # it was cut because a thought that was not expected took its tokens
    is_counted: bool = False  # by the server
    # "closed": by the listener. "in thought": it ended inside one, seen or not, or that ran out of room.
    # "no thought": it was presumed to begin inside one, and ended without closing it.
    finish: Literal["stop", "length", "closed", "in thought", "no thought"] | None = None
    logprobs: list[Json] = field(default_factory=list)
    calls: list[StreamedCall] = field(default_factory=list)

    @property
    def is_swallowed(self) -> bool:
        """Ollama drops a call that it cannot read, without a word. Only its count of tokens shows that."""
        return not (self.text or self.calls) and self.generated_tokens > self.thought_pieces + _BLANK_TOKENS

    @property
    def usage(self) -> Usage:
        evaluated = self.prompt_tokens - self.cached_tokens + self.generated_tokens
        return Usage(self.prompt_tokens, evaluated, self.generated_tokens)


@dataclass
class CompletionStream:
    connection: Connection
    dialect: Dialect
    chat: ChatMessages
    listen: Listener
    thought_room: int  # in tokens
    closer: str  # of a thought that the template has opened
    has_text: bool = False

    def can_retry(self) -> bool:
        return not self.has_text

    async def run(self, body: Json, prompt_tokens: int) -> CompletionResult:
        where, messages = self.connection.where, self.chat.messages
        reply = CompletionResult(self.chat.as_json(), self.chat.notes, prompt_tokens)
        splitter = ThoughtSplitter(messages[-1]["role"] != "assistant", self.closer)
        async with aclosing(self._chunks(body)) as chunks:
            async for chunk in chunks:
                try:
                    spans = self._parse(chunk, reply, splitter)
                except (AttributeError, LookupError, TypeError):
                    raise ModelError(f"{where} sent what is not a chat completion.") from None
                if self._deliver(spans, reply):
                    return reply
        if reply.finish is None and self.dialect.is_ollama and (reply.text or reply.thought):
            reply.finish = "length"
            reply.notes += (f"{where} ended the reply early, as it does when a model repeats itself",)
        if reply.finish is None:
            raise TransientError(
                f"{where} broke off its reply. Check the server's log, and that the url ends in /v1."
            )
        self._deliver(splitter.split("", last=True), reply)
        if splitter.is_presumed and reply.finish == "stop":
            reply.finish = "no thought"
        elif splitter.state == "thought" or (reply.finish == "length" and not (reply.text or reply.calls)):
            reply.finish = "in thought"
        return reply

    def _chunks(self, body: Json) -> AsyncGenerator[Json]:
        if self.dialect.has_own_api:
            chunks = ollama.chunks(self.connection, body)
        else:
            chunks = self.connection.stream("chat/completions", body)
        limit = body.get(self.dialect.max_tokens, 0)
        return ollama.hanging_up_gently(chunks, limit) if self.dialect.is_ollama else chunks

    def _parse(self, chunk: Json, reply: CompletionResult, splitter: ThoughtSplitter) -> list[Span]:
        choice = (chunk.get("choices") or [{}])[0]
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        if delta.get("refusal") or finish in ("content_filter", "abort", "error"):
            raise ModelError(f"{self.connection.where} declined to finish its reply ({finish or 'refusal'}).")
        thought = as_text(delta.get("reasoning_content") or delta.get("reasoning") or "")
        text = as_text(delta.get("content") or "")
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece, reply.calls)
        reply.generated_tokens += bool(thought or text or delta.get("tool_calls"))
        reply.logprobs += (choice.get("logprobs") or {}).get("content") or []
        if finish:
            reply.finish = "length" if finish == "length" else "stop"
        if usage := chunk.get("usage"):
            _note_usage(usage, reply)
        if thought:
            splitter.note_separate_thought()
        spans = splitter.split(self._unescaped(text))
        return [Span(thought, "thought"), *spans] if thought else spans

    def _add_to_call(self, piece: Json, calls: list[StreamedCall]) -> None:
        """Some servers give every call the same index, and only a new id."""
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        begun = [call for call in calls if call.index == index and (not call_id or call.id == call_id)]
        if not begun:
            calls.append(StreamedCall(index, call_id))
        call, arguments = (begun or calls)[-1], function.get("arguments") or ""
        call.name = call.name or as_text(function.get("name") or "")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        call.arguments += self._unescaped(as_text(text))

    def _unescaped(self, text: str) -> str:
        return text.replace(ZERO_WIDTH_SPACE, "") if self.chat.escaped else text

    def _deliver(self, spans: list[Span], reply: CompletionResult) -> bool:
        """Returns whether to read no further."""
        for span in spans:
            if span.kind != "thought":
                self.has_text = True
                reply.text += span.text
            elif reply.thought_pieces >= self.thought_room and not self.has_text:
                reply.finish = "in thought"
                return True
            else:
                reply.thought = True
                reply.thought_pieces += 1
            if self.listen(span):
                reply.finish = "closed"
                return True
        return False


def _note_usage(usage: Json, reply: CompletionResult) -> None:
    with suppress(TypeError, ValueError, KeyError):
        reply.prompt_tokens = int(usage["prompt_tokens"])
        reply.generated_tokens = int(usage["completion_tokens"])
        reply.cached_tokens = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        reply.is_counted = True
    reply.thought |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
