"""Errors in OpenAI's shape.

A bot's error may quote its prompt, a hidden value or a tool's arguments, so a client is told only its kind.
"""

import json
from typing import Any

from starlette.responses import Response

from tuichat.language import errors
from tuichat.runtime.window import CannotSee

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_NO_RETRY = {"x-should-retry": "false"}  # or the openai client would run a failed turn twice more
_SEE_LOG = "The server's log has the cause."
_KINDS: tuple[tuple[type[Exception], int, str, str], ...] = (
    (errors.ChatEnded, 400, "conversation_ended", "The bot has ended this conversation. Start a new one."),
    (errors.ContextError, 400, "context_length_exceeded", "The text does not fit in the model's context."),
    (CannotSee, 400, "model_cannot_see", "This bot's model cannot see pictures. Send only text."),
    (errors.Denied, 403, "tool_refused", "The bot wanted an action that needs approval."),
    (errors.ConstraintError, 500, "constraint_failed", f"The model wrote nothing of use. {_SEE_LOG}"),
    (errors.ToolError, 500, "tool_failed", f"One of the bot's tools failed. {_SEE_LOG}"),
    (errors.ModelError, 502, "model_failed", f"The model failed. {_SEE_LOG}"),
    (errors.HistoryError, 503, "history_failed", f"The conversation cannot be stored or read. {_SEE_LOG}"),
)


class Repeated(errors.TuichatError):
    """An effect would be a repeat, and no recorded result can stand for it."""

    def __init__(self, tool: str, reason: str) -> None:
        self.public = f"An earlier request began this or a like action, and {reason}."
        super().__init__(f"{tool} did not run. {self.public}")


def json_response(body: dict[str, Any], status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.parameter = parameter

    @classmethod
    def of(cls, error: BaseException) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, Repeated):
            return cls(409, "effect_conflict", error.public)
        for kind, status, code, message in _KINDS:
            if isinstance(error, kind):
                return cls(status, code, message)
        return cls(500, "bot_failed", f"The bot failed. {_SEE_LOG}")

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.parameter, "code": self.code}}

    def response(self) -> Response:
        return json_response(self.body(), self.status, _HEADERS.get(self.status, _NO_RETRY))
