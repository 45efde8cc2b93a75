"""The process's connections. They are on a thread of their own, to outlast a reload, a chat and a loop."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, TypeVar

from tuichat.language.errors import ToolError
from tuichat.tools.mcp_client.config import Entry
from tuichat.tools.mcp_client.connection import McpConnection, SessionExpired

T = TypeVar("T")

EXIT_SECONDS = 3.0  # after that, and after an exit that runs no handlers, the watchdogs end the servers


class ServerPool:
    """Owns one connection for each server's name. Its public methods are for any other thread."""

    def __init__(self) -> None:
        self._connections: dict[str, McpConnection] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="tuichat-mcp", daemon=True).start()

    async def tools(self, entry: Entry) -> dict[str, dict[str, Any]]:
        return await self._inside(self._tools(entry))

    async def call(self, entry: Entry, name: str, arguments: dict[str, Any]) -> str:
        return await self._inside(self._call(entry, name, arguments))

    def close(self) -> None:
        wait([asyncio.run_coroutine_threadsafe(self._close(), self._loop)], EXIT_SECONDS)

    async def _inside(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _connect(self, entry: Entry) -> McpConnection:
        while (known := self._connections.get(entry.name)) and not known.closed.done():
            if known.is_usable and known.entry == entry:
                known.entry = entry  # for its timeout and its secrets
                break
            known.retire()
            await asyncio.wait([known.closed])  # first, since the old one may hold a port or a lock
        else:
            known = self._connections[entry.name] = McpConnection(entry)
        await known.ready()
        return known

    async def _tools(self, entry: Entry) -> dict[str, dict[str, Any]]:
        known = self._connections.get(entry.name)
        if (connection := await self._connect(entry)) is known:
            try:
                await connection.list_tools()
            except ToolError:  # it has hung, died or forgotten us since it was last used
                connection.retire()
                connection = await self._connect(entry)
        return connection.tools

    async def _call(self, entry: Entry, name: str, arguments: dict[str, Any]) -> str:
        with suppress(SessionExpired):
            return await (await self._connect(entry)).call(name, arguments)
        return await (await self._connect(entry)).call(name, arguments)

    async def _close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        await asyncio.gather(*(connection.closed for connection in self._connections.values()))


POOL = ServerPool()
atexit.register(POOL.close)
