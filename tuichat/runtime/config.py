"""A chat's configuration."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from tuichat.bots.resolve import beside
from tuichat.journal.records import BranchPath, ToolRecord, Turn
from tuichat.language.events import Approval, Event, Verdict
from tuichat.language.generation import Prompt
from tuichat.language.options import DefaultOptions, HoleOptions
from tuichat.language.request import BranchPlace, Request
from tuichat.language.steps import Distribution, Hole
from tuichat.language.tools import Tool
from tuichat.models.adapter import SUFFIX, Adapter, find_adapter
from tuichat.models.base import Model
from tuichat.models.pool import ModelPool

Approver = Callable[[Approval], bool | Verdict | Awaitable[bool | Verdict]]
# Sees each call before it runs. Gives a finished record to use in its place, or None; may raise `ToolError`.
StandIn = Callable[[Tool, ToolRecord], ToolRecord | None]


@dataclass(frozen=True)
class OpenHole:
    """A hole that is about to go to the model."""

    step: Hole | Distribution
    branch: BranchPath
    places: tuple[BranchPlace, ...]
    set: Callable[[str, str], Awaitable[None]]  # takes its text, and who says so; may raise `Misfit`
    # What a model would be sent. They take that model, and the hole's `model` option for it.
    prompt: Callable[[Model, object], Awaitable[Prompt]]
    request: Callable[[Model, object], Awaitable[Request]]


# Sees each hole before the model does. If it sets the hole, the model is not asked.
Preset = Callable[[OpenHole], Awaitable[None]]


class EffectRule(Protocol):
    """Decides on repeats where nobody can be asked. An error from it fails the turn, past any script."""

    async def recorded(self, turn: Turn, index: int, call: ToolRecord, is_effect: bool) -> ToolRecord | None:
        """An earlier call whose result this outermost one gets, in place of running."""

    async def begin(self, turn: Turn, index: int, call: ToolRecord, outermost: ToolRecord) -> None:
        """Returns if this effect may start."""


class Trained(NamedTuple):
    adapter: Adapter | None = None
    model: Model | None = None  # once it has loaded


def adapter_of(bot: Path, defaults: DefaultOptions) -> Adapter | None:
    """The trained model that a chat with these defaults uses now."""
    trained = defaults.get("trained", True)
    return find_adapter(beside(bot, SUFFIX) if trained is True else Path(trained)) if trained else None


@dataclass(frozen=True)
class Config:
    """What the caller gave `Chat`. It owns no state, and `Chat.configure` replaces it whole."""

    models: ModelPool
    emit: Callable[[Event], None]
    defaults: HoleOptions
    parameters: Mapping[str, Any]
    approve: Approver | None
    stubs: Mapping[str, Callable[..., Any]]
    inspect: bool
    variables: bool  # each turn reports the script's variables
    stand_in: Callable[[], StandIn | None]  # gives the chat's, as it is now
    preset: Callable[[], Preset | None]
    # Set by `serve`.
    effects: EffectRule | None = None
    trained: Trained | None = None  # stands, whatever becomes of the adapter's folder

    def trained_for(self, bot: Path) -> Trained:
        return self.trained or Trained(adapter_of(bot, self.defaults))

    def defaults_for(self, model: Model, is_free_text: bool = True) -> HoleOptions:
        """A hole's own options go before these: the chat's, then the model's."""
        own = dict(model.info.defaults)
        if not is_free_text:  # a value often repeats the prompt, and a penalty would turn it into another
            own.pop("repeat_penalty", None)
        return cast(HoleOptions, own | dict(self.defaults))

    async def ask(self, approval: Approval) -> Verdict:
        """With nobody to ask, the answer is no."""
        answer = self.approve(approval) if self.approve else False
        verdict = await answer if inspect.isawaitable(answer) else answer
        if isinstance(verdict, str):
            return verdict if verdict in ("once", "always") else "deny"
        return "once" if verdict else "deny"
