"""The HTTP routes, behind the key and the limits."""

import asyncio
import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tuichat.serve.completion import JOURNAL_HEADER, Completion
from tuichat.serve.errors import ApiError, json_response
from tuichat.serve.request import read_request
from tuichat.serve.service import Service

MAX_BODY = 4_000_000  # bytes
BODY_SECONDS = 30
CONVERSATION_HEADERS = ("x-conversation-id", "x-openwebui-chat-id")


def build_app(service: Service, key: str, queue: int) -> ASGIApp:
    """A web page of any origin may call it, since a browser never adds the key by itself."""
    return CORSMiddleware(
        _Routes(service, key, queue),
        allow_origins=["*"],
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=[JOURNAL_HEADER],
    )


class _Routes:
    """Owns the key, and the count of free places for requests."""

    def __init__(self, service: Service, key: str, queue: int) -> None:
        self._service = service
        self._key = sha256(key.encode(errors="surrogateescape")).digest()
        self._places = service.turns_at_once + queue
        self._card = {
            "id": service.name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "tuichat",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_key(request)
            await self._route(request, send)
        except ApiError as error:
            await error.response()(scope, receive, send)
        except ClientDisconnect:
            return

    async def _route(self, request: Request, send: Send) -> None:
        scope, receive = request.scope, request.receive
        match request.method, scope["path"].strip("/").removeprefix("v1/").split("/"):
            case "POST", ["chat", "completions"]:
                with self._place():
                    named = [request.headers.get(name, "") for name in CONVERSATION_HEADERS]
                    chat_request = read_request(await _body(request), "\n".join(named))
                    await Completion(self._service, chat_request)(scope, receive, send)
            case "GET", ["models"]:
                await json_response({"object": "list", "data": [self._card]})(scope, receive, send)
            case "GET", ["models", self._service.name]:
                await json_response(self._card)(scope, receive, send)
            case "GET", ["models", *_]:
                raise ApiError(404, "model_not_found", f"The only model here is {self._service.name!r}.")
            case _:
                raise ApiError(
                    404, "unknown_url", "This server has POST /v1/chat/completions and GET /v1/models."
                )

    def _check_key(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        given = sha256(key.strip().encode("latin-1")).digest()  # digests, so that not even its length shows
        if not hmac.compare_digest(given, self._key) or scheme.lower() != "bearer":
            raise ApiError(401, "invalid_api_key", "Send this server's key as `Authorization: Bearer KEY`.")

    @contextmanager
    def _place(self) -> Iterator[None]:
        """Taken before the body is read, so that the bodies in memory are bounded too."""
        if not self._places:
            raise ApiError(429, "rate_limit_exceeded", "The queue is full. Try again shortly.")
        self._places -= 1
        try:
            yield
        finally:
            self._places += 1


async def _body(request: Request) -> bytes:
    too_large = ApiError(413, "request_too_large", f"The body may have at most {MAX_BODY:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, "request_timeout", f"The body did not arrive within {BODY_SECONDS} s.") from None
    return bytes(body)
