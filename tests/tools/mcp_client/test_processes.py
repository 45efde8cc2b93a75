"""A server that fails starts again, and none outlives us."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from tests.support.kernel import kernel
from tests.support.mcp_server import TEXT
from tests.support.processes import is_running
from tuichat import ToolError
from tuichat.kernel.messages import Send
from tuichat.tools import mcp


async def test_a_server_that_dies_fails_that_call_and_starts_again(servers, capfd):
    servers.add()
    pid, die = await mcp("test", ["die", "pid"])
    first = await pid()
    with pytest.raises(ToolError, match=r"'test' stopped before it answered.\ndying with"):
        await die()
    second = await pid()
    os.kill(int(second), signal.SIGKILL)
    while os.path.exists(f"/proc/{second}") or is_running(second):  # noqa: PTH110
        await asyncio.sleep(0.01)
    assert len({first, second, await pid()}) == 3
    assert servers.calls.count("die {}") == 1 and capfd.readouterr() == ("", "")


async def test_a_server_that_hangs_is_killed_with_its_children(servers):
    servers.add(timeout=0.5)
    [hang] = await mcp("test", ["hang"])
    with pytest.raises(ToolError, match=r"no result within 0\.5 seconds"):
        await hang()
    servers.wait_until_all_have_ended()
    servers.add()
    [echo] = await mcp("test", ["echo"])
    assert await echo(text="again") == "again"


@pytest.mark.parametrize("cause", ["timeout", "edit"])
async def test_calls_in_flight_finish_before_a_restart(servers, cause):
    servers.add(tools=[{"name": "wait", "inputSchema": TEXT}, {"name": "pid"}], timeout=100)
    wait, pid = await mcp("test")
    halfway = asyncio.create_task(wait("go"))
    while not servers.calls:
        await asyncio.sleep(0.01)
    if cause == "timeout":
        servers.add(timeout=0.1)
        with pytest.raises(ToolError, match="no result within"):
            await wait("never")
    servers.add(env={"A": "b"} if cause == "edit" else {})
    later = asyncio.create_task(pid())
    connection = sys.modules["tuichat.tools.mcp_client.pool"].POOL._connections["test"]
    while connection.is_usable:
        await asyncio.sleep(0.01)
    (servers.home / "go").touch()
    assert await halfway == "go"
    assert await later == str(servers.pids[1]) and not is_running(servers.pids[0])


async def test_a_server_that_does_not_start_says_why(servers, monkeypatch):
    servers.add(command="sh", args=["-c", "echo 'No module named x' >&2"])
    with pytest.raises(ToolError, match=r"'test' did not start.\nNo module named x"):
        await mcp("test")
    monkeypatch.setattr("tuichat.tools.mcp_client.connection.START_TIMEOUT", 0)
    servers.add(command="sh", args=["-c", "echo started $$ > log; while read _; do :; done"], timeout=0.2)
    with pytest.raises(ToolError, match=r"did not start: it gave no answer within 0\.2 seconds"):
        await mcp("test")
    servers.wait_until_all_have_ended()


def test_calls_from_many_tasks_and_loops_share_one_server_until_its_entry_changes(servers):
    async def pids():
        async def one():
            return await (await mcp("test", ["pid"]))[0]()

        return set(await asyncio.gather(*(one() for _ in range(5))))

    servers.add()
    first = asyncio.run(pids())
    assert asyncio.run(pids()) == first == {str(servers.pids[0])}
    servers.add(env={"A": "b"})
    assert asyncio.run(pids()) == {str(servers.pids[1])} and not is_running(servers.pids[0])


async def hanging(servers):
    async with asyncio.timeout(60):
        while len(servers.pids) < 2:
            await asyncio.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_a_hung_server_ends_with_a_program(servers, number):
    servers.add()
    program = "import asyncio, tuichat.tools as t; asyncio.run(asyncio.run(t.mcp('test', 'hang'))[0]())"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        await hanging(servers)
        process.send_signal(number)
    servers.wait_until_all_have_ended()


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_hung_server_ends_with_the_kernel(servers, script, is_killed):
    servers.add(readOnly=["hang"])
    bot = script("""
        from tuichat.tools import mcp
        async def bot():
            yield listen()
            await (await mcp("test", ["hang"]))[0]()
    """)
    async with kernel(bot) as screen:
        screen.client.send(Send("go"))
        await hanging(servers)
        if is_killed:
            os.kill(screen.client.pid, signal.SIGKILL)
            servers.wait_until_all_have_ended()
    servers.wait_until_all_have_ended()
