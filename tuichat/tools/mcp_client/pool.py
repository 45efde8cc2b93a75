"""The process's connections. They are on a thread of their own, to outlast a reload, a chat and a loop."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from concurrent.futures import wait
from typing import Any, TypeVar

from mcp import types

from tuichat.language.errors import ToolError
from tuichat.tools.mcp_client.config import Entry
from tuichat.tools.mcp_client.connection import Connection, SessionExpired
from tuichat.tools.mcp_client.listing import by_name
from tuichat.tools.mcp_client.redaction import Redactor

T = TypeVar("T")

EXIT_SECONDS = 3.0  # after that, and after an exit that runs no handlers, the watchdogs end the servers


class ServerPool:
    """Owns one connection for each server's name. Its public methods are for any other thread."""

    def __init__(self) -> None:
        self._connections: dict[str, Connection] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="tuichat-mcp", daemon=True).start()

    async def start(self, entry: Entry, redact: Redactor) -> None:
        await self._inside(self._connect(entry, redact))

    async def tools(self, entry: Entry, redact: Redactor) -> dict[str, types.Tool]:
        return await self._inside(self._tools(entry, redact))

    async def call(self, entry: Entry, redact: Redactor, name: str, arguments: dict[str, Any]) -> str:
        return await self._inside(self._call(entry, redact, name, arguments))

    async def drop(self, server: str) -> None:
        await self._inside(self._close([server]))

    def close(self) -> None:
        closing = asyncio.run_coroutine_threadsafe(self._close(list(self._connections)), self._loop)
        wait([closing], EXIT_SECONDS)

    async def _inside(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _connect(self, entry: Entry, redact: Redactor) -> Connection:
        while (known := self._connections.get(entry.name)) and not (known.is_usable and known.entry == entry):
            await self._close([entry.name])  # first, since the old one may hold a port or a lock
        connection = self._connections[entry.name] = known or Connection(entry, redact)
        connection.redact = redact
        await connection.ready()
        return connection

    async def _tools(self, entry: Entry, redact: Redactor) -> dict[str, types.Tool]:
        is_new = entry.name not in self._connections
        connection = await self._connect(entry, redact)
        try:
            async with asyncio.timeout(entry.timeout):
                return by_name(connection.tools if is_new else await connection.list_tools(), redact)
        except (TimeoutError, ToolError):  # it has hung, died or forgotten us since it was last used
            connection.close()
        return by_name((await self._connect(entry, redact)).tools, redact)

    async def _call(self, entry: Entry, redact: Redactor, name: str, arguments: dict[str, Any]) -> str:
        async def send() -> tuple[str, bool]:
            connection = await self._connect(entry, redact)
            if not (tool := by_name(connection.tools, redact).get(name)):
                raise ToolError(f"The MCP server {entry.name!r} no longer has the tool {name}.")
            return await connection.call(tool.name, arguments)

        try:
            text, is_error = await send()
        except SessionExpired:
            text, is_error = await send()
        if is_error:
            raise ToolError(f"{name} failed: {text or 'the server gave no reason'}")
        return text

    async def _close(self, servers: list[str]) -> None:
        closing = {name: self._connections[name] for name in servers if name in self._connections}
        for connection in closing.values():
            connection.close()
        for name, connection in closing.items():
            await asyncio.wait([connection.closed])
            if self._connections.get(name) is connection:
                del self._connections[name]


POOL = ServerPool()
atexit.register(POOL.close)
