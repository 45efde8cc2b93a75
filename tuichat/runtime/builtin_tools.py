"""The clock, chance and the caller, in forms that survive replay."""

import random
import secrets
from contextvars import ContextVar
from datetime import datetime

from tuichat.language.tools import tool

request_user: ContextVar[str | None] = ContextVar("request_user", default=None)


@tool(read_only=True)
async def now() -> datetime:
    """The local date and time, with its offset from UTC."""
    return datetime.now().astimezone()


@tool(read_only=True)
async def caller() -> str | None:
    """The `user` that a request to `tuichat serve` names. None if it names none, and outside `serve`."""
    return request_user.get()


@tool(read_only=True)
async def random_seed() -> int:
    return secrets.randbits(48)


async def rng() -> random.Random:
    """A source of chance that gives the same numbers on replay."""
    return random.Random(await random_seed())
