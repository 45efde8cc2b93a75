"""What passes between the screen and the kernel, besides the conversation's own events.

`Work` commands run one at a time, in order, each between a `Busy` and an `Idle`. The others are
answered at once, even during a turn.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, cast

from tuichat.language.events import Approval, ConversationListing, Event, Frozen, Verdict
from tuichat.language.generation import ModelListing, ModelOptions, Token

if TYPE_CHECKING:  # it imports the shapes, which the first frame must not wait for
    from tuichat.language.options import DefaultOptions


@dataclass(frozen=True)
class Launch:
    """What the command line asked for, or where the last kernel was."""

    bot: str  # the absolute path of its file
    conversation: str | None = None  # to resume
    model: str | None = None
    model_options: ModelOptions = field(default_factory=ModelOptions)
    parameters: dict[str, Any] = field(default_factory=dict)
    defaults: "DefaultOptions" = field(default_factory=lambda: cast("DefaultOptions", {}))
    from_form: bool = False  # those two are, so a saved conversation keeps its own


class Command(Frozen):
    pass


class Work(Command):
    pass


class Open(Work):
    """Starts a new conversation with the bot at this path, or resumes one. The model stays loaded."""

    bot: str | None = None
    conversation: str | None = None


class Send(Work):
    message: str


class Redo(Work):
    """Runs a turn again on a new branch: the last by default, and with `message` if that was edited."""

    turn: str | None = None
    message: str | None = None


class Rerun(Work):
    """Sends every message of the conversation again, on a new branch, with no effects."""


class OfferPin(Work):
    """Answered with a `PinOffered`."""

    turn: str


class PinTurn(Work):
    """Adds the turn to the bot's cases. The other fields say what must hold, as `case_from` takes them."""

    turn: str
    holes: tuple[str, ...] = ()
    reply: bool | dict[str, str] = False
    calls: bool = False


class OpenCase(Work):
    """Runs the case with this id into a new conversation, and opens that."""

    id: str | int


class RunCases(Command):
    """Unless it is `asked` for, a run that is long or may cost money is held."""

    asked: bool = True


class Train(Command):
    """Starts training the bot, or stops that. `TrainingProgress` events tell how it goes."""

    stop: bool = False


class SetHole(Work):
    """Puts this text in the hole, and runs the rest of its turn on a new branch."""

    hole: str
    text: str


class Pick(Work):
    """Makes this sample the winner of its `vote` or `best`, and runs the rest of its turn on a new branch."""

    branch: str


class SwitchBranch(Work):
    turn: str  # one of a `TurnStarted.branches`


class Reload(Work):
    """Reloads if any of the bot's files changed, and redoes the last turn unless it had effects.

    The kernel does so by itself too, a moment after any save. `path` moves the bot to another file.
    """

    path: str | None = None


class Configure(Work):
    """The fields of the `Form` that changed, as typed. An empty one goes back to its default."""

    parameters: dict[str, str]
    options: dict[str, str]


class SwitchModel(Command):
    model: str


class Stop(Command):
    """Ends the running work and refuses what waits. With none, cancels a model's download.

    With `cases`, it ends only their run.
    """

    cases: bool = False


class Answer(Command):
    question: int
    verdict: Verdict


class ReadAhead(Command):
    """What the user has typed so far, for the model to read ahead."""

    text: str


class Inspect(Command):
    hole: str


class ListNames(Command):
    pass


class ListModels(Command):
    pass


class ListConversations(Command):
    query: str = ""
    served: bool = False


class Rename(Command):
    conversation: str
    title: str


class Delete(Command):
    """Deleting the open conversation starts a new one."""

    conversation: str


class Export(Command):
    """Writes a new file, and answers with a `Reported`. Never overwrites."""

    conversation: str
    format: Literal["markdown", "json"]
    path: str


HistoryCommand = ListConversations | Rename | Delete | Export


class Busy(Event):
    pass


class Idle(Event):
    pass


class Opened(Event):
    """This is now the conversation. A `Rebuilt` follows, then any live opening turn."""

    conversation: str
    bot: str  # the path of its file


class ScriptRead(Event):
    """The bot's file has been read. `ScriptLoaded` or `ScriptFailed` follows."""

    path: str


class ScriptLoaded(Event):
    path: str
    reloaded: bool


