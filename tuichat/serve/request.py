"""Reads the body of a chat completion request."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tuichat.language.generation import Think
from tuichat.language.options import DefaultOptions, phrases
from tuichat.serve.errors import ApiError
from tuichat.text import as_text

MAX_MESSAGES = 10_000
MAX_STOPS = 64
MAX_STOP_LENGTH = 1_000
_EFFORTS: dict[str, Think] = {
    "none": False,
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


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
    stop: tuple[str, ...]

    @property
    def is_front_end_task(self) -> bool:
        """Open WebUI asks for a chat's title, tags, follow-ups and search queries as if a user had."""
        text = self.message or ""
        return not (self.stream or self.history) and text.startswith("### Task:") and "<chat_history>" in text


class _ContentPart(BaseModel):
    type: str
    text: str = ""


class _ClientMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_ContentPart] | str | None = None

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


def read_request(data: bytes, conversation: str = "") -> ChatRequest:
    body = _parse(data)
    _refuse_other_forms(body)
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
        _stop_phrases(body),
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
    if body.reasoning_effort:
        if body.reasoning_effort not in _EFFORTS:
            raise _invalid(f"reasoning_effort: send one of {', '.join(_EFFORTS)}.", "reasoning_effort")
        options["think"] = _EFFORTS[body.reasoning_effort]
    return options


def _invalid(message: str, parameter: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, parameter)
