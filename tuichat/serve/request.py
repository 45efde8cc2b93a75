"""Reads the body of a chat completion request."""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tuichat.language.attachments import AttachmentError, UserMessage, as_message
from tuichat.language.generation import Think
from tuichat.language.options import DefaultOptions, phrases
from tuichat.serve.errors import ApiError
from tuichat.text import as_text

MAX_BODY = 32_000_000  # bytes
MAX_TEXT = 4_000_000  # bytes of the body, without its pictures
MAX_MESSAGES = 10_000
MAX_PICTURES = 200  # in all the messages
MAX_STOPS = 64
MAX_STOP_LENGTH = 1_000
_PICTURE = re.compile(rb";base64,[\w+/=\\]+")
_EFFORTS: dict[str, Think] = {
    "none": False,
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


@dataclass(frozen=True)
class Exchange:
    message: str | None  # None for what the assistant said before the user spoke
    reply: str
    pictures: tuple[str, ...] = ()  # the message's, as their addresses. Only a new message's are decoded

    @cached_property
    def identity(self) -> object:
        """Of its message: the same when that is sent again."""
        hashes = (hashlib.sha256(as_text(url).rpartition(",")[2].encode()) for url in self.pictures)
        return [self.message and self.message.strip(), *(one.hexdigest() for one in hashes)]


class Client(NamedTuple):
    """All that tells one client's conversations from another's, apart from their messages."""

    user: str | None
    other_users: tuple[str | None, ...]
    conversations: tuple[str | None, ...]
    cache_key: str | None  # many users may share one, so it names nobody

    @property
    def has_conversation(self) -> bool:
        return any(self.conversations)

    @property
    def is_named(self) -> bool:
        return any([self.user, *self.other_users, *self.conversations])


@dataclass(frozen=True)
class ChatRequest:
    client: Client
    history: tuple[Exchange, ...]
    last: Exchange  # it has no reply. With no message either, it asks for the greeting
    options: DefaultOptions
    stream: bool
    include_usage: bool
    stop: tuple[str, ...]

    @property
    def is_front_end_task(self) -> bool:
        """Open WebUI asks for a chat's title, tags, follow-ups and search queries as if a user had."""
        text = self.last.message or ""
        return not (self.stream or self.history) and text.startswith("### Task:") and "<chat_history>" in text


class _Address(BaseModel):
    url: str


class _ContentPart(BaseModel):
    type: str
    text: str = ""
    image_url: _Address | str = ""


class _ClientMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_ContentPart] | str | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return as_text(self.content or "")
        kinds = {"text", "refusal", "image_url"} if self.role == "user" else {"text", "refusal"}
        if any(part.type not in kinds for part in self.content):
            raise _invalid(
                "This bot reads only text and a user's pictures: send no audio or files.", "messages"
            )
        return as_text("\n".join(part.text for part in self.content if part.type != "image_url"))

    @property
    def pictures(self) -> tuple[str, ...]:
        parts = self.content if isinstance(self.content, list) else ()
        addresses = (part.image_url for part in parts if part.type == "image_url")
        return tuple(one if isinstance(one, str) else one.url for one in addresses)


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    messages: list[_ClientMessage]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = Field(None, ge=-1)  # some front ends send 0 or -1 for no limit
    max_completion_tokens: int | None = Field(None, ge=-1)
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    stop: list[str] | str | None = None
    # These promise the client a form of reply, so to ignore them would be to give a wrong one.
    response_format: dict[str, Any] | None = None
    tool_choice: dict[str, Any] | str | None = None
    function_call: dict[str, Any] | str | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None


