"""`mcp`. A server's list of tools is itself a tool's result, so a replay needs no server."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from tuichat.evaluation.kept import HOUSEKEEPING
from tuichat.language.errors import ToolError
from tuichat.language.events import Notice
from tuichat.language.scope import current_scope
from tuichat.language.tools import (
    DEFAULT_TIMEOUT,
    LISTING,
    SchemaTool,
    Tool,
    ToolTimeout,
    progress,
    told_apart,
    tool,
)
from tuichat.threads import Job, in_thread
from tuichat.tools.cleaning import one_line
from tuichat.tools.mcp_client.config import MAX_TIMEOUT, Config, Entry
from tuichat.tools.mcp_client.listing import Listed, listed, plain_name
from tuichat.tools.mcp_client.redaction import Redactor

if TYPE_CHECKING:
    from tuichat.tools.mcp_client.pool import ServerPool


async def mcp(server: str | None = None, only: Iterable[str] | None = None) -> list[Tool]:
    """The tools of a server in `mcp.json`, or of all that work. `only` names those that are wanted."""
    names = None if only is None else sorted(map(plain_name, [only] if isinstance(only, str) else only))
    found = await _list_tools(server, names)
    entries: dict[str, Entry] = {}
    with suppress(ToolError):  # a replay and a case need no settings
        entries = {entry.name: entry for entry in Config().usable()}
    tools = [_ServerTool(one, entries.get(one.server)) for one in found]
    return list(told_apart([one.qualified() if one.name in HOUSEKEEPING else one for one in tools]))


@tool(name=LISTING, read_only=True, timeout=3 * MAX_TIMEOUT)  # each server has its own, shorter time
async def _list_tools(server: str | None = None, only: list[str] | None = None) -> list[Listed]:
    config = Config()
    servers = config.names if server is None else [server]
    if not servers:
        raise config.missing()
    progress(f"Starting {one_line(', '.join(servers), 60)}")
    lists = await asyncio.gather(*(_offered(config, name) for name in servers), return_exceptions=True)
    failures = [str(error) for error in lists if isinstance(error, BaseException)]
    if len(failures) == len(servers):
        raise ToolError("\n".join(failures))
    offered = [one for tools in lists if not isinstance(tools, BaseException) for one in tools]
    if unknown := set(only or ()) - {name for name, _ in offered}:
        problem = f"There is no MCP tool {', '.join(sorted(unknown))}."
        raise ToolError(f"{problem} There are: {one_line(', '.join(name for name, _ in offered), 500)}.")
    wanted = [read for name, read in offered if only is None or name in only]
    found = await in_thread(lambda job: [read(failures.append) for read in wanted])
    if emit := current_scope().emit:
        for text in failures:
            emit(Notice(text, warning=True))
    return [one for one in found if one]


async def _offered(config: Config, server: str) -> list[tuple[str, Callable[..., Listed | None]]]:
    entry, redact = config.entry(server), Redactor(config)
    tools = await (await _pool()).tools(entry, redact)
    return [(name, partial(listed, server, name, one, redact)) for name, one in tools.items()]


async def _pool() -> "ServerPool":
    def load(job: Job) -> "ServerPool":
        from tuichat.tools.mcp_client.pool import POOL  # the SDK takes a second to import

        return POOL

    return await in_thread(load)


class _ServerTool(SchemaTool):
    """Reads the settings at each call, so that an edit of its entry restarts the server."""

    def __init__(self, listed: Listed, entry: Entry | None) -> None:
        self._listed = listed
        read_only, timeout = self._only_reads(entry), entry.timeout if entry else DEFAULT_TIMEOUT
        super().__init__(
            _sender(listed), plain_name(listed.server), listed.name, listed.description, listed.schema,
            read_only, timeout,
        )  # fmt: skip

    def _only_reads(self, entry: Entry | None) -> bool:
        return entry is not None and self._listed.name in map(plain_name, entry.read_only)

    async def run(self, arguments: inspect.BoundArguments, stub: Callable[..., Any] | None = None) -> Any:
        if stub:
            return await super().run(arguments, stub)
        config = Config()
        entry, pool = config.entry(self._listed.server), await _pool()
        if self.read_only and not self._only_reads(entry):
            raise ToolError(f'{self.name} did not run: it has left "readOnly". Start a new conversation.')
        await pool.start(entry, Redactor(config))  # which has a time limit of its own
        try:
            return await super().run(arguments)
        except ToolTimeout:
            await pool.drop(entry.name)
            raise


def _sender(listed: Listed) -> Callable[..., Any]:
    async def send(**arguments: Any) -> str:
        config, pool = Config(), await _pool()
        entry, redact = config.entry(listed.server), Redactor(config)
        return await pool.call(entry, redact, listed.name, to_jsonable_python(arguments))

    return send
