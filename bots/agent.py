"""Uses the tools of your MCP servers, one call after another, until it can answer."""

from pathlib import Path

import tuichat
from tuichat import Denied, ToolError, answer, assistant, call, describe, hole, listen, result, say, system
from tuichat.tools import mcp

INSTRUCTIONS = """{functions}

You are a helpful assistant. Reply to greetings and general questions yourself.
Call a function only to look something up or to do something for the user.
Leave out optional arguments that the user did not give.
If a function asks for a path, the user's folder is {folder}"""
# Without this, a small model commits when it is asked for the last commit.
KINDS = "\nTo answer a question, use: {}.\nThese make changes, so use them only when told to: {}."
HOW_TO_CALL = (
    "\nYou can run these functions yourself. To call one, reply with its JSON and nothing else. "
    "You will then get its result."
)


@tuichat.tool(read_only=True)
def current_folder() -> str:
    return str(Path.cwd())


async def work(next_call, limit, result_size):
    """Makes calls until the model wants no more. Raises `Denied`."""
    last = None
    for _ in range(limit):
        # With no label before it, a model that has a tool format of its own writes the call in that.
        chosen = yield hole("call", next_call, temperature=0)
        if chosen is None:
            yield assistant("\n\n")
            return
        if chosen == last:
            yield result("You have just made that call. Now answer in words.")
            return
        last = chosen
        try:
            text = await chosen.run()
        except Denied:
            yield result("The user did not allow this call.")
            raise
        except ToolError as error:
            text = str(error)
        yield result(text[:result_size] + "\n[The rest is left out.]" * (len(text) > result_size))
    yield say(f"(Stopped after {limit} calls.)", add=False)


async def bot(server: str | None = None, calls: int = 6, result_size: int = 4000):
    try:
        if not (tools := await mcp(server)):
            raise ToolError("Your MCP servers offer no tools. Add one that does to mcp.json.")
    except ToolError as error:
        yield say(str(error), add=False)
        while True:
            yield listen(add=False)
            yield say("I have no server. Add one to mcp.json, and start a new conversation.", add=False)
    next_call = call(*tools, may_talk=True)
    yield system(INSTRUCTIONS.format(functions=describe(next_call), folder=await current_folder()))
    reading = ", ".join(one.name for one in tools if one.read_only)
    changing = ", ".join(one.name for one in tools if not one.read_only)
    if reading and changing:
        yield system(KINDS.format(reading, changing))
    yield system(HOW_TO_CALL)
    while True:
        yield listen()
        try:
            yield work(next_call, calls, result_size)
        except Denied as refusal:  # left to itself, a small model says that it has done the thing
            yield say(str(refusal))
        else:
            yield answer()
