"""Reads the body of a chat completion request."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tuichat.language.options import DefaultOptions
from tuichat.serve.errors import ApiError
from tuichat.text import as_text

MAX_MESSAGES = 10_000


class Exchange(NamedTuple):
    message: str | None  # None for what the assistant said before the user spoke
    reply: str


@dataclass(frozen=True)
class ChatRequest:
    client: str  # all that tells one client's conversations from another's, apart from their messages
    history: tuple[Exchange, ...]
    message: str | None  # None asks for the greeting
    options: DefaultOptions
    stream: bool
    include_usage: bool


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_Part] | str | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return as_text(self.content or "")
        if any(part.type not in ("text", "refusal") for part in self.content):
            raise _invalid("This bot reads only text: send no images, audio or files.", "messages")
        return as_text("\n".join(part.text for part in self.content))


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=-1)  # some front ends send 0 or -1 for no limit
    max_completion_tokens: int | None = Field(None, ge=-1)
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None


def read_request(data: bytes, conversation: str = "") -> ChatRequest:
    body = _parse(data)
    exchanges = _exchanges(body.messages)
    message = None
    if exchanges:
        if next(one for one in reversed(body.messages) if one.role in ("user", "assistant")).role != "user":
            raise _invalid(
                "The last message must be the user's: a bot does not continue a reply.", "messages"
            )
        message = exchanges.pop().message
    return ChatRequest(
        json.dumps([conversation, body.user, body.safety_identifier, body.prompt_cache_key]),
        tuple(exchanges),
        message,
        _options(body),
        bool(body.stream),
        bool(body.stream_options and body.stream_options.include_usage),
    )


def _parse(data: bytes) -> _Body:
    try:
        value = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise _invalid("The body must be a JSON object, in UTF-8.")
    if isinstance(value.get("messages"), list) and len(value["messages"]) > MAX_MESSAGES:
        raise ApiError(413, "request_too_large", f"Send at most {MAX_MESSAGES:,} messages.", "messages")
    try:
        return _Body.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:3]))
        reason = "Input should be text or a list of text parts" if "content" in place else problem["msg"]
        raise _invalid(f"{place}: {reason}.", place) from None


def _exchanges(messages: list[_Message]) -> list[Exchange]:
    """A client's system messages are left out: the bot has its own."""
    groups: list[tuple[str | None, list[str]]] = []
    for message in messages:
        if message.role == "user":
            groups.append((message.text, []))
        elif message.role == "assistant":
            groups = groups or [(None, [])]
            groups[-1][1].append(message.text)
    return [Exchange(message, "\n".join(replies)) for message, replies in groups]


def _options(body: _Body) -> DefaultOptions:
    options = DefaultOptions()
    if body.temperature is not None:
        options["temperature"] = body.temperature
    if body.top_p is not None:
        options["top_p"] = body.top_p
    if body.seed is not None and body.seed != -1:  # which llama.cpp's front ends send for none
        options["seed"] = body.seed % 2**32
    if (limit := body.max_completion_tokens or body.max_tokens or 0) > 0:
        options["max_tokens"] = limit
    return options


def _invalid(message: str, parameter: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, parameter)
