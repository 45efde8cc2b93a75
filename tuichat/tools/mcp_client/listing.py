"""What a server says of its tools, made fit to record, to show and to mask by."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.calls import call
from tuichat.language.shapes.schemas import closed_object
from tuichat.language.tools import SchemaTool
from tuichat.tools.cleaning import one_line
from tuichat.tools.mcp_client.redaction import Redactor

if TYPE_CHECKING:
    from mcp import types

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


def by_name(tools: Sequence["types.Tool"], redact: Redactor) -> dict[str, "types.Tool"]:
    """A name that had to be changed never takes that of another tool."""
    own = {tool.name: tool for tool in tools}
    named: dict[str, types.Tool] = {}
    for tool in own.values():
        name = plain_name(redact(tool.name))
        while name != tool.name and (name in own or name in named):
            name += "_"
        named[name] = tool
    return named


def listed(
    server: str, name: str, tool: "types.Tool", redact: Redactor, warn: Callable[[str], None]
) -> Listed | None:
    """None if no mask can be made of its schema: it would keep a model from calling any of the others."""
    from tuichat.tools.mcp_client.schemas import standard, without_patterns  # jsonschema is slow to import

    def masked(schema: dict[str, Any]) -> Listed:
        call(SchemaTool(print, server, name, "", schema, True, 0)).describe()
        return Listed(server, name, one_line(redact(tool.description or ""), MAX_DESCRIPTION), schema)

    try:
        schema = standard(tool.input_schema, redact)
        try:
            return masked(schema)
        except ShapeError:
            loose = masked(without_patterns(schema))
    except ShapeError as error:
        reason = one_line(str(error).removeprefix(f"call({name}): "), 300)
        warn(f"{name} of the MCP server {server!r} is left out: {reason}.")
        return None
    warn(f"{name} of the MCP server {server!r} has a pattern that no mask can follow: the server checks it.")
    return loose
