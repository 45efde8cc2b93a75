"""What all of a conversation's turns share."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuichat.journal.tree import Journal
from tuichat.language.events import Approval, Event, Verdict
from tuichat.language.options import HoleOptions
from tuichat.models.pool import ModelPool
from tuichat.runtime.turn import Outcome

Approver = Callable[[Approval], bool | Verdict | Awaitable[bool | Verdict]]


@dataclass
class Config:
    journal: Journal
    models: ModelPool
    emit: Callable[[Event], None]
    defaults: HoleOptions = field(default_factory=HoleOptions)
    parameters: dict[str, Any] = field(default_factory=dict)
    approve: Approver | None = None
    stubs: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    inspect: bool = False
    last: Outcome = field(default_factory=Outcome)

    async def ask(self, approval: Approval) -> Verdict:
        """With nobody to ask, the answer is no."""
        answer = self.approve(approval) if self.approve else False
        verdict = await answer if inspect.isawaitable(answer) else answer
        if isinstance(verdict, str):
            return verdict if verdict in ("once", "always") else "deny"
        return "once" if verdict else "deny"
