"""Runs the app on a socket, until it is told to end or its task is cancelled."""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from tuichat.language.errors import TuichatError

GRACE_SECONDS = 8  # Docker kills after ten


def bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise TuichatError(f"Port {port} is in use. Choose another with --port.") from None
        raise TuichatError(
            f"Cannot listen on {host!r}, port {port}: {error}. Check --host and --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's to handle."""
        yield


async def serve_on(listener: socket.socket, app: ASGIApp, ending: asyncio.Event | None = None) -> None:
    """Once `ending` is set it takes no more requests, and gives those that it has a while to finish."""
    server = _Uvicorn(uvicorn.Config(app, lifespan="off", ws="none", log_level="error", server_header=False))
    state, serving = server.server_state, asyncio.create_task(server.serve([listener]))
    try:
        await (ending or asyncio.Event()).wait()
        server.should_exit = True
        await asyncio.wait([serving], timeout=GRACE_SECONDS)
    finally:  # uvicorn's own shutdown would wait for every turn to end
        serving.cancel()
        for accepting in server.servers if server.started else ():
            accepting.close()
        for connection in list(state.connections):
            connection.transport.abort()  # as if its client had left, which stops its turn
        await asyncio.wait([serving, *state.tasks])
