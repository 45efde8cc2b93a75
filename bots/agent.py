"""Uses the tools of your MCP servers, one call after another, until it can answer."""

from pathlib import Path

from tuichat import Denied, ToolError, answer, call, describe, hole, listen, result, say, system, tool
from tuichat.tools import mcp

INSTRUCTIONS = """{functions}

You are a helpful assistant. Reply to greetings and general questions yourself.
Call a function only to look something up or to do something for the user.
Leave out optional arguments that the user did not give.
If a function asks for a path, the user's folder is {folder}{kinds}
You can run these functions yourself. To call one, reply with its JSON and nothing else. \
You will then get its result."""
# Without this, a small model commits when it is asked for the last commit.
KINDS = "\nTo answer a question, use: {}.\nThese make changes, so use them only when told to: {}."


@tool(read_only=True)
def current_folder() -> str:
    return str(Path.cwd())


async def work(next_call, limit, size):
    made = []
    while len(made) < limit and (chosen := (yield hole("call", next_call, temperature=0))):
        if chosen in made[-1:]:
            yield result("You have just made that call. Now answer in words.")
            break
        made.append(chosen)
        try:
            text = await chosen.run()
        except Denied as refusal:  # left to itself, a small model says that it has done the thing
            yield result("The user did not allow this call.")
            yield say(str(refusal))
            return
        except ToolError as error:
            text = str(error)
        yield result(text[:size] + "\n[The rest is left out.]" * (len(text) > size))
    if len(made) == limit:
        yield say(f"(Stopped after {limit} calls.)", add=False)
    yield answer()


async def bot(server: str | None = None, calls: int = 6, result_size: int = 4000):
    try:
        if not (tools := await mcp(server)):
            raise ToolError("Your MCP servers offer no tools. Add one that does to mcp.json.")
    except ToolError as error:
        yield say(str(error), add=False)
        while True:
            yield listen(add=False)
            yield say("I have no server. Add one to mcp.json, and start a new conversation.", add=False)
    names = [", ".join(one.name for one in tools if one.read_only == reads) for reads in (True, False)]
    kinds = KINDS.format(*names) if all(names) else ""
    next_call = call(*tools, may_talk=True)
    yield system(
        INSTRUCTIONS.format(functions=describe(next_call), folder=await current_folder(), kinds=kinds)
    )
    while True:
        yield listen()
        yield work(next_call, calls, result_size)
