"""Uses the tools of your MCP servers, one call after another, until it can answer."""

from pathlib import Path

from tuichat import (
    Denied,
    ToolError,
    answer,
    assistant,
    call,
    describe,
    hole,
    listen,
    result,
    say,
    system,
    tool,
)
from tuichat.tools import mcp

INSTRUCTIONS = """You help the user. You can call these functions, one at a time:

{tools}

The current folder is {folder}
Call a function only if the request needs it. Once you know enough, or if none is needed, the call is null."""


@tool(read_only=True)
def current_folder() -> str:
    return str(Path.cwd())


async def work(tools, calls, result_size):
    """Makes up to `calls` calls, and ends where the answer starts."""
    for _ in range(calls):
        chosen = yield assistant("Call: ", hole("call", call(*tools, optional=True), temperature=0))
        if chosen is None:
            yield assistant("\n")
            return
        try:
            text = await chosen.run()
        except Denied:
            yield result("The user did not allow this call, so it was not made.")
            return
        except ToolError as error:
            text = str(error)
        yield result(text[:result_size] + "\n[The rest is left out.]" * (len(text) > result_size))


async def bot(server: str | None = None, calls: int = 6, result_size: int = 4000):
    try:
        tools = await mcp(server)
    except ToolError as error:
        while True:
            yield say(f"{error}\n\nThen start a new conversation.", add=False)
            yield listen(add=False)
    yield system(INSTRUCTIONS.format(tools=describe(*tools), folder=await current_folder()))
    while True:
        yield listen()
        yield work(tools, calls, result_size)
        yield assistant("Answer: ", answer())
