"""What a contender is asked, and what it answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    """The schema is an object's, an `enum` of texts or an `integer`. The last two are written bare."""

    messages: list[dict[str, str]]
    max_tokens: int
    schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class Run:
    seconds: float
    text: str
    tokens: int
    passes: int = 0  # forward passes, which only tuichat tells


Runner = Callable[[Job], Awaitable[Run]]


class JobFailed(Exception):
    """The contender raised an error on one job, and can go on with the next."""


def job(system: str, user: str, max_tokens: int, schema: dict[str, Any] | None = None) -> Job:
    return Job([{"role": "system", "content": system}, {"role": "user", "content": user}], max_tokens, schema)
