"""Frames on the socket between screen and kernel.

Pickle is safe here: the socket is a private pair between a process and its own child, and only the values
of `messages` and `language.events` are sent.
"""

import asyncio
import pickle
import struct
from io import BufferedIOBase
from typing import Any

from tuichat.language.events import Event

_LENGTH = struct.Struct("!Q")


class Stopped(Event):
    """The kernel has obeyed a `Stop`, so the client need not signal or kill it."""


def frame(value: object) -> bytes:
    body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


def read(stream: BufferedIOBase) -> Any:
    """Raises `EOFError` once the other end has gone."""

    def exactly(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    return pickle.loads(exactly(*_LENGTH.unpack(exactly(_LENGTH.size))))


async def receive(reader: asyncio.StreamReader) -> Any:
    """As `read`, for the screen's event loop."""
    return pickle.loads(await reader.readexactly(*_LENGTH.unpack(await reader.readexactly(_LENGTH.size))))
