"""One connection to a server, from its start to its end.

Invariants:
- One task opens and closes the SDK's client, which hangs if another task closes it.
- After a failure or a timeout it is retired: it closes for good, once the requests in flight have ended.
- Any failure is a `ToolError` with no secret in it, and with no cause that could hold one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from tuichat.language.errors import ToolError
from tuichat.language.tools import ToolTimeout
from tuichat.tools.cleaning import one_line
from tuichat.tools.mcp_client.config import Entry
from tuichat.tools.mcp_client.content import mended, text_of
from tuichat.tools.mcp_client.listing import by_name
from tuichat.tools.mcp_client.process import ServerProcess

T = TypeVar("T")

START_TIMEOUT = 30.0  # seconds, or the entry's timeout if that is longer
POLL_SECONDS = 1.0
MAX_TOOLS = 1000  # and pages of them
MAX_REASON = 500  # characters
MAX_EVENT = 32 << 20  # bytes of one streamed HTTP answer
LOG_LINES = 3

# The SDK logs what a server sent, secrets and escape sequences included.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class SessionExpired(ToolError):
    """The server has forgotten this connection, and so did not run the call."""


class McpConnection:
    """Owns a client and, over stdio, the server's process. Making it starts them."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.tools: dict[str, dict[str, Any]] = {}  # as the server wrote them, by our names for them
        self._process = None if entry.url else ServerProcess(entry)
        self._status = 0  # of the last HTTP answer
        self._in_flight = 0
        self._is_retired = False
        self._error: BaseException | None = None
        self._client: Client | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self.closed = asyncio.create_task(self._own(), context=Context())  # the caller's would hold its bot

    @property
    def is_usable(self) -> bool:
        return self._is_open and not self._is_retired

    @property
    def _is_open(self) -> bool:
        return not (self._closing.is_set() or (self._process and self._process.has_exited))

    def close(self) -> None:
        self._closing.set()

    def retire(self) -> None:
        self._is_retired = True
        if not self._in_flight:
            self.close()

    async def ready(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._failure("could not be reached" if self.entry.url else "did not start", self._error)
        return self._client

    async def list_tools(self) -> None:
        """Asks again, since a server's tools may change."""
        self.tools = await self._request("The list of tools", _all_tools)

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        if not (tool := self.tools.get(name)):
            raise ToolError(f"The MCP server {self.entry.name!r} no longer has the tool {name}.")
        result = await self._request(name, lambda client: client.call_tool(tool["name"], arguments))
        text = text_of(result, self.entry.redact)
        if result.is_error:
            raise ToolError(f"{name} failed: {text or 'the server gave no reason'}")
        return text

    async def _request(self, subject: str, send: Callable[[Client], Awaitable[T]]) -> T:
        client, seconds = await self.ready(), self.entry.timeout
        self._in_flight += 1
        try:
            async with asyncio.timeout(seconds):
                return await send(client)
        except TimeoutError:
            self.retire()
            raise ToolTimeout(f"{subject} gave no result within {seconds:g} seconds") from None
        except SessionNotFoundError:
            self.retire()
            raise SessionExpired(f"The MCP server {self.entry.name!r} has ended the session.") from None
        except Exception as error:
            if self._is_open and not isinstance(error, ConnectionClosedError):
                raise self._failure("gave an error", error) from None
            self.retire()
            if self._process or not self._is_open:  # over HTTP, one request may be all that is lost
                self.close()
                await asyncio.wait([self.closed])  # for its last words
            raise self._failure("stopped before it answered", self._error or error) from None
        finally:
            self._in_flight -= 1
            if self._is_retired:
                self.retire()

    def _failure(self, what: str, error: BaseException | None) -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):  # its message would quote a piece of the answer
            reason = "its answer does not follow the protocol"
        elif isinstance(error, httpx2.LocalProtocolError | UnicodeError | httpx2.InvalidURL):
            reason = 'its "url" or its "headers" hold what HTTP does not allow'
        elif self._process and self.closed.done() and not isinstance(error, ToolError):
            reason = ""
        else:
            reason = str(error) or type(error).__name__
        if self._status >= 400:
            reason += f" (HTTP {self._status}{': check its headers' * (self._status in (401, 403))})"
        redact = self.entry.redact
        log = redact(self._process.log) if self._process and self._closing.is_set() else ""
        lines = [one_line(line, MAX_REASON) for line in log.splitlines() if line.strip()][-LOG_LINES:]
        heading = f"The MCP server {self.entry.name!r} {what}: {one_line(redact(reason), MAX_REASON)}"
        return ToolError("\n".join([heading.rstrip(":. ") + ".", *lines]))

    async def _own(self) -> None:
        seconds = max(self.entry.timeout, START_TIMEOUT)
        transport = self._process.transport() if self._process else self._http()
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                Client(transport, cache=None, validate_tool_results=False, middleware=[mended]) as client,
            ):
                self.tools = await _all_tools(client)
                deadline.reschedule(None)
                self._client = client
                self._settled.set()
                while self._is_open:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._closing.wait(), POLL_SECONDS)
        except Exception as error:
            late = ToolError(f"it gave no answer within {seconds:g} seconds")
            self._error = late if deadline.expired() else error
        finally:
            self._closing.set()
            self._settled.set()

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = response.status_code

        url = httpx2.URL(self.entry.url)
        auth = (url.username, url.password) if url.userinfo else None
        async with (
            httpx2.AsyncClient(
                headers=self.entry.headers,
                auth=auth,
                timeout=None,
                trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),  # a proxy would only get the key
                event_hooks={"response": [note]},
            ) as http,
            streamable_http_client(
                str(url.copy_with(userinfo=b"")), http_client=http, max_sse_event_size=MAX_EVENT
            ) as streams,
        ):
            yield streams


async def _all_tools(client: Client) -> dict[str, dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursor = None
    if client.server_capabilities.tools is None:
        return {}
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += [dict(tool.meta or {}) for tool in page.tools]
        if len(tools) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return by_name(tools)
    raise ToolError(f"its list of tools is past the limit of {MAX_TOOLS:,}")
