"""What happens in a conversation, in order.

A turn's events lie between its `TurnStarted` and its `TurnEnded`. `Shown` alone carries what the user
may see: a turn's `Shown` texts join to its reply. `line` is a line of the bot's own file.
"""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, dataclass_transform

from tuichat.language.generation import Ending, ModelInfo, Override, Span

TurnStatus = Literal["done", "stopped", "failed"]
ForkKind = Literal["parallel", "vote", "best"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Every subclass is a frozen dataclass. Events are, and so are the screen's commands."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Event(Frozen):
    def as_json(self) -> dict[str, Any]:
        return {"type": re.sub("(?<=.)(?=[A-Z])", "_", type(self).__name__).lower(), **asdict(self)}


class StepEvent(Event):
    """The events of branches that run at once are interleaved, so these say whose they are."""

    branch: str | None = field(default=None, kw_only=True)  # a `branch_id`; None in the script's main line


def branch_id(fork: str, index: int) -> str:
    return f"{fork}.{index}"


class TurnStarted(Event):
    turn: str
    message: str | None  # None for an opening: what runs before the first `listen`
    branches: tuple[str, ...] = ()  # this turn and its alternatives, oldest first; not a fork's branches
    previous_reply: str | None = None  # of the turn that this one redoes
    carried_over: str | None = None  # why the script began again here; such an opening shows nothing


class TextAdded(StepEvent):
    """Fixed text joined the prompt: hidden text, the user's message or a `say`."""

    role: Literal["system", "user", "assistant", "result"]
    text: str
    line: int | None = None


class Shown(Event):
    text: str


class HoleStarted(StepEvent):
    hole: str  # unique in the conversation
    name: str
    shape: str
    visible: bool
    line: int | None = None
    options: tuple[str, ...] = ()  # of a choice or a distribution


class HoleWritten(Event):
    """More of the hole's text. Live only."""

    hole: str
    span: Span


class HoleRetried(Event):
    """What was written failed a check, and the hole starts again. Live only."""

    hole: str
    reason: str


class HoleEnded(Event):
    hole: str
    name: str
    text: str
    spans: tuple[Span, ...]  # the whole of it, in place of what `HoleWritten` gave
    ending: Ending | None  # None when it failed
    seconds: float
    enforced_by: str
    probabilities: dict[str, float] | None = None
    error: str | None = None
    overrides: tuple[Override, ...] = ()
    thought_cut: bool = False
    model: str = ""  # the name of the one that wrote it
    format: str = ""  # that a call was written in
    further: int = 0  # how many more calls the model made with it, for the next call holes


class ToolStarted(StepEvent):
    call: str
    name: str
    arguments: dict[str, Any]
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Frame:
    """One place in a traceback."""

    file: str
    line: int
    function: str
    code: str  # that line, as it was then
    is_own: bool  # the bot or a helper, whose `file` is relative to the bot's folder


class ToolEnded(Event):
    call: str
    name: str
    result: Any  # as JSON
    seconds: float
    error: str | None = None
    withheld: bool = False  # an effect that did not run, in a case or a rerun
    traceback: tuple[Frame, ...] = ()  # of the error, the innermost last


class AsideStarted(StepEvent):
    fresh: bool = False


class AsideEnded(StepEvent):
    """The text since the matching `AsideStarted` has left the prompt."""


class ForkStarted(StepEvent):
    """A `parallel`, a `vote` or a `best` starts `count` branches."""

    fork: str  # unique in the conversation
    kind: ForkKind
    count: int
    line: int | None = None


@dataclass(frozen=True, slots=True)
class BranchResult:
    """With neither a value nor an error, the branch was stopped."""

    value: str | None = None  # in short, for people
    error: str | None = None
    counted: bool = False
    share: float | None = None  # in a `vote`: of the counted samples, those with this value
    score: str | None = None  # in a `best`
    group: int | None = None  # in a `vote`: the first sample with this value


class BranchEnded(Event):
    branch: str
    result: BranchResult  # before it is counted


class ForkEnded(Event):
    """The winner's text, if there is one, has joined the prompt. That of the other branches has not."""

    fork: str
    results: tuple[BranchResult, ...]
    winner: int | None
    picked: bool = False  # by the user


class TurnsDropped(Event):
    """The oldest `count` turns, in all, are now out of the prompt."""

    count: int


@dataclass(frozen=True, slots=True)
class Variable:
    function: str  # the generator whose local it is
    name: str
    text: str  # like its repr, with … where that is cut
    changed: bool  # by this turn, in place too


class VariablesRead(Event):
    """The locals of the generators that wait at a turn's `listen`, the outermost first. Never stored."""

    variables: tuple[Variable, ...]


class TurnEnded(Event):
    turn: str
    status: TurnStatus
    reply: str
    cut: bool = False  # the token budget ended a hole or a thought, hidden or not
    ended: bool = False  # the bot returned
    error: str | None = None
    line: int | None = None
    prompt_tokens: int = 0
    evaluated_tokens: int = 0
    generated_tokens: int = 0
    forward_passes: int = 0
    seconds: float = 0.0
    cuts: tuple[str, ...] = ()  # what was cut, in words: "the reply", "the hole 'plan'", "a thought"
    model: str = ""  # the one that wrote the reply or, for a reply that the script says, its last hole
    overridden: tuple[str, ...] = ()  # the names of the holes whose value the mask chose against the model

    @property
    def cautions(self) -> list[str]:
        """A sentence for each value that is not as the model meant it."""
        chosen = "the hole {!r} was overridden: the mask chose its value against the model."
        return [f"{cut} was cut at its token limit." for cut in self.cuts] + [
            chosen.format(name) for name in self.overridden
        ]


class Rebuilt(Event):
    """The conversation from its start, in place of all turns shown so far."""

    events: tuple[Event, ...]


class Notice(Event):
    """A warning wants the user's eye; the rest is for the trace. May come outside a turn."""

    text: str
    warning: bool = False
    line: int | None = None


class Progress(Event):
    """Slow work: a download, a conversion, a load or an index. `finished` clears it."""

    text: str
    done: int | None = None
    total: int | None = None
    unit: Literal["bytes", "items"] = "items"
    finished: bool = False


class ModelReady(Event):
    """The conversation's own model has loaded."""

    info: ModelInfo


@dataclass(frozen=True, slots=True)
class ConversationListing:
    id: str
    title: str
    bot: str  # the path of its file
    updated: float  # seconds since the epoch
    excerpt: str = ""  # in a search: the words around the first match in a message or a reply
    trouble: str = ""  # the worst in any turn: "error", "overridden" or "cut"


@dataclass(frozen=True, slots=True)
class Approval:
    """A question for the user, to be answered with a `Verdict`."""

    name: str  # the tool's; for the other kinds, the kind
    arguments: dict[str, Any] = field(default_factory=dict)
    # The whole question for the other kinds. For a tool, why it is asked about whatever was approved before.
    caution: str | None = None
    kind: Literal["tool", "carry_over", "stored_script"] = "tool"


# "always" approves this tool for the rest of the conversation.
Verdict = Literal["once", "always", "deny"]