def read_request(data: bytes, headers: Mapping[str, str]) -> ChatRequest:
    body = _parse(data)
    _refuse_other_forms(body)
    exchanges = _exchanges(body.messages)
    if sum(len(one.pictures) for one in exchanges) > MAX_PICTURES:
        raise ApiError(413, "request_too_large", f"Send at most {MAX_PICTURES} pictures.", "messages")
    if [one.role for one in body.messages if one.role in ("user", "assistant")][-1:] == ["assistant"]:
        raise _invalid("The last message must be the user's: a bot does not continue a reply.", "messages")
    users = body.safety_identifier, headers.get("x-openwebui-user-id")
    conversations = headers.get("x-conversation-id"), headers.get("x-openwebui-chat-id")
    return ChatRequest(
        Client(body.user or None, users, conversations, body.prompt_cache_key),
        tuple(exchanges[:-1]),
        exchanges[-1] if exchanges else Exchange(None, ""),
        _options(body),
        bool(body.stream),
        bool(body.stream_options and body.stream_options.include_usage),
        _stop_phrases(body),
    )


def joined(exchanges: Sequence[Exchange]) -> UserMessage:
    """Their messages as one. It decodes their pictures, which takes a while."""
    pictures = [_picture(url) for one in exchanges for url in one.pictures]
    try:
        return as_message("\n\n".join(one.message or "" for one in exchanges), pictures)
    except AttachmentError as error:
        raise ApiError(400, "invalid_image", str(error), "messages") from None


def _picture(url: str) -> bytes:
    """Always bytes: `as_message` would take text for a path, and read it."""
    with suppress(ValueError):
        if found := re.match(r"data:[^,]*;base64,", url, re.IGNORECASE):
            return b64decode("".join(url[found.end() :].split()), validate=True)
    problem = "Send a picture as a `data:` address in base64. This server fetches no URL and reads no file."
    raise ApiError(400, "invalid_image", problem, "messages")


def _parse(data: bytes) -> _Body:
    if len(data) > MAX_TEXT and len(_PICTURE.sub(b"", data)) > MAX_TEXT:
        raise ApiError(413, "request_too_large", f"Without pictures, the body may have {MAX_TEXT:,} bytes.")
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
        reason = "Input should be text or a list of parts" if "content" in place else problem["msg"]
        raise _invalid(f"{place}: {reason}.", place) from None


def _refuse_other_forms(body: _Body) -> None:
    asked = {
        "response_format": (body.response_format or {}).get("type", "text") != "text",
        "tool_choice": body.tool_choice not in (None, "none", "auto"),
        "function_call": body.function_call not in (None, "none", "auto"),
        "logprobs": body.logprobs,
        "modalities": set(body.modalities or ()) - {"text"},
    }
    for name, is_asked in asked.items():
        if is_asked:
            raise _invalid(f"{name}: a bot replies with text, in a form that its script decides.", name)


def _stop_phrases(body: _Body) -> tuple[str, ...]:
    stop = tuple(filter(None, phrases(body.stop or ())))
    if len(stop) > MAX_STOPS or any(len(phrase) > MAX_STOP_LENGTH for phrase in stop):
        raise _invalid(f"stop: send at most {MAX_STOPS} phrases of {MAX_STOP_LENGTH:,} characters.", "stop")
    return stop


def _exchanges(messages: list[_ClientMessage]) -> list[Exchange]:
    """A client's system messages are left out: the bot has its own."""
    groups: list[tuple[Exchange, list[str]]] = []
    for message in messages:
        if message.role == "user":
            groups.append((Exchange(message.text, "", message.pictures), []))
        elif message.role == "assistant":
            groups = groups or [(Exchange(None, ""), [])]
            groups[-1][1].append(message.text)
    return [replace(exchange, reply="\n".join(replies)) for exchange, replies in groups]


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
    if body.reasoning_effort:
        if body.reasoning_effort not in _EFFORTS:
            raise _invalid(f"reasoning_effort: send one of {', '.join(_EFFORTS)}.", "reasoning_effort")
        options["think"] = _EFFORTS[body.reasoning_effort]
    return options


def _invalid(message: str, parameter: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, parameter)
