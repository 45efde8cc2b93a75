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
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2
import openai

from tuichat.language.errors import ContextError, ModelError
from tuichat.models.remote.dialects import Json
from tuichat.models.store.catalogue import RemoteEntry

T = TypeVar("T")

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 300.0  # a server on a CPU says nothing while it reads a long prompt
RETRY_PAUSES = (0.5, 2.0)
LONGEST_PAUSE = 30.0

# The openai client adds others from the environment, which were meant for OpenAI.
_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}
_TOO_LONG = re.compile(r"context[ _](length|size|window)|maximum model length", re.IGNORECASE)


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
        self._client = openai.AsyncOpenAI(
            api_key="set by _sign",
            base_url=self._base,
            max_retries=0,  # its own would not cover a stream that breaks, and would repeat a long wait
            timeout=openai.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                trust_env=url.hostname not in ("localhost", "127.0.0.1", "::1"),  # a proxy cannot reach these
                event_hooks={"request": [self._sign]},
            ),
        )

    async def _sign(self, request: Any) -> None:
        for header in set(request.headers) - _HEADERS:
            del request.headers[header]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def get(self, path: str, **query: str) -> Json:
        return await self._json(self._client.get, path, params=self._query | query, timeout=CONNECT_SECONDS)

    async def post(self, path: str, body: Json) -> Json:
        send = partial(self._client.post, body={"model": self.model, **body})
        return await self._json(send, path, params=self._query)

    async def _json(self, send: Callable[..., Awaitable[object]], path: str, **options: object) -> Json:
        async def once() -> Json:
            with self._translating_errors():
                async with asyncio.timeout(SILENCE_SECONDS):
                    answer = await send(self._url(path), cast_to=object, options=options)
                if not isinstance(answer, dict):
                    raise ValueError
            return answer

        return await retrying(once)

    async def stream(self, path: str, body: Json) -> AsyncGenerator[Json]:
        """One try. Closing it closes the connection, which is how a server is told to stop."""
        with self._translating_errors():
            stream = await self._client.post(
                self._url(path),
                cast_to=object,
                body={"model": self.model, **body, "stream": True},
                options={"params": self._query},
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                while True:
                    async with asyncio.timeout(SILENCE_SECONDS):  # keep-alive comments do not count
                        chunk = await anext(stream, None)
                    if not isinstance(chunk, dict):
                        return
                    yield chunk

    async def lines(self, path: str, body: Json) -> AsyncGenerator[Json]:
        """Like `stream`, for a reply that has an object on each line."""
        with self._translating_errors():
            response = await self._client.post(
                self._url(path),
                cast_to=httpx2.Response,
                body={"model": self.model, **body},
                options={"params": self._query},
                stream=True,
            )
            async with aclosing(response):
                async for line in response.aiter_lines():
                    yield dict(json.loads(line))

    def _url(self, path: str) -> str:
        return self._base.removesuffix("/v1") + path if path.startswith("/") else f"{self._base}/{path}"

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (openai.APITimeoutError, httpx2.TimeoutException, TimeoutError):
            raise ModelError(f"{self.where} did not answer in time. Check that it is well.") from None
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            cause = self.without_secrets(str(error.__cause__ or "")) or "the connection was lost"
            raise TransientError(
                f"Cannot reach {self.where}: {cause}. Check the server and the url."
            ) from None
        except openai.APIError as error:
            raise self._failure(error) from None
        except ValueError:
            raise BadRequest(
                f"{self.where} did not answer in JSON. Check the url: most end in /v1."
            ) from None

    def _failure(self, error: openai.APIError) -> ModelError:
        body: Json = error.body if isinstance(error.body, dict) else {"message": error.body}
        reason = self.without_secrets(str(body.get("message") or body.get("detail") or error.message))
        response = error.response if isinstance(error, openai.APIStatusError) else None
        code = body.get("code")  # within a stream, this is the only status there is
        status = response.status_code if response else code if isinstance(code, int) else 500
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
        if status in (408, 409, 429) or (status >= 500 and status != 501 and not is_about_roles(reason)):
            pause = response.headers.get("retry-after", "") if response else ""
            return TransientError(said, float(pause) if pause.replace(".", "", 1).isdecimal() else 0)
        hint = " Check the entry's model, and its url: most end in /v1." if status == 404 else ""
        return BadRequest(said + hint, reason, body.get("param"))

    def without_secrets(self, text: str) -> str:
        for secret in filter(None, (self._key, *self._query.values())):
            text = text.replace(secret, "[hidden]").replace(quote(secret, safe=""), "[hidden]")
        return " ".join(text.split())[:400]

    async def close(self) -> None:
        await self._client.close()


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
