"""`mcp`. A server's list of tools is itself a tool's result, so a replay needs no server."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from tuichat.evaluation.kept import HOUSEKEEPING
from tuichat.language.errors import ToolError
from tuichat.language.events import Notice
from tuichat.language.scope import current_scope
from tuichat.language.tools import LISTING, SchemaTool, Tool, progress, told_apart, tool
from tuichat.threads import Job, in_thread
from tuichat.tools.cleaning import one_line
from tuichat.tools.mcp_client.config import MAX_TIMEOUT, Entry, McpConfig
from tuichat.tools.mcp_client.listing import Listed, listed, plain_name

if TYPE_CHECKING:
    from tuichat.tools.mcp_client.pool import ServerPool

TIMEOUT = 4 * MAX_TIMEOUT  # never reached: each start and each request has the shorter time of its entry


async def mcp(server: str | None = None, only: Iterable[str] | None = None) -> list[Tool]:
    """The tools of a server in `mcp.json`, or of all that work. `only` names those that are wanted."""
    names = None if only is None else sorted(map(plain_name, [only] if isinstance(only, str) else only))
    found = await _list_tools(server, names)
    entries: dict[str, Entry] = {}
    for name in {one.server for one in found}:
        with suppress(ToolError):  # a replay and a case need no settings
            entries[name] = McpConfig().entry(name)
    tools = [_server_tool(one, _only_reads(one, entries.get(one.server))) for one in found]
    return list(told_apart([one.qualified() if one.name in HOUSEKEEPING else one for one in tools]))


@tool(name=LISTING, read_only=True, timeout=TIMEOUT)
async def _list_tools(server: str | None = None, only: list[str] | None = None) -> list[Listed]:
    config = McpConfig()
    servers = config.names if server is None else [server]
    if not servers:
        raise config.missing()
    progress(f"Starting {one_line(', '.join(servers), 60)}")
    lists = await asyncio.gather(*(_offered(config, name) for name in servers), return_exceptions=True)
    failures = [str(error) for error in lists if isinstance(error, BaseException)]
    if len(failures) == len(servers):
        raise ToolError("\n".join(failures))
    offered = [one for tools in lists if not isinstance(tools, BaseException) for one in tools]
    if unknown := set(only or ()) - {name for _, name, _ in offered}:
        problem = f"There is no MCP tool {', '.join(sorted(unknown))}."
        raise ToolError(f"{problem} There are: {one_line(', '.join(name for _, name, _ in offered), 500)}.")
    wanted = [(entry, name, written) for entry, name, written in offered if only is None or name in only]
    found = await in_thread(lambda job: [listed(*one, failures.append) for one in wanted])
    if emit := current_scope().emit:
        for text in failures:
            emit(Notice(text, warning=True))
    return [one for one in found if one]


async def _offered(config: McpConfig, server: str) -> list[tuple[Entry, str, dict[str, Any]]]:
    entry = config.entry(server)
    return [(entry, name, written) for name, written in (await (await _pool()).tools(entry)).items()]


async def _pool() -> "ServerPool":
    def load(job: Job) -> "ServerPool":
        from tuichat.tools.mcp_client.pool import POOL  # the SDK takes a second to import

        return POOL

    return await in_thread(load)


def _only_reads(one: Listed, entry: Entry | None) -> bool:
    return entry is not None and one.name in map(plain_name, entry.read_only)


def _server_tool(one: Listed, read_only: bool) -> SchemaTool:
    async def send(**arguments: Any) -> str:
        entry = McpConfig().entry(one.server)  # at each call, so that an edit of it restarts the server
        if read_only and not _only_reads(one, entry):
            raise ToolError(f'{one.name} did not run: it has left "readOnly". Start a new conversation.')
        return await (await _pool()).call(entry, one.name, to_jsonable_python(arguments))

    return SchemaTool(send, plain_name(one.server), one.name, one.description, one.schema, read_only, TIMEOUT)