class ScriptFailed(Event):
    """The script cannot run. The last version that loaded, if any, keeps running."""

    error: str
    line: int | None  # in the bot's own file


@dataclass(frozen=True, slots=True)
class FormField:
    name: str
    text: str  # empty if it is not set
    default: str | None  # None if it has to be set
    wanted: str  # what it takes, in words


class Form(Event):
    """What can be set for the bot, and how it is set now. Sent whenever that may have changed."""

    parameters: tuple[FormField, ...]
    options: dict[str, Any]
    is_needed: bool = False  # the bot cannot run with these parameters


class FormAnswered(Event):
    """The values of a `Configure` were checked. Unless there is an `error`, they are applied next."""

    error: str | None = None


class Configured(Event):
    """What new conversations start with from now on."""

    parameters: dict[str, Any]
    defaults: "DefaultOptions"


class Refused(Event):
    """A command did nothing. `unsent` is a message to give back to the user."""

    error: str
    unsent: str | None = None


class ModelFailed(Event):
    """The conversation has no model until a `SwitchModel`; sending a message tries this one again."""

    error: str


class MemoryUsed(Event):
    used: int
    total: int


class Asked(Event):
    """Waits for an `Answer`. The next `Idle` withdraws it."""

    question: int
    approval: Approval


class Printed(Event):
    text: str


class Inspected(Event):
    """`tokens` is empty for a hole that was set by hand, scored or filled by a server."""

    hole: str
    prompt: str
    tokens: tuple[Token, ...]


@dataclass(frozen=True, slots=True)
class PublicName:
    """Something that a bot can import."""

    module: str
    name: str
    parameters: tuple[str, ...]  # such as "name", "shape=str" and "**options"
    keywords: tuple[str, ...]  # that are worth completing in a call
    summary: str


class NamesListed(Event):
    names: tuple[PublicName, ...]


class ModelsListed(Event):
    models: tuple[ModelListing, ...]
    recent: tuple[str, ...] = ()  # the names of those lately used, the last first


class ConversationsListed(Event):
    query: str
    conversations: tuple[ConversationListing, ...]  # newest first


class Reported(Event):
    """What a command did, in words for the user."""

    text: str
    kind: Literal["success", "note"] = "success"


class TrainingProgress(Event):
    progress: str | None  # None once it has ended


class PinOffered(Event):
    """What a case made of this turn would hold, and what it could expect. Values are written out."""

    turn: str
    about: str  # what would be saved, and where
    holes: dict[str, str]  # but for one that is the whole reply
    by_hand: tuple[str, ...]  # the names among them
    calls: str  # empty if there were none
    reply: str
    reply_by_hand: bool


@dataclass(frozen=True, slots=True)
class CaseListing:
    id: str | int
    line: int
    messages: tuple[str, ...]  # one for each turn
    expected: tuple[str, ...]  # likewise, written out


class CasesListed(Event):
    """The bot's cases as its file has them now. `problem` names the bad lines, and then there are none."""

    path: str
    cases: tuple[CaseListing, ...] = ()
    problem: str = ""


CaseStatus = Literal["pass", "fail", "changed", "fixed", "broken"]
# "new": no run was wanted yet. "held": one is due, and waits to be asked for.
RunState = Literal["new", "held", "running", "done", "stopped", "failed"]


class CasesRun(Event):
    """The run of the cases is now in this state. `remark` says why, or has a finished run's warnings."""

    state: RunState
    remark: str = ""


class CaseChecked(Event):
    index: int  # in the last `CasesListed`
    status: CaseStatus  # against the last whole run
    problems: tuple[tuple[int, str], ...]  # each with its turn's number
    got: dict[str, str]  # the holes, calls and reply of the turn that failed, or else of the last
    turns: tuple[bool | None, ...] = ()  # whether each passed; None where nothing was judged


class CaseOpened(Event):
    """The conversation that was just opened is this case, up to the first turn that fails."""

    id: str | int
    problems: tuple[str, ...]  # of that turn
    hole: str | None  # the name of the first that is wrong in it


class KernelDied(Event):
    """From the client. If `restarting`, a new kernel resumes the conversation; else the next command does."""

    reason: str
    restarting: bool


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def option_text(option: object) -> str:
    """As the form and the command line take it."""
    if isinstance(option, bool):
        return "on" if option else "off"
    return "" if option is None else str(option)
