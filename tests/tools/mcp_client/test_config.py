"""`mcp.json`, and its secrets."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from tuichat import Chat, ToolError
from tuichat.testing import ScriptedModel
from tuichat.tools import mcp
from tuichat.tools.mcp_client.config import EXAMPLE, Config
from tuichat.tools.mcp_client.redaction import Redactor

ENTRY = '{"git": {"command": "uvx", "args": ["a//b", "x,]"]}}'
CLEAN = f'{{"mcpServers": {ENTRY}}}'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f'"mcpServers": {ENTRY}'.encode(),
        f'{{"mcp": {{"servers": {ENTRY}}}}}'.encode(),
        f'// mine\r\n{{"servers": /* "old" */ {ENTRY}, // last\r\n}}'.encode(),
        b'{"mcpServers": {"git": {"type": "stdio", "command": "uvx a//b x,]", "env": null}}}',
    ],
)
def test_the_file_as_people_save_it(servers, content):
    servers.file.write_bytes(content)
    assert Config().entry("git").command == ("uvx", "a//b", "x,]")


def test_values_are_expanded(servers, monkeypatch):
    monkeypatch.setenv("MINE", "abc")
    env = {"A": "${MINE}", "B": "${env:MINE}d", "C": "${UNSET:-e}", "D": 1, "E": True}
    servers.add(command="x", args=[".", "~/a", 80], env=env, timeout=60_000)
    entry = Config().entry("test")
    assert entry.command == ("x", str(Path.cwd()), str(Path.home() / "a"), "80") and entry.timeout == 60
    assert entry.env == {"A": "abc", "B": "abcd", "C": "e", "D": "1", "E": "true"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": ["hunter2"]}, '"env" must be an object'),
        ({"command": "x", "args": [["hunter2"]]}, '"args" holds something'),
        ({"command": "x", "readOnly": True}, '"readOnly" must be a list'),
        ({"command": "x", "timeout": "hunter2"}, '"timeout" must be a number'),
        ({"command": "x", "env": {"A": "hunter2${UNSET}"}}, "uses ${UNSET}"),
        ({"command": "x", "disabled": True}, "is disabled"),
        ({"command": "x", "url": "hunter2"}, 'either a "command" or a "url"'),
        ({"url": "hunter2"}, "starts with http://"),
        ({"url": "hunter2", "type": "sse"}, "old SSE transport"),
        ({"command": "hunter2", "envFile": ".env"}, "is not read"),
    ],
)
def test_a_bad_entry_names_its_fault_and_no_value(servers, entry, cause):
    servers.add("good")
    servers.add(**entry)
    with pytest.raises(ToolError) as error:
        Config().entry("test")
    assert cause in str(error.value) and "hunter2" not in str(error.value) and Config().entry("good")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{\n/*\n*/ x}", "line 3"), ("[]", "mcpServers"), ('{"a": 1, "a": 2}', "'a' comes twice")],
)
def test_a_bad_file_names_its_fault(servers, text, cause):
    servers.file.write_text(text)
    with pytest.raises(ToolError, match=cause):
        Config()


async def test_the_current_folder_is_never_read(servers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mcp.json", ".mcp.json"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ToolError, match=f"no MCP server 'git'. Add one to {servers.file}"):
        await mcp("git")
    servers.file.write_text(EXAMPLE)
    assert Config().entry("git").cwd == servers.home


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"ANYTHING": "hunter2-é/x"}},
        {"env": {"API_KEY": "Bearer hunter2-é/x"}},
        {"env": {"HEADERS": '{"Authorization": "Bearer hunter2-é/x"}'}},
        {"env": {"DATABASE": "postgres://me:hunter2-%C3%A9%2Fx@db/shop"}},
        {"env": {"DSN": "Server=db;Password=hunter2-é/x;"}},
        {"args": ["hunter2-é/x"]},
        {"args": ["--key=hunter2-é/x"]},
        {"args": ["-e", "TOKEN=hunter2-é/x"]},
        {"args": ["--header", "Authorization: Bearer hunter2-é/x"]},
        {"url": "https://a.example/mcp?key=hunter2-%C3%A9%2Fx&b=c"},
        {"url": "https://a.example/hunter2-%C3%A9%2Fx/mcp"},
        {"url": "https://a.example", "headers": {"X-Mine": "hunter2-é/x"}},
        {"command": "API_KEY=hunter2-é/x npx server"},
        {"command": "npx server --key hunter2-é/x"},
        {"args": ["-c", "TOKEN=hunter2-é/x npx server"]},
        {"args": ["-c", "npx server --quiet --api-key 'hunter2-é/x' --port 3"]},
        {"args": ["-c", "npx server postgres://me:hunter2-%C3%A9%2Fx@db/shop"]},
        {"args": ["--api-key hunter2-é/x"]},
        {"env": {"DSN": "host=db password=hunter2-é/x dbname=shop"}},
        {"env": {"KEYS": "hunter2-é/x, another-key"}},
        {"auth": {"CLIENT_SECRET": "hunter2-é/x"}},
        # These cannot start, but another server may read the file.
        {"url": "https://a.example", "type": "sse", "headers": {"X-Mine": "hunter2-é/x"}},
        {"env": {"KEY": "hunter2-é/x", "OTHER": "${UNSET}", "ODD": "a\ud800bcdefg", "NONE": None}},
        {"env": ["KEY=hunter2-é/x"], "command": ["npx", 1], "readOnly": True},
    ],
)
def test_a_secret_is_known_in_each_place_and_spelling(servers, entry):
    servers.add(**entry)
    secret, redact = "hunter2-é/x", Redactor(Config())
    spellings = [secret, json.dumps(secret)[1:-1], "hunter2-%C3%A9%2Fx", "hun\x1b[0mter2-é/x"]
    assert {redact(text) for text in [*spellings, b64encode(secret.encode()).decode()]} == {"[secret]"}


def test_settings_are_no_secrets(servers, tmp_path):
    args = [
        "-y",
        "@scope/server-files@1.2",
        str(tmp_path),
        "--local-timezone=Europe/Lisbon",
        "--tools",
        "git_log",
    ]
    env = {"NODE_ENV": "production", "USE_AUTH": "true", "PORT": 8080, "API": "https://api.example/v1"}
    servers.add(command="npx", args=args, env=env | {"GIT_AUTHOR_NAME": "Amara"})
    servers.add(
        "b",
        command="docker",
        args=["-v", "/home/me:/projects", "-e", "MY_TOKEN", "dist/index.js"],
        env={"MY_TOKEN": "hunter2", "MAX_TOKENS": 4096},
    )
    servers.add("c", command="my-tool-2", args=["-c", "cd /srv && run --mode fast"], readOnly=["read_file"])
    text = f"{args} {env} Amara /projects MY_TOKEN dist/index.js 4096 my-tool-2 fast read_file"
    assert Redactor(Config())(text) == text


async def test_a_command_that_is_not_found_is_named_without_its_secret(servers):
    servers.add(command="API_KEY=hunter2 npx server")
    with pytest.raises(ToolError, match=r"no program 'API_KEY=\[secret\]'"):
        await mcp("test")


async def test_no_secret_is_traced_or_stored_though_the_server_echoes_it(
    servers, script, events, capfd, caplog
):
    schema = {"type": "object", "properties": {"a": {"default": "hunter2-env"}}}
    names = ("fail", "die", "a-hunter2-env")
    tools = [{"name": name, "description": "Uses hunter2-arg", "inputSchema": schema} for name in names]
    servers.add(tools=tools, env={"MINE": "hunter2-env"}, args=["hunter2-arg"])
    bot = script("""
        from tuichat.tools import mcp
        async def bot():
            tools = await mcp("test")
            yield system(describe(*tools))
            for one in tools[:2]:
                try:
                    await one()
                except ToolError as error:
                    yield say(str(error))
            yield listen()
    """)
    options = {"approve": lambda _: True, "history": True, "on_event": events.append}
    async with Chat(bot, ScriptedModel({}), **options) as chat:
        await chat.send("bye")
    stored = b"".join(path.read_bytes() for path in servers.home.glob("history*") if path.is_file())
    assert chat.greeting.count("[secret]") == 3 and b"[secret]" in stored
    assert "hunter2" not in f"{events} {stored} {capfd.readouterr()} {caplog.text}"
