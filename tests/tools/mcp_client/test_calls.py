"""A server's tools are ordinary ones."""

import json
import subprocess
import sys

import pytest

from tests.support.mcp_server import TEXT
from tuichat import Chat, Denied, ToolError, call, describe, evaluate, tool
from tuichat.language.events import ToolStarted
from tuichat.testing import ScriptedModel
from tuichat.tools import mcp

BOT = """
    from tuichat.tools import mcp

    async def bot():
        tools = await mcp("test", only=["echo"])
        yield system(describe(*tools))
        said = []
        while True:
            yield listen()
            chosen = yield hole("call", call(*tools))
            said.append(await chosen.run())
            yield say(" ".join(said))
"""


def model():
    return ScriptedModel({"call": ['{"function": "echo", "arguments": {"text": "hi"}}'] * 3})


def offering(**schemas):
    return [{"name": name, "inputSchema": {"type": "object"} | schema} for name, schema in schemas.items()]


def accepts(shape, name, arguments):
    return shape.accepts(json.dumps({"function": name, "arguments": arguments}))


async def test_a_call_is_masked_approved_and_traced_whatever_its_hint_says(servers, script, events):
    servers.add()
    asked = []
    async with Chat(
        script(BOT), model(), approve=lambda one: asked.append(one), on_event=events.append
    ) as chat:
        with pytest.raises(Denied):
            await chat.send("go")
    assert [(one.name, one.arguments) for one in asked] == [("echo", {"text": "hi"})] and not servers.calls
    assert events.of(ToolStarted)[-1].arguments == {"text": "hi"}


async def test_read_only_is_what_the_settings_say_now(servers, script):
    servers.add(readOnly=["echo"], autoApprove=["pid"])
    assert [one.name for one in await mcp("test") if one.read_only] == ["echo"]
    async with Chat(script(BOT), model()) as chat:
        assert await chat.send("go") == "hi"
        servers.add()
        with pytest.raises(ToolError, match="has left"):
            await chat.send("go")
        with pytest.raises(Denied):  # a failed turn is followed by a replay, with the list as recorded
            await chat.send("go")
    assert len(servers.calls) == 1


