"""One chat completion, from the request's body to the last byte of the response."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tuichat.language.errors import HistoryError, TuichatError
from tuichat.serve.errors import ApiError, json_response
from tuichat.serve.reply import Reply
from tuichat.serve.request import ChatRequest
from tuichat.serve.service import Service

JOURNAL_HEADER = "x-tuichat-journal"
KEEP_ALIVE_SECONDS = 5.0
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}

Json = dict[str, Any]


class Completion:
    """Owns one request's turn and its response.

    A stream's headers wait for its first text, so that an error before then gets its own status. A stream
    that is silent for long sends them anyway, and comments, so that no proxy closes it.
    """

    def __init__(self, service: Service, request: ChatRequest) -> None:
        self._service = service
        self._request = request
        self._texts: asyncio.Queue[str | None] = asyncio.Queue()
        on_text = self._texts.put_nowait if request.stream else lambda text: None
        self._reply = Reply(request.stop, on_text, service.log)
        self._status = 499  # nginx's, for a client that left
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": service.name,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        turn = asyncio.create_task(self._run())
        turn.add_done_callback(lambda _: self._texts.put_nowait(None))
        leaving = asyncio.create_task(_client_leaves(receive))
        leaving.add_done_callback(lambda _: turn.cancel())
        try:
            first = await self._next()
            headers: dict[str, str] = {JOURNAL_HEADER: self._reply.journal} if self._reply.journal else {}
            if first is None and (error := _outcome(turn)):
                await error.response()(scope, receive, send)
            elif self._request.stream:
                events = self._events(first, turn)
                lines = (f"data: {event}\n\n" if event else ": waiting\n\n" async for event in events)
                response = StreamingResponse(lines, 200, _STREAM_HEADERS | headers, "text/event-stream")
                await response.stream_response(send)  # a call of it would also listen, beside `leaving`
            else:
                await json_response(self._whole(), headers=headers)(scope, receive, send)
            if not leaving.done():
                self._status = error.status if (error := _outcome(turn)) else 200
                with suppress(HistoryError):  # it then counts as a response that was lost
                    self._reply.mark_sent()
        finally:
            leaving.cancel()
            await asyncio.wait([leaving, turn])

    def summary(self) -> Json:
        """For the log. It has no text of the conversation."""
        about = {"conversation": self._reply.conversation, "status": self._status, "id": self._head["id"]}
        return about | {"journal": self._reply.journal} | self._usage()

    async def _next(self) -> str | None:
        """The next text, "" if a stream has been silent for long, or None at the turn's end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS if self._request.stream else None):
                return await self._texts.get()
        return ""

    async def _run(self) -> ApiError | None:
        try:
            await self._service.answer(self._request, self._reply)
        except Exception as error:
            cause = str(error) if isinstance(error, TuichatError | ApiError) else repr(error)
            self._service.log(f"{self._head['id']} failed: {cause}")
            return ApiError.of(error)
        return None

    async def _events(self, text: str | None, turn: asyncio.Task[ApiError | None]) -> AsyncIterator[str]:
        yield json.dumps(self._chunk({"role": "assistant", "content": ""}))
        while text is not None:
            yield text and json.dumps(self._chunk({"content": text}))
            text = await self._next()
        if error := _outcome(turn):
            yield json.dumps(error.body())
            return
        yield json.dumps({"overridden": self._reply.overridden} | self._chunk({}, self._finish_reason()))
        if self._request.include_usage:
            yield json.dumps(self._chunk({}) | {"choices": [], "usage": self._usage()})
        yield "[DONE]"

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        usage = {"usage": None} if self._request.include_usage else {}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice], **usage}

    def _whole(self) -> Json:
        message = {"role": "assistant", "content": self._reply.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        about = {"usage": self._usage(), "overridden": self._reply.overridden}
        return {**self._head, "object": "chat.completion", "choices": [choice], **about}

    def _finish_reason(self) -> str:
        return "length" if self._reply.cut else "stop"

    def _usage(self) -> Json:
        read, written = self._reply.prompt_tokens, self._reply.completion_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _outcome(turn: asyncio.Task[ApiError | None]) -> ApiError | None:
    return ApiError(503, "stopped", "The turn was stopped.") if turn.cancelled() else turn.result()


async def _client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
