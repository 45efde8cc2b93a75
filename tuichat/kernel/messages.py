"""What passes between the screen and the kernel, besides the conversation's own events.

`Work` commands run one at a time, in order, each between a `Busy` and an `Idle`. The others are
answered at once, even during a turn.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tuichat.language.events import Approval, ConversationListing, Event, Verdict
from tuichat.language.generation import ModelListing, ModelOptions, Token

if TYPE_CHECKING:  # it imports the shapes, which the first frame must not wait for
    from tuichat.language.options import DefaultOptions


@dataclass(frozen=True)
class Launch:
    """What the command line asked for."""

    bot: str  # the absolute path of its file
    conversation: str | None = None  # to resume
    model: str | None = None
    model_options: ModelOptions = field(default_factory=ModelOptions)
    parameters: dict[str, str] = field(default_factory=dict)
    defaults: "DefaultOptions" = field(default_factory=lambda: {})  # noqa: PIE807  (mypy refuses `dict`)


@dataclass(frozen=True)
class Command:
    pass


@dataclass(frozen=True)
class Work(Command):
    pass


@dataclass(frozen=True)
class Open(Work):
    """Starts a new conversation with the bot at this path, or resumes one. The model stays loaded."""

    bot: str | None = None
    conversation: str | None = None


@dataclass(frozen=True)
class Send(Work):
    message: str


@dataclass(frozen=True)
class Redo(Work):
    """Runs a turn again on a new branch: the last by default, and with `message` if that was edited."""

    turn: str | None = None
    message: str | None = None


@dataclass(frozen=True)
class SetHole(Work):
    """Puts this text in the hole, and runs the rest of its turn on a new branch."""

    hole: str
    text: str


@dataclass(frozen=True)
class Pick(Work):
    """Makes this sample the winner of its `vote` or `best`, and runs the rest of its turn on a new branch."""

    branch: str


@dataclass(frozen=True)
class SwitchBranch(Work):
    turn: str  # one of a `TurnStarted.branches`


@dataclass(frozen=True)
class Reload(Work):
    """Reloads if any of the bot's files changed, and redoes the last turn unless it had effects.

    The kernel does so by itself too, a moment after any save. `path` moves the bot to another file.
    """

    path: str | None = None


@dataclass(frozen=True)
class SwitchModel(Command):
    model: str


@dataclass(frozen=True)
class Stop(Command):
    """Ends the running work and refuses what waits. With none, cancels a model's download."""


@dataclass(frozen=True)
class Answer(Command):
    question: int
    verdict: Verdict


@dataclass(frozen=True)
class ReadAhead(Command):
    """What the user has typed so far, for the model to read ahead."""

    text: str


@dataclass(frozen=True)
class Inspect(Command):
    hole: str


@dataclass(frozen=True)
class ListModels(Command):
    pass


@dataclass(frozen=True)
class ListConversations(Command):
    query: str = ""


@dataclass(frozen=True)
class Rename(Command):
    conversation: str
    title: str


@dataclass(frozen=True)
class Delete(Command):
    """Deleting the open conversation starts a new one."""

    conversation: str


@dataclass(frozen=True)
class Export(Command):
    """Writes a new file, and answers with an `Exported`. Never overwrites."""

    conversation: str
    format: Literal["markdown", "json"]
    path: str


HistoryCommand = ListConversations | Rename | Delete | Export


@dataclass(frozen=True, slots=True)
class Busy(Event):
    pass


@dataclass(frozen=True, slots=True)
class Idle(Event):
    pass


@dataclass(frozen=True, slots=True)
class Opened(Event):
    """This is now the conversation. A `Rebuilt` follows, then any live opening turn."""

    conversation: str
    bot: str  # the path of its file


@dataclass(frozen=True, slots=True)
class ScriptRead(Event):
    """The bot's file holds this now. `ScriptLoaded` or `ScriptFailed` follows."""

    path: str
    source: str


@dataclass(frozen=True, slots=True)
class ScriptLoaded(Event):
    path: str
    reloaded: bool


@dataclass(frozen=True, slots=True)
class ScriptFailed(Event):
    """The script cannot run. The last version that loaded, if any, keeps running."""

    error: str
    line: int | None  # in the bot's own file


@dataclass(frozen=True, slots=True)
class Refused(Event):
    """A command did nothing. `unsent` is a message to give back to the user."""

    error: str
    unsent: str | None = None


@dataclass(frozen=True, slots=True)
class ModelFailed(Event):
    """The conversation has no model until a `SwitchModel`; sending a message tries this one again."""

    error: str


@dataclass(frozen=True, slots=True)
class MemoryUsed(Event):
    used: int
    total: int


@dataclass(frozen=True, slots=True)
class Asked(Event):
    """Waits for an `Answer`. The next `Idle` withdraws it."""

    question: int
    approval: Approval


@dataclass(frozen=True, slots=True)
class Printed(Event):
    text: str


@dataclass(frozen=True, slots=True)
class Inspected(Event):
    """`tokens` is empty for a hole that was set by hand, scored or filled by a server."""

    hole: str
    prompt: str
    tokens: tuple[Token, ...]


@dataclass(frozen=True, slots=True)
class ModelsListed(Event):
    models: tuple[ModelListing, ...]


@dataclass(frozen=True, slots=True)
class ConversationsListed(Event):
    query: str
    conversations: tuple[ConversationListing, ...]  # newest first


@dataclass(frozen=True, slots=True)
class Exported(Event):
    path: str


@dataclass(frozen=True, slots=True)
class KernelDied(Event):
    """From the client. If `restarting`, a new kernel resumes the conversation; else the next command does."""

    reason: str
    restarting: bool
