"""The agent's loop, on a real server."""

import json

from tuichat import Chat, evaluate
from tuichat.testing import ScriptedModel


def calling(*calls):
    texts = [json.dumps({"function": name, "arguments": arguments}) for name, arguments in calls]
    return ScriptedModel({"call": [*texts, "null"], "answer": ["Done."]})


def echo(text):
    return "echo", {"text": text}


async def test_with_no_server_it_says_how_to_add_one(servers):
    async with Chat("agent", calling()) as chat:
        assert f"Add one to {servers.file}" in chat.greeting and "mcp.json" in await chat.send("Hi")


async def test_it_reads_results_and_failures_until_it_needs_no_more(servers):
    servers.add(readOnly=["echo", "fail"])
    async with Chat("agent", calling(("fail", {}), echo("a" * 60)), parameters={"result_size": 50}) as chat:
        assert await chat.send("Hi") == "Done."
        assert "fail failed: " in chat.last.prompt and "a\n[The rest is left out.]" in chat.last.prompt
        assert await chat.reload() is None


async def test_it_may_call_nothing(servers):
    servers.add()
    async with Chat("agent", calling()) as chat:
        assert await chat.send("Hi") == "Done." and not chat.last.calls


async def test_its_calls_are_bounded_and_none_runs_twice_in_a_row(servers):
    servers.add(readOnly=["echo"])
    async with Chat("agent", calling(*map(echo, "abc")), parameters={"calls": 2}) as chat:
        assert await chat.send("Hi") == "(Stopped after 2 calls.)\nDone."
    async with Chat("agent", calling(*map(echo, "ddd"))) as chat:
        assert await chat.send("Hi") == "Done."
    assert [json.loads(line.removeprefix("echo"))["text"] for line in servers.calls] == ["a", "b", "d"]


async def test_a_refusal_is_told_as_it_is(servers):
    servers.add()
    async with Chat("agent", calling(echo("a"), echo("b"))) as chat:
        assert await chat.send("Hi") == "echo was not approved." and not servers.calls


async def test_its_cases_need_no_server():
    report = await evaluate("agent", model=calling())
    assert [case.id for case in report.cases if case.passed] == ["greeting", "thanks", "no-server"]
