"""Ollama's own chat API, read as if it were OpenAI's.

Its copy of OpenAI's API cannot switch off its repeat penalty, which counts the prompt: a model that is to
copy 48,500 writes 48000. Nor can it keep Ollama from dropping messages.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from tuichat.language.errors import ModelError
from tuichat.models.remote.connection import BadRequest, Connection, TransientError
from tuichat.models.remote.dialects import OLLAMA, Json

_OPTIONS = (*OLLAMA.sampling.values(), OLLAMA.max_tokens)
_BAD_SCHEMA = re.compile("(in|for) format|runner has unexpectedly stopped")  # each comes as a 500
_PAUSE_SECONDS = 0.03
_LAST_CHUNK_SECONDS = 5.0


async def hanging_up_gently(stream: AsyncGenerator[Json], limit: int) -> AsyncGenerator[Json]:
    """Ollama 0.24 blocks the model for good if a client hangs up on one chunk while the next is ready.

    The last chunk follows the last token at once, so that one is waited for. Elsewhere a pause is enough to
    let a backlog out.
    """
    async with aclosing(stream):
        async for chunk in stream:
            limit -= 1
            try:
                yield chunk
            except GeneratorExit:
                with suppress(TimeoutError, ModelError):
                    async with asyncio.timeout(_PAUSE_SECONDS if limit > 0 else _LAST_CHUNK_SECONDS):
                        async for _ in stream:
                            pass
                raise


async def chunks(connection: Connection, body: Json) -> AsyncGenerator[Json]:
    own = {name: value for name, value in body.items() if name not in (*_OPTIONS, "stream_options")}
    own |= {"options": {name: body[name] for name in _OPTIONS if name in body}, "truncate": False}
    own["messages"] = list(map(_as_message, body["messages"]))
    try:
        async with aclosing(connection.stream("/api/chat", own, prefix=b"")) as lines:
            async for line in lines:
                yield _as_chunk(line)
    except TransientError as failure:
        if "format" in body and _BAD_SCHEMA.search(str(failure)):
            raise BadRequest(str(failure), "it could not compile the schema") from None
        if "repeat limit" not in str(failure):  # for which older versions just end the stream
            raise


def _as_message(message: Json) -> Json:
    if message["role"] == "tool":
        return {**message, "tool_name": message["name"]}
    if isinstance(parts := message["content"], str):
        return message
    images = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    return {**message, "content": "".join(part.get("text", "") for part in parts), "images": images}


def _as_chunk(line: Json) -> Json:
    message = line.get("message", {})
    calls = [{**call, "id": secrets.token_hex()} for call in message.get("tool_calls") or ()]  # each is whole
    choice = {
        "delta": {
            "content": message.get("content"),
            "reasoning": message.get("thinking"),
            "tool_calls": calls,
        },
        "finish_reason": line.get("done_reason"),
        "logprobs": {"content": line.get("logprobs")},
    }
    usage = {"prompt_tokens": line.get("prompt_eval_count"), "completion_tokens": line.get("eval_count")}
    return {"choices": [choice], "usage": usage if line.get("done") else None}
