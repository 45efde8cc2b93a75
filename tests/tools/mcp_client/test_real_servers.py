"""The reference servers over stdio, and one of the SDK's own over HTTP."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from tuichat import ToolError, call
from tuichat.tools import mcp

pytestmark = pytest.mark.slow


async def test_git(servers, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    (tmp_path / "repo" / "a.txt").write_text("a")
    place = {"repo_path": str(tmp_path / "repo")}
    args = ["-m", "mcp_server_git", "--repository", place["repo_path"]]
    servers.add("git", command=sys.executable, args=args, readOnly=["git_status"])
    tools = {one.name: one for one in await mcp("git")}
    assert [name for name, one in tools.items() if one.read_only] == ["git_status"] and len(tools) >= 12
    assert not call(*tools.values()).accepts('{"function": "git_commit", "arguments": {"repo_path": "."}}')
    assert "a.txt" in await tools["git_status"](**place)
    await tools["git_add"](**place, files=["a.txt"])
    await tools["git_commit"](**place, message="Première")
    assert "Première" in await tools["git_log"](**place)
    with pytest.raises(ToolError, match=f"outside .*{place['repo_path']}"):
        await tools["git_status"](repo_path=tmp_path)


async def test_time(servers):
    servers.add(command=sys.executable, args=["-m", "mcp_server_time", "--local-timezone", "Asia/Kolkata"])
    [convert] = await mcp("test", ["convert_time"])
    text = await convert(source_timezone="Asia/Kolkata", time="12:00", target_timezone="Asia/Tokyo")
    assert "T15:30" in text and "Asia/Kolkata" in text


@contextmanager
def http_server(listener, authorization):
    import uvicorn
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import PlainTextResponse

    server = MCPServer("test")
    server.tool(name="whoami")(lambda: f"You sent {authorization}")
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        is_let_in = scope["type"] != "http" or (b"authorization", authorization.encode()) in scope["headers"]
        await (app if is_let_in else PlainTextResponse("No", 401))(scope, receive, send)

    running = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=running.run, args=([listener],))
    thread.start()
    try:
        while thread.is_alive() and not running.started:
            time.sleep(0.01)
        yield
    finally:
        running.should_exit = True
        thread.join()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_http_with_a_header_and_across_a_restart(servers, monkeypatch, mode):
    from functools import partial

    from tuichat.tools.mcp_client import connection

    monkeypatch.setattr(connection, "Client", partial(connection.Client, mode=mode))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    with listener:
        with http_server(listener.dup(), "Bearer hunter2"):
            servers.add(url=url)
            with pytest.raises(ToolError, match="HTTP 401"):
                await mcp("test")
            servers.add(url=url, headers={"Authorization": "Bearer hunter2"}, secrets=["Authorization"])
            [whoami] = await mcp("test")
            assert await whoami() == "You sent Bearer [secret]"
        with http_server(listener.dup(), "Bearer hunter2"):
            assert await whoami() == "You sent Bearer [secret]"


async def test_a_server_on_this_machine_is_not_reached_through_a_proxy(servers, monkeypatch):
    with socket.socket() as proxy, socket.create_server(("127.0.0.1", 0)) as listener:
        proxy.bind(("127.0.0.1", 0))  # it refuses every connection
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        servers.add(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", headers={"Authorization": "a"})
        with http_server(listener, "a"):
            assert await mcp("test")


async def test_http_with_credentials_in_the_address(servers):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        servers.add(url=f"http://me:hunter2@127.0.0.1:{listener.getsockname()[1]}/mcp?key=hunter3")
        with pytest.raises(ToolError, match="could not be reached") as error:
            await mcp("test")
        assert "hunter" not in str(error.value)
        listener.listen()
        with http_server(listener, "Basic bWU6aHVudGVyMg=="):
            [whoami] = await mcp("test")
            assert await whoami() == "You sent Basic [secret]"
        with pytest.raises(ToolError, match="stopped before it answered"):
            await whoami()
