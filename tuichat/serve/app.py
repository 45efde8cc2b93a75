"""The HTTP routes, behind the key and the limits."""

import asyncio
import hmac
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tuichat.serve.completion import JOURNAL_HEADER, Completion, Json
from tuichat.serve.errors import ApiError, json_response
from tuichat.serve.request import MAX_BODY, read_request
from tuichat.serve.service import Service

BODY_SECONDS = 30


def build_app(service: Service, key: str, queue: int, report: Callable[[str], None]) -> ASGIApp:
    """A web page of any origin may call it, since a browser never adds the key by itself.

    `report` gets a line of JSON for each request, but for those to /health.
    """
    return CORSMiddleware(
        _Routes(service, key, queue, report),
        allow_origins=["*"],
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=[JOURNAL_HEADER],
    )


class _Routes:
    """Owns the key, and the count of requests that run or wait."""

    def __init__(self, service: Service, key: str, queue: int, report: Callable[[str], None]) -> None:
        self._service = service
        self._key = sha256(key.encode(errors="surrogateescape")).digest()
        self._queue, self._taken = queue, 0
        self._report = report
        self._card = {
            "id": service.name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "tuichat",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), time.perf_counter()
        if request.method in ("GET", "HEAD") and scope["path"] == "/health":
            status, word = (200, "ok") if self._service.ready.is_set() else (503, "loading")
            await json_response({"status": word}, status)(scope, receive, send)
            return
        now = datetime.now(UTC).isoformat(timespec="seconds")
        line: Json = {"time": now, "conversation": None, "status": 200}
        try:
            self._check_key(request)
            await self._service.ready.wait()
            await self._route(request, send, line)
        except ApiError as error:
            line["status"] = error.status
            await error.response()(scope, receive, send)
        except ClientDisconnect:
            line["status"] = 499
        line |= {name: line.get(name, 0) for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
        self._report(json.dumps(line | {"seconds": round(time.perf_counter() - started, 3)}))

    async def _route(self, request: Request, send: Send, line: Json) -> None:
        scope, receive = request.scope, request.receive
        match request.method, scope["path"].strip("/").removeprefix("v1/").split("/"):
            case "POST", ["chat", "completions"]:
                with self._place():
                    chat_request = read_request(await _body(request), request.headers)
                    completion = Completion(self._service, chat_request)
                    await completion(scope, receive, send)
                    line |= completion.summary()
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
        if self._taken == self._service.turns_at_once + self._queue:
            raise ApiError(429, "rate_limit_exceeded", "The queue is full. Try again shortly.")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1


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