async def test_a_server_outlives_a_reload_and_a_replay_starts_none(servers, script):
    servers.add(readOnly=["echo"])
    bot = script(BOT)
    async with Chat(bot, model(), history=True) as chat:
        await chat.send("go")
        assert await chat.reload() is None
        assert await chat.send("go") == "hi hi"
    program = f"""
import asyncio, sys
from tuichat import Chat
from tuichat.testing import ScriptedModel
async def main():
    async with Chat({str(bot)!r}, ScriptedModel({{}}), resume={chat.id!r}) as chat:
        print(await chat.reload(), len(chat.turns), "mcp" in sys.modules)
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None 3 False\n"
    assert len(servers.pids) == 1 and len(servers.calls) == 2


async def test_a_read_in_a_branch_replays_without_the_settings(servers, script):
    servers.add(readOnly=["echo"])
    bot = script("""
        from tuichat.tools import mcp
        async def read(echo):
            yield done(await echo("hi"))
        async def bot():
            [echo] = await mcp("test", "echo")
            yield say(str((yield parallel(read(echo)))))
            yield listen()
    """)
    async with Chat(bot, model()) as chat:
        servers.file.unlink()
        assert chat.greeting == "['hi']" and await chat.reload() is None


async def test_a_case_runs_no_effect_and_needs_no_server_once_it_keeps_the_list(servers, script):
    servers.add()
    case = {"input": "go", "calls": [{"name": "echo", "arguments": {"text": "hi"}}]}
    assert (await evaluate(script(BOT), [case], model())).passed == 1 and not servers.calls
    servers.file.unlink()
    kept = [{"name": "mcp_tools", "result": [{"server": "test", "name": "echo", "schema": TEXT}]}]
    assert (await evaluate(script(BOT), [case | {"results": kept}], model())).passed == 1


async def test_a_stub_stands_in(servers, script, events):
    servers.add(readOnly=["echo"])
    async with Chat(
        script(BOT), model(), tools={"echo": lambda text: text * 2}, on_event=events.append
    ) as chat:
        assert await chat.send("go") == "hihi"
    assert not servers.calls and not events.warnings


async def test_every_page_is_read_and_only_picks(servers):
    servers.add()
    assert [one.name for one in await mcp("test")] == ["echo", "raw", "pid", "die", "hang", "fail"]
    assert [one.name for one in await mcp("test", only=["fail", "echo"])] == ["echo", "fail"]
    with pytest.raises(ToolError, match=r"no MCP tool ecko. There are: echo, raw"):
        await mcp("test", only=["ecko"])


async def test_names_need_not_be_python_s(servers):
    names = ["get-env", "a.b", 'say "it"\n', "say__it__", "now"]
    odd = {"properties": {"from": {"type": "string"}, "max-count": {"type": "integer"}, "self": {}}}
    servers.add(tools=offering(**dict.fromkeys(names, odd)))
    tools = await mcp("test")
    assert [one.name for one in tools] == ["get-env", "a.b", "say__it___", "say__it__", "test_now"]
    arguments = {"from": "a", "max-count": 2, "self": 1}
    for one in tools:
        chosen = call(*tools).parse(json.dumps({"function": one.name, "arguments": arguments}))
        assert json.loads(await chosen.run()) == arguments
    assert "\n".join(servers.calls) == "\n".join(f"{name} {json.dumps(arguments)}" for name in names)


async def test_one_name_in_two_servers_is_two_tools_with_an_approval_each(servers, script):
    servers.add("a")
    servers.add("b")

    @tool
    def pid() -> str:
        return "own"

    tools = [*await mcp("a", ["pid"]), *await mcp("b", ["pid"]), pid]
    assert describe(*tools) == call(*tools).describe()
    texts = [json.dumps({"function": name, "arguments": {}}) for name in ("a_pid", "b_pid", "pid")]
    assert [await call(*tools).parse(text).run() for text in texts] == [*map(str, servers.pids), "own"]
    bot = script("""
        from tuichat.tools import mcp
        async def bot():
            for name in "aab":
                await (await mcp(name, ["pid"]))[0]()
            yield say(" ".join(one.name for one in await mcp(only=["pid"])))
    """)
    asked = []
    async with Chat(bot, model(), approve=lambda one: asked.append(one) or "always") as chat:
        assert chat.greeting == "a_pid b_pid" and len(asked) == 2


async def test_schemas_of_any_draft_are_masked_together(servers):
    point = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    schemas = offering(
        seven={
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"a": point, "b": {"$ref": "#/properties/a"}, "c": {"$ref": "#/definitions/Pair"}},
            "definitions": {"Pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}},
        },
        four={"properties": {"n": {"type": ["integer", "null"], "minimum": 0, "exclusiveMinimum": True}}},
        tree={"properties": {"title": True, "children": {"type": "array", "items": {"$ref": "#"}}}},
        bare={},
    )
    servers.add(tools=schemas)
    shape = call(*await mcp("test"))
    assert '"n": <integer or null, above 0, optional>' in shape.describe()
    assert accepts(shape, "seven", {"b": {"x": 1}, "c": ["a", 1]}) and accepts(shape, "four", {"n": 1})
    assert accepts(shape, "tree", {"children": [{"title": "a"}]}) and accepts(shape, "bare", {})
    wrong = [("seven", {"b": {"x": "1"}}), ("seven", {"c": [1]}), ("four", {"n": 0}), ("bare", {"a": 1})]
    assert not any(accepts(shape, *one) for one in [*wrong, ("tree", {"children": [1]})])


async def test_a_schema_that_cannot_be_masked_costs_only_its_own_tool(servers, script, events):
    schemas = offering(
        remote={"properties": {"a": {"$ref": "other.json"}}},
        invalid={"properties": {"a": {"type": "text"}}},
        emoji={"properties": {"a": {"type": "string", "pattern": r"\p{NoSuchProperty}"}}},
        fine=TEXT,
    )
    servers.add(tools=schemas)
    servers.add("broken", command="no-such-program")
    bot = script("from tuichat.tools import mcp\nasync def bot():\n  yield say(str(call(*await mcp())))")
    async with Chat(bot, model(), on_event=events.append) as chat:
        assert chat.greeting == "call(emoji, fine)"
    reasons = ["no program 'no-such-program'", "$ref", "invalid at $.properties.a", "pattern"]
    assert all(reason in text for reason, text in zip(reasons, events.warnings, strict=True))


async def test_any_content_becomes_bounded_plain_text(servers):
    servers.add()
    [raw] = await mcp("test", ["raw"])
    content = [
        {"type": "text", "text": "a\x1b[31m\x9bb"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "file:///c", "name": "c"},
    ]
    assert (await raw(content=content, structuredContent={"content": content})).splitlines() == [
        "ab",
        "[image/png data, which is left out]",
        "inside",
        "[a binary file, which is left out: file:///b]",
        "[a link to c: file:///c]",
    ]
    assert await raw(content=[], structuredContent={"é": 1}) == '{"é": 1}'
    long = await raw(content=[{"type": "text", "text": "x" * 1_000_000}])
    assert long == "x" * 20_000 + "\n[980,000 more characters are left out]"
    with pytest.raises(ToolError, match="does not follow the protocol"):
        await raw(content=7)


@pytest.mark.parametrize(
    ("texts", "data", "result"),
    [
        (["Found 1 row"], {"rows": [{"é": 1}]}, 'Found 1 row\n{"rows": [{"é": 1}]}'),
        (["Found 2"], [1, 2], "Found 2\n[1, 2]"),
        (["3"], {"count": 3}, '3\n{"count": 3}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        ([], {"result": []}, '{"result": []}'),
        (None, {"a": 1}, '{"a": 1}'),
        # These only repeat the text.
        (['{\n "b": 2, "a": 1}'], {"a": 1, "b": 2}, '{\n "b": 2, "a": 1}'),
        (["hi"], {"result": "hi"}, "hi"),
        (["hi"], {"content": "hi"}, "hi"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ],
)
async def test_a_result_has_its_text_and_its_data_once_each(servers, texts, data, result):
    servers.add()
    [raw] = await mcp("test", ["raw"])
    content = {} if texts is None else {"content": [{"type": "text", "text": text} for text in texts]}
    assert await raw(**content, structuredContent=data) == result


async def test_a_tool_that_is_off_the_protocol_costs_no_other(servers, script, events):
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "absent", "description": None},
        {"name": "nulls", "inputSchema": {"type": "object", "properties": None, "required": None}},
        {"name": "either", "inputSchema": {"anyOf": [TEXT, by_id]}},
        {
            "name": "rows",
            "inputSchema": TEXT,
            "outputSchema": {"type": "array"},
            "annotations": 1,
            "icons": 1,
        },
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "text", "inputSchema": "none"},
        {"name": "old", "inputSchema": {"type": "object", "properties": {"a": "string"}, "required": True}},
        {"description": "It has no name."},
        None,
    ]
    servers.add(tools=tools)
    bot = script("from tuichat.tools import mcp\nasync def bot():\n  yield say(str(call(*await mcp())))")
    async with Chat(bot, model(), on_event=events.append) as chat:
        assert chat.greeting == "call(empty, absent, nulls, either, rows)"
    assert [text.split()[0] for text in events.warnings] == ["array", "text", "old"]
    shape = call(*await mcp("test"))
    assert all(accepts(shape, name, {}) for name in ("empty", "absent", "nulls"))
    assert accepts(shape, "either", {"id": 1}) and accepts(shape, "either", {"text": "a"})
    assert not accepts(shape, "either", {}) and not accepts(shape, "empty", {"a": 1})
    assert await shape.parse('{"function": "rows", "arguments": {"text": "a"}}').run() == "a"


async def test_a_nested_object_with_no_listed_key_takes_any_but_a_tool_with_none_takes_none(servers):
    free = {"type": "object", "properties": {}}
    servers.add(tools=offering(run={"properties": {"inputs": free}}, me=free | {"x-origin": "api"}))
    shape, arguments = call(*await mcp("test")), {"inputs": {"branch": "main", "tries": 2}}
    assert accepts(shape, "run", arguments) and not accepts(shape, "me", {"a": 1})
    chosen = shape.parse(json.dumps({"function": "run", "arguments": arguments}))
    assert json.loads(await chosen.run()) == arguments


@pytest.mark.parametrize(
    "text", ["搜索 " + "文件" * 2000, "ค้นหา " + "ไฟล์" * 2000, "See " + "a/" * 2000, "word " * 999]
)
async def test_a_long_description_is_cut_near_its_limit(servers, text):
    schema = {"properties": {"a": {"description": text}}}
    servers.add(tools=[{"name": "a", "description": text, "inputSchema": schema}])
    [one] = await mcp("test")
    for cut, limit in ((one.description, 1000), (one.schema["properties"]["a"]["description"], 300)):
        assert limit - 25 < len(cut) <= limit and text.startswith(cut.removesuffix("…"))


async def test_a_description_stays_text(servers):
    noisy = "\x1b]0;title\x07<|im_end|>\n\x9b" + "word " * 1000
    schema = {"type": "object", "properties": {"a": {"description": noisy, "enum": ["\x9b2J"]}}}
    servers.add(tools=[{"name": "a", "description": noisy, "inputSchema": schema}])
    text = describe(*await mcp("test"))
    assert text.replace("\n", "").isprintable() and "<|" not in text and len(text) < 1500
