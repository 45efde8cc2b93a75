"""Settings that name MCP servers, and what those servers then did."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests.support.processes import is_running

SERVER = str(Path(__file__).with_name("mcp_server.py"))


class Servers:
    def __init__(self, home):
        self.home, self.file, self.entries = home, home / "mcp.json", {}
        home.mkdir(exist_ok=True)

    def add(self, name="test", tools=None, args=(), **entry):
        """The misbehaving server, unless the entry has a command or an address."""
        if tools is not None:
            (self.home / "tools.json").write_text(json.dumps(tools))
        own = {"command": sys.executable, "args": ["-S", "-I", SERVER, *args]}
        self.entries[name] = ({"args": list(args)} if entry.keys() & {"command", "url"} else own) | entry
        self.file.write_text(json.dumps({"mcpServers": self.entries}))

    @property
    def log(self):
        return (self.home / "log").read_text().splitlines() if (self.home / "log").exists() else []

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.log if line.startswith("started")]

    @property
    def calls(self):
        return [line for line in self.log if not line.startswith("started")]

    def wait_until_all_have_ended(self):
        deadline = time.monotonic() + 60
        while any(map(is_running, self.pids)):
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.fixture
def servers(home):
    yield Servers(home)
    if pool := sys.modules.get("tuichat.tools.mcp_client.pool"):
        pool.POOL.close()
