"""The link to one server: its key, timeouts, retries and errors.

Invariants:
- The only credential that is sent is the one that the entry names, and it goes to the entry's host alone.
- No error holds that key or the URL's query, even where the server repeats them.
"""

import asyncio
import json
import os
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2

from tuichat.language.errors import ContextError, ModelError
from tuichat.models.remote.dialects import Json
from tuichat.models.store.catalogue import RemoteEntry

T = TypeVar("T")

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 300.0  # a server on a CPU says nothing while it reads a long prompt
RETRY_PAUSES = (0.5, 2.0)
LONGEST_PAUSE = 30.0

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|prompt is too long", re.IGNORECASE
)
# What llama-server and Ollama report with status 500, though it would only happen again.
_UNABLE = re.compile(r"\btools?\b|failed to parse|image input", re.IGNORECASE)


class BadRequest(ModelError):
    """The server will not take this request as it stands. `reason` is in the server's words."""

    def __init__(self, message: str, reason: str = "", parameter: object = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.parameter = parameter


class Unauthorized(ModelError):
    """The key is missing or wrong, or is not for this path."""


class TransientError(ModelError):
    """A failure that a retry may mend."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


class Connection:
    """Owns the HTTP client and the key.

    A path that starts with a slash is the server's own; any other is below the entry's URL.
    """

    def __init__(self, name: str, entry: RemoteEntry) -> None:
        url = urlsplit(entry.url)
        self.host = url.netloc.rpartition("@")[2]
        self.model = entry.model
        self.where = name if self.host in name else f"{name} at {self.host}"
        self._key_variable = entry.api_key_env
        self._key = _read_key(name, entry.api_key_env)
        self._query = dict(parse_qsl(url.query))
        self._base = f"{url.scheme}://{self.host}{url.path.rstrip('/')}"
        self._client = httpx2.AsyncClient(
            headers={"authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            trust_env=url.hostname not in ("localhost", "127.0.0.1", "::1"),  # a proxy cannot reach these
        )

    async def get(self, path: str, **query: str) -> Json:
        return await retrying(lambda: self._json(path, None, query))

    async def post(self, path: str, body: Json) -> Json:
        return await retrying(lambda: self._json(path, body, {}))

    async def _json(self, path: str, body: Json | None, query: Json) -> Json:
        async with self._response(path, body, query) as response, asyncio.timeout(SILENCE_SECONDS):
            answer = json.loads(await response.aread())
            if not isinstance(answer, dict):
                raise ValueError
            return answer

    async def stream(self, path: str, body: Json, prefix: bytes = b"data:") -> AsyncGenerator[Json]:
        """The object on each line that has `prefix`. Closing this hangs up, which stops the server's work."""
        async with self._response(path, body, {}) as response, aclosing(_lines(response, prefix)) as lines:
            while True:
                async with asyncio.timeout(SILENCE_SECONDS):  # keep-alive comments do not count
                    line = await anext(lines, b"[DONE]")
                if line == b"[DONE]" or not isinstance(chunk := json.loads(line), dict):
                    return
                if chunk.get("error"):
                    raise self._failure(chunk)
                yield chunk

    @asynccontextmanager
    async def _response(self, path: str, body: Json | None, query: Json) -> AsyncIterator[httpx2.Response]:
        """One try. Any failure of the request, or in reading its response, becomes a `ModelError`."""
        url = self._base.removesuffix("/v1") + path if path.startswith("/") else f"{self._base}/{path}"
        method, sent = ("GET", None) if body is None else ("POST", {"model": self.model, **body})
        seconds = CONNECT_SECONDS if body is None else self._client.timeout
        try:
            async with self._client.stream(
                method, url, json=sent, params=self._query | query, timeout=seconds
            ) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._failure(response.text or response.reason_phrase, response)
                yield response
        except (httpx2.TimeoutException, TimeoutError):
            raise ModelError(f"{self.where} did not answer in time. Check that it is well.") from None
        except (httpx2.RequestError, httpx2.InvalidURL, OSError) as error:
            cause = self.without_secrets(str(error)) or "the connection was lost"
            raise TransientError(
                f"Cannot reach {self.where}: {cause}. Check the server and the url."
            ) from None
        except ValueError:
            raise BadRequest(
                f"{self.where} did not answer in JSON. Check the url: most end in /v1."
            ) from None

    def _failure(self, body: object, response: httpx2.Response | None = None) -> ModelError:
        errors = list(_nested_errors(body))
        messages = (error.get("message") or error.get("detail") for error in errors)
        reason = self.without_secrets(": ".join(str(text) for text in messages if text) or str(errors[-1]))
        # Within a stream, an error's code is the only status there is.
        codes = (error["code"] for error in errors if isinstance(error.get("code"), int))
        status = response.status_code if response else next(codes, 500)
        said = f"{self.where} answered {status}: {reason}"
        if status == 401:  # the reason may quote a part of the key
            if self._key_variable:
                return Unauthorized(f"{self.where} refused the key in {self._key_variable}. Check its value.")
            return Unauthorized(
                f"{self.where} wants a key: name its variable in api_key_env, in an entry of models.toml."
            )
        if status < 400:
            return ModelError(f"{self.where} redirects elsewhere. Put the final address in the entry's url.")
        if _TOO_LONG.search(reason) and status != 429:
            return ContextError(f"{said} Shorten the text, or set `context` in the model's entry.")
        is_refusal = status == 501 or is_about_roles(reason) or _UNABLE.search(reason)
        if status in (408, 409, 429) or (status >= 500 and not is_refusal):
            pause = response.headers.get("retry-after", "") if response else ""
            return TransientError(said, float(pause) if pause.replace(".", "", 1).isdecimal() else 0)
        hint = " Check the entry's model, and its url: most end in /v1." if status == 404 else ""
        return BadRequest(said + hint, reason, errors[-1].get("param"))

    def without_secrets(self, text: str) -> str:
        for secret in filter(None, (self._key, *self._query.values())):
            text = text.replace(secret, "[hidden]").replace(quote(secret, safe=""), "[hidden]")
        return " ".join(text.split())[:400]

    async def close(self) -> None:
        await self._client.aclose()


async def _lines(response: httpx2.Response, prefix: bytes) -> AsyncGenerator[bytes]:
    """Split as bytes: `aiter_lines` would also split at a U+2028 in the model's text."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(prefix) and (payload := line.removeprefix(prefix).strip()):
                yield payload


def _nested_errors(error: Any) -> Iterator[Json]:
    """The outermost first. A gateway has its provider's whole response in `metadata.raw`."""
    with suppress(TypeError, ValueError, RecursionError):
        error = json.loads(error)
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        error = {"message": error}
    yield error
    metadata = error.get("metadata")
    if inner := error.get("error") or (isinstance(metadata, dict) and metadata.get("raw")):
        yield from _nested_errors(inner)


async def retrying(attempt: Callable[[], Awaitable[T]], may_retry: Callable[[], bool] = lambda: True) -> T:
    for pause in RETRY_PAUSES:
        try:
            return await attempt()
        except TransientError as failure:
            if failure.pause > LONGEST_PAUSE or not may_retry():
                raise
            await asyncio.sleep(max(failure.pause, pause * random.uniform(0.5, 1)))
    return await attempt()


def is_about_roles(reason: str) -> bool:
    """Is this a chat template's complaint? llama-server reports those with status 500."""
    return bool(re.search(r"\broles?\b|alternat|system message|user query|jinja", reason, re.IGNORECASE))


def _read_key(name: str, variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    # The name is not repeated unless it looks like one: some keys would pass for a variable's name.
    shown = variable if variable.isupper() else "the variable that api_key_env names"
    if not key:
        raise ModelError(f"{name} takes its key from the environment: set {shown}.")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"The key of {name} has a line break or a character outside ASCII: check {shown}.")
    return key
