"""What a server says of its tools, made fit to record, to show and to mask by."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.calls import call
from tuichat.language.shapes.schemas import closed_object
from tuichat.language.tools import SchemaTool
from tuichat.tools.cleaning import one_line
from tuichat.tools.mcp_client.config import Entry

MAX_NAME = 128  # characters, as the protocol has it
MAX_DESCRIPTION = 1000


@dataclass(frozen=True)
class Listed:
    """One tool, as it is recorded. Whether it only reads is for the settings to say, never for a record."""

    server: str
    name: str
    description: str = ""
    schema: dict[str, Any] = field(default_factory=lambda: closed_object({}))


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:MAX_NAME] or "_"


def by_name(tools: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A name that had to be changed never takes that of another tool."""
    own = {tool["name"]: tool for tool in tools}
    named: dict[str, dict[str, Any]] = {}
    for written, tool in own.items():
        name = plain_name(written)
        while name != written and (name in own or name in named):
            name += "_"
        named[name] = tool
    return named


def listed(entry: Entry, name: str, tool: dict[str, Any], warn: Callable[[str], None]) -> Listed | None:
    """None if no mask can be made of its schema: it would keep a model from calling any of the others."""
    from tuichat.tools.mcp_client.schemas import standard, without_patterns  # jsonschema is slow to import

    subject = f"{name} of the MCP server {entry.name!r}"
    description = one_line(entry.redact(str(tool.get("description") or "")), MAX_DESCRIPTION)

    def masked(schema: dict[str, Any]) -> Listed:
        call(SchemaTool(print, entry.name, name, "", schema, True, 0)).describe()
        return Listed(entry.name, name, description, schema)

    try:
        schema = standard(tool.get("inputSchema") or {}, entry.redact.tokens)
        with suppress(ShapeError):
            return masked(schema)
        loose = masked(without_patterns(schema))
    except ShapeError as error:
        reason = one_line(entry.redact(str(error)).removeprefix(f"call({name}): "), 300)
        warn(f"{subject} is left out: {reason}.")
        return None
    warn(f"{subject} has a pattern that no mask can follow: the server checks it.")
    return loose
