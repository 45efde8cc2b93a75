"""What a contender is asked, and what it answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Job:
    """The schema is an object's, an `enum` of texts or an `integer`. The last two are written bare."""

    messages: list[dict[str, str]]
    max_tokens: int
    schema: dict[str, Any] | None = None
    others: tuple[str, ...] = ()  # further rows, sent at the same time: each replaces the last message

    def rows(self) -> "list[Job]":
        return [self.asking(text) for text in (self.messages[-1]["content"], *self.others)]

    def numbered(self, number: int) -> "Job":
        """The same rows, each with a new start, so that no contender has them cached."""
        first, *others = (f"{number}. {row.messages[-1]['content']}" for row in self.rows())
        return replace(self.asking(first), others=tuple(others))

    def first(self, count: int) -> "Job":
        return replace(self, others=self.others[: count - 1])

    def repeated(self, count: int) -> "Job":
        return replace(self, others=(self.messages[-1]["content"],) * (count - 1))

    def asking(self, text: str) -> "Job":
        return replace(self, messages=[*self.messages[:-1], {"role": "user", "content": text}], others=())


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
