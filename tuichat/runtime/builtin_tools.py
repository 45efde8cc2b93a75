"""The clock and chance, in forms that survive replay."""

import random
import secrets
from datetime import datetime

from tuichat.language.tools import tool


@tool(read_only=True)
async def now() -> datetime:
    """The local date and time, with its offset from UTC."""
    return datetime.now().astimezone()


@tool(read_only=True)
async def random_seed() -> int:
    return secrets.randbits(48)


async def rng() -> random.Random:
    """A source of chance that gives the same numbers on replay."""
    return random.Random(await random_seed())
