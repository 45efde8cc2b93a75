"""A stdio server as a process: its command line, its standard error, and a watchdog that ends it with us."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client

from tuichat.language.errors import ToolError
from tuichat.threads import in_thread
from tuichat.tools.mcp_client.config import Entry

LOG_TAIL = 65_536  # bytes; far more than is shown, so that no shown secret has lost its start

# The SDK gives a server a session of its own, and does not tell its id.
_REPORT_PID = 'echo $$ >&2; exec "$@"'
# Its input is a pipe that only we hold open. Signal 0 only checks, while the server ends by itself.
_WATCHDOG = "read _; for s in 0 0 0 0 0 TERM 0 0 0 0 KILL; do kill -s $s -- -{} || exit; sleep 0.1; done"


class ServerProcess:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._pid: int | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._log = b""

    @property
    def log(self) -> str:
        return self._log.decode(errors="replace")

    @property
    def has_exited(self) -> bool:
        try:
            if self._pid:
                os.kill(self._pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # it has changed its user, as sudo does
            pass
        return False

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        """When it closes, the server and all that it started have ended."""
        entry = self._entry
        arguments = ["-c", _REPORT_PID, "sh", self._program(), *entry.command[1:]]
        parameters = StdioServerParameters(command="/bin/sh", args=arguments, env=entry.env, cwd=entry.cwd)
        ours, theirs = os.pipe()
        reader = threading.Thread(target=self._read_log, args=(ours,), daemon=True)
        reader.start()
        try:
            with os.fdopen(theirs, "w") as errlog:
                async with stdio_client(parameters, errlog) as streams:
                    try:
                        yield streams
                    finally:
                        self._release_watchdog()  # it waits less than the SDK would
        finally:
            await in_thread(lambda job: self._wait(reader))

    def _release_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.close()

    def _wait(self, reader: threading.Thread) -> None:
        reader.join(1)  # a process that has left the group may keep the pipe open
        self._release_watchdog()
        if self._watchdog:
            self._watchdog.wait()

    def _program(self) -> str:
        entry = self._entry
        if not entry.cwd.is_dir():
            raise ToolError('its "cwd" is no folder')
        program = entry.command[0]
        place = str(entry.cwd / program) if "/" in program else program
        if found := shutil.which(place, path=entry.env.get("PATH")):
            return os.path.abspath(found)  # noqa: PTH100  # following links would leave a virtual environment
        name = re.split("[ =]", program)[0]  # what follows may be a secret
        raise ToolError(f"there is no program {name!r}: install it, or give its full path")

    def _read_log(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            if (first := pipe.readline().strip()).isdigit():
                self._pid, nowhere = int(first), subprocess.DEVNULL
                self._watchdog = subprocess.Popen(
                    _WATCHDOG.format(self._pid), shell=True, start_new_session=True,
                    stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere,
                )  # fmt: skip
            while chunk := pipe.read1():
                self._log = (self._log + chunk)[-LOG_TAIL:]
