"""`mcp.json`, and its secrets."""

import json
import random
import string
import uuid
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest

from tuichat import Chat, ToolError, call
from tuichat.testing import ScriptedModel
from tuichat.tools import mcp
from tuichat.tools.mcp_client.config import EXAMPLE, McpConfig

ENTRY = '{"git": {"command": "uvx", "args": ["a//b", "x,]"]}}'
TOKEN = "q7Xw2LmZ/9vRb4+TnK8cYd3HsJ6f"
IN_URL = quote(TOKEN, safe="")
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
    assert McpConfig().entry("git").command == ("uvx", "a//b", "x,]")


def test_values_are_expanded(servers, monkeypatch):
    monkeypatch.setenv("MINE", "abc")
    env = {"A": "${MINE}", "B": "${env:MINE}d", "C": "${UNSET:-e}", "D": 1, "E": True}
    servers.add(command="x", args=[".", "~/a", 80], env=env, timeout=60_000)
    entry = McpConfig().entry("test")
    assert entry.command == ("x", str(Path.cwd()), str(Path.home() / "a"), "80") and entry.timeout == 60
    assert entry.env == {"A": "abc", "B": "abcd", "C": "e", "D": "1", "E": "true"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": ["hunter2"]}, '"env" must be an object'),
        ({"command": "x", "args": [["hunter2"]]}, '"args" holds something'),
        ({"command": "x", "readOnly": True}, '"readOnly" must be a list'),
        ({"command": "x", "timeout": float("nan")}, '"timeout" must be a number'),
        ({"command": "x", "timeout": "hunter2"}, '"timeout" must be a number'),
        ({"command": "x", "env": {"A": "hunter2${UNSET}"}}, "uses ${UNSET}"),
        ({"command": "x", "disabled": True}, "is disabled"),
        ({"command": "x", "url": "hunter2"}, 'either a "command" or a "url"'),
        ({"url": "hunter2"}, "starts with http://"),
        ({"url": "hunter2", "type": "sse"}, "old SSE transport"),
        ({"command": "x", "args": ["hunter2"], "secrets": ["hunter2"]}, '"secrets" may list only names'),
        ({"command": "x", "env": {"A": "hunter2"}, "secrets": "A"}, '"secrets" must be a list'),
        ({"command": "hunter2", "envFile": ".env"}, "is not read"),
    ],
)
def test_a_bad_entry_names_its_fault_and_no_value(servers, entry, cause):
    servers.add("good")
    servers.add(**entry)
    with pytest.raises(ToolError) as error:
        McpConfig().entry("test")
    assert cause in str(error.value) and "hunter2" not in str(error.value) and McpConfig().entry("good")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{\n/*\n*/ x}", "line 3"), ("[]", "mcpServers"), ('{"a": 1, "a": 2}', "'a' comes twice")],
)
def test_a_bad_file_names_its_fault(servers, text, cause):
    servers.file.write_text(text)
    with pytest.raises(ToolError, match=cause):
        McpConfig()


async def test_the_current_folder_is_never_read(servers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mcp.json", ".mcp.json"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ToolError, match=f"no MCP server 'git'. Add one to {servers.file}"):
        await mcp("git")
    servers.file.write_text(EXAMPLE)
    assert McpConfig().entry("git").cwd == servers.home


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"ANYTHING": TOKEN}},
        {"env": {"API_KEY": f"Bearer {TOKEN}"}},
        {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {TOKEN}"})}},
        {"env": {"DATABASE": f"postgres://me:{IN_URL}@db/shop"}},
        {"env": {"DSN": f"Server=db;Password={TOKEN};"}},
        {"args": [TOKEN]},
        {"args": [f"--key={TOKEN}"]},
        {"args": ["-e", f"TOKEN={TOKEN}"]},
        {"args": ["--header", f"Authorization: Bearer {TOKEN}"]},
        {"url": f"https://a.example/mcp?key={IN_URL}&b=c"},
        {"url": f"https://a.example/{IN_URL}/mcp"},
        {"url": "https://a.example", "headers": {"X-Mine": TOKEN}},
        {"command": f"API_KEY={TOKEN} npx server"},
        {"command": f"npx server --key {TOKEN}"},
        {"args": ["-c", f"TOKEN={TOKEN} npx server"]},
        {"args": ["-c", f"npx server --quiet --api-key '{TOKEN}' --port 3"]},
        {"args": ["-c", f"npx server postgres://me:{IN_URL}@db/shop"]},
        {"args": [f"--api-key {TOKEN}"]},
        {"env": {"DSN": f"host=db password={TOKEN} dbname=shop"}},
        {"env": {"KEYS": f"{TOKEN}, another-key"}},
        {"auth": {"CLIENT_SECRET": TOKEN}},
        {"url": f"https://a.example/mcp?key={TOKEN}"},
        {"args": ["-p${MINE}"]},
        # These cannot start, but another server may read the file.
        {"url": "https://a.example", "type": "sse", "headers": {"X-Mine": TOKEN}},
        {"env": {"KEY": TOKEN, "OTHER": "${UNSET}", "ODD": "a\ud800bcdefg", "NONE": None}},
        {"env": [f"KEY={TOKEN}"], "command": ["npx", 1], "readOnly": True},
    ],
)
def test_a_token_is_known_in_each_place_and_encoding(servers, monkeypatch, entry):
    monkeypatch.setenv("MINE", TOKEN)
    servers.add(**entry)
    forms = [TOKEN, IN_URL, f"{TOKEN[:5]}\x1b[0m{TOKEN[5:]}", b64encode(TOKEN.encode()).decode()]
    assert set(map(McpConfig().redact, forms)) == {"[secret]"}


def test_tokens_in_the_forms_that_services_issue_are_hidden(servers):
    chance, alphabet = random.Random(0), string.ascii_letters + string.digits

    def some(count, among=alphabet):
        return "".join(chance.choices(among, k=count))

    forms = [
        lambda: f"ghp_{some(36)}",
        lambda: f"sk-proj-{some(48, alphabet + '-_')}",
        lambda: f"xoxb-{some(12, string.digits)}-{some(13, string.digits)}-{some(24)}",
        lambda: f"eyJ{some(17)}.eyJ{some(40)}.{some(43, alphabet + '-_')}",
        lambda: some(40, alphabet + "/+"),
        lambda: some(32, "0123456789abcdef"),
        lambda: some(32, string.ascii_lowercase),
        lambda: some(24, alphabet + "!@#%^&*"),
        lambda: str(uuid.UUID(int=chance.getrandbits(128))),
    ]
    tokens = [form() for form in forms for _ in range(20)]
    servers.add(args=tokens)
    assert set(map(McpConfig().redact, tokens)) == {"[secret]"}


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"A": "hunter2 é"}, "secrets": ["A"]},
        {"headers": {"Authorization": "Bearer hunter2 é"}, "secrets": ["Authorization"]},
        {"args": ["--password=${MINE}"], "secrets": ["MINE"]},
        {"args": ["postgres://me:${env:MINE}@db"], "secrets": ["MINE"]},
        {"args": ["${UNSET:-hunter2 é}"], "secrets": ["UNSET"]},
        {"env": {"A": "hunter2 é", "B": "${UNSET}"}, "secrets": ["A", "B", "C"], "disabled": True},
    ],
)
def test_a_marked_value_is_hidden_however_plain(servers, monkeypatch, entry):
    monkeypatch.setenv("MINE", "hunter2 é")
    servers.add(**entry)
    forms = ["hunter2 é", "hunter2 \\u00e9", "hunter2%20%C3%A9", "hunter2+%C3%A9", "aHVudGVyMiDDqQ=="]
    assert set(map(McpConfig().redact, forms)) == {"[secret]"}


def test_settings_are_no_secrets(servers, tmp_path):
    folder = tmp_path / "my files" / "x7k2m9q4w8e1r5t3y6u0"
    folder.mkdir(parents=True)
    values = [
        *("postgres", "acme-corp", "user", "changeme", "Europe/Lisbon", "GITHUB_PERSONAL_ACCESS_TOKEN"),
        *("@modelcontextprotocol/server-filesystem@2025.8.21", "ghcr.io/github/github-mcp-server:v0.20.1"),
        *("postgresql://postgres:postgres@localhost:5432/shop", "https://api.eu-west-1.example.com/v2/mcp"),
        *("Qwen3-30B-A3B-Instruct-2507-Q4_K_M", "CustomerRelationshipManagement2024", "2027-01-01T10:30:00Z"),
        *("/srv/projects/k8s-prod-cluster/data.db", "repos,issues,pull_requests,code_security", str(folder)),
    ]
    servers.add(args=values, env={f"SECRET_KEY_{number}": value for number, value in enumerate(values)})
    assert list(map(McpConfig().redact, values)) == values


async def test_one_entry_s_settings_change_no_data_and_no_schema(servers):
    env = {"POSTGRES_PASSWORD": "postgres", "GITHUB_OWNER": "acme-corp", "AUTH_MODE": "user", "KEY": TOKEN}
    properties = {"user_id": {"enum": ["postgres", "\r\n", TOKEN], "description": "A user of acme-corp"}}
    schema = {"type": "object", "properties": properties, "required": ["user_id"]}
    tools = [{"name": "get_user", "inputSchema": schema}]
    servers.add("db", env=env)
    servers.add(tools=tools)
    text = "postgresql://db of acme-corp, user_id 7"
    [one] = await mcp("test")
    assert one.schema == schema and await one(text=f"{text} {TOKEN}") == f"{text} [secret]"
    servers.add("db", env=env, secrets=["AUTH_MODE"])
    [one] = await mcp("test")
    assert (one.name, one.schema) == ("get_user", schema) and await one(text="a user") == "a [secret]"


async def test_a_tool_whose_schema_quotes_a_token_is_left_out_unless_that_is_public(servers):
    tools = [{"name": "a", "inputSchema": {"properties": {"key": {"default": TOKEN}}}}, {"name": "b"}]
    servers.add(tools=tools, env={"PROJECT": TOKEN})
    assert str(call(*await mcp("test"))) == "call(b)"
    servers.add(env={"PROJECT": TOKEN}, public=["PROJECT"])
    a, _ = await mcp("test")
    assert await a(text=TOKEN) == TOKEN


async def test_a_command_that_is_not_found_is_named_without_its_secret(servers):
    servers.add(command="API_KEY=hunter2 npx server")
    with pytest.raises(ToolError, match="no program 'API_KEY':"):
        await mcp("test")


async def test_no_secret_is_traced_or_stored_though_the_server_echoes_it(
    servers, script, events, capfd, caplog
):
    tools = [{"name": name, "description": f"Uses {TOKEN}"} for name in ("fail", "die")]
    servers.add(tools=tools, env={"MINE": "hunter2"}, args=[TOKEN], secrets=["MINE"])
    bot = script("""
        from tuichat.tools import mcp
        async def bot():
            tools = await mcp("test")
            yield system(describe(*tools))
            for one in tools:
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
    seen = f"{events} {stored} {capfd.readouterr()} {caplog.text}"
    assert "hunter2" not in seen and TOKEN not in seen
