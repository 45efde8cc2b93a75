"""The journal's values: turns, and the results that a script got in them.

These are stored as they stand, so a change here is a change of the history's format.

A replay finds a record by its `key`, and messages name it by its `label`. A record `is_binding` if the user
saw it or it changed the world: a script that no longer reaches it cannot replay the turn.
"""

import builtins
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from tuichat.bots.namespace import Namespace, local_name
from tuichat.language.attachments import as_message
from tuichat.language.errors import TuichatError
from tuichat.language.events import BranchResult, ForkKind, Frame
from tuichat.language.generation import Ending, ModelOptions, Override, Span, Token, Usage
from tuichat.language.images import Picture
from tuichat.language.tools import ToolTimeout
from tuichat.text import as_text

Key = tuple[object, ...]
# Where a step ran among its turn's nested branches. Each level adds two numbers: the fork's, then the
# branch's index in it. () is outside any branch.
BranchPath = tuple[int, ...]

# Those that a message alone can build. A failure's names may come from a file of cases.
_BUILTIN_ERRORS: dict[str, type[Exception]] = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and kind is not ExceptionGroup
}


@dataclass(frozen=True)
class Setup:
    """What a turn ran with: the version of the script, the model and the options."""

    bot: str = ""  # the path of its file
    files: dict[str, bytes] = field(default_factory=dict)  # by path: the bot, its helpers and its grammars
    model: str | None = None
    model_options: ModelOptions = field(default_factory=ModelOptions)
    options: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    caller: str | None = None  # the `user` of a served conversation


@dataclass(frozen=True)
class Details:
    """What only the inspector needs of a hole."""

    prompt: str
    tokens: tuple[Token, ...] = ()


@dataclass(frozen=True)
class Failure:
    """An error that a script was given, and may have caught."""

    types: tuple[str, ...]  # the names of its class and of those above it
    message: str
    module: str = ""  # that defines its class

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        types = tuple(kind.__qualname__ for kind in type(error).__mro__)
        return cls(types, as_text(str(error)), local_name(type(error).__module__))

    def error(self, namespace: Namespace) -> Exception:
        """The error again, in the nearest class that this version of the bot has."""
        visible = [kind for kind in _family(TuichatError) if namespace.sees(kind.__module__)]
        # Of two classes with one name, the one from the recorded module wins.
        visible.sort(key=lambda kind: local_name(kind.__module__) == self.module)
        known = _BUILTIN_ERRORS | {kind.__qualname__: kind for kind in visible}
        kind = next((known[name] for name in self.types if name in known), Exception)
        return kind.__new__(kind, self.message)  # a script's subclass may have any __init__


def _family(kind: type[TuichatError]) -> Iterator[type[TuichatError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


@dataclass(frozen=True)
class HoleRecord:
    name: str
    shape: str
    visible: bool
    text: str = ""
    spans: tuple[Span, ...] = ()
    ending: Ending | None = None  # None until it has a text; one on which `check` raised has a failure too
    seconds: float = 0.0
    enforced_by: str = ""
    probabilities: dict[str, float] | None = None
    failure: Failure | None = None
    details: str | None = None  # the key to its prompt and tokens
    overrides: tuple[Override, ...] = ()
    thought_cut: bool = False
    model: str = ""  # the name of the one that wrote it
    logprob: float | None = None  # this and the next three are as in `Fill`
    sampled: int = 0
    format: str = ""
    further: tuple[str, ...] = ()
    order: int = 0  # in a branch, its place among the endings of its turn's concurrent steps
    branch: BranchPath = ()
    kind: Literal["hole"] = "hole"

    @property
    def cuts(self) -> list[str]:
        """What the token budget ended, in words."""
        own = "the reply" if self.visible else f"the hole {self.name!r}"
        return ["a thought"] * self.thought_cut + [own] * (self.ending == "cut")

    @property
    def key(self) -> Key:
        return self.kind, self.branch, self.name, self.visible

    @property
    def label(self) -> str:
        return "the answer" if self.visible else f"the hole {self.name!r}"

    @property
    def is_binding(self) -> bool:
        return self.visible

    @property
    def succeeded(self) -> bool:
        return self.ending is not None and not self.failure

    @property
    def was_stopped(self) -> bool:
        return self.ending is None and not self.failure


@dataclass(frozen=True)
class SayRecord:
    text: str
    add: bool
    branch: BranchPath = ()
    kind: Literal["say"] = "say"

    label = "a say(...)"
    is_binding = True

    @property
    def key(self) -> Key:
        return self.kind, self.branch


@dataclass(frozen=True)
class ToolRecord:
    name: str
    arguments: dict[str, Any]  # as JSON, like the result
    effect: bool = False  # set, and saved, before an effect starts
    finished: bool = False  # it has a result or a failure
    result: Any = None
    failure: Failure | None = None
    seconds: float = 0.0
    cancelled: bool = False  # the script, or a Stop, gave up waiting for it
    late: bool = False  # it ended after its turn did
    traceback: tuple[Frame, ...] = ()  # of the failure
    exact: dict[str, Any] | None = None  # only where `result` would be read back as another value
    withheld: bool = False  # it has effects, and did not run: a case or a rerun answered or refused it
    withheld_inside: tuple[tuple[str, dict[str, Any]], ...] = ()  # the name and arguments of such inner calls
    order: int = 0  # its place among the endings of its turn's concurrent steps
    branch: BranchPath = ()
    kind: Literal["tool"] = "tool"

    @property
    def key(self) -> Key:
        return self.kind, self.branch, self.name, json.dumps(self.arguments, sort_keys=True)

    @property
    def label(self) -> str:
        return f"this call to {self.name}"

    @property
    def is_binding(self) -> bool:
        return self.effect

    @property
    def succeeded(self) -> bool:
        return self.finished and not (self.failure or self.cancelled)

    @property
    def has_outcome(self) -> bool:
        """An effect with none, such as one that timed out, may have happened."""
        return self.finished and not (self.failure and ToolTimeout.__name__ in self.failure.types)


@dataclass(frozen=True)
class ForkRecord:
    """A `parallel`, a `vote` or a `best`. Its branches' records follow it."""

    step: ForkKind
    count: int
    number: int  # among the forks of its own branch, from 1
    # The branches that decided it; the others may have been stopped. For `parallel`, the one that failed.
    counted: tuple[int, ...] | None = None
    winner: int | None = None
    picked: bool = False  # the user chose the winner
    results: tuple[BranchResult, ...] = ()
    order: int | None = None  # if the clock ended it, its place among the endings of concurrent steps
    branch: BranchPath = ()
    kind: Literal["fork"] = "fork"

    is_binding = False

    @property
    def path(self) -> BranchPath:
        """What the paths of its branches start with."""
        return *self.branch, self.number

    @property
    def key(self) -> Key:
        return self.kind, self.path, self.step

    @property
    def label(self) -> str:
        return f"a {self.step}(...)"

    @property
    def succeeded(self) -> bool:
        if self.winner is None:
            return self.counted is None
        return not (self.results and self.results[self.winner].error)


Record = HoleRecord | SayRecord | ToolRecord | ForkRecord
TROUBLES = ("", "cut", "overridden", "error")  # what can go wrong in a turn, by rank


def new_id() -> str:
    return secrets.token_hex(5)


@dataclass
class Turn:
    """One message and all that followed it. An opening has no message: it ends at the first `listen`.

    Only the `TurnRun` that runs it writes it.
    """

    parent: str | None
    message: str | None
    id: str = field(default_factory=new_id)
    # "waiting": an opening that needs the model or a tool, put off until the next message.
    status: Literal["running", "done", "stopped", "failed", "waiting"] = "running"
    records: list[Record] = field(default_factory=list)
    images: list[Picture] = field(default_factory=list)  # that the script itself read from files, in order
    reply: str = ""
    error: str | None = None
    carried_over: str | None = None
    foreign: bool = False  # no script took part in it
    prompted: bool = True  # the script let the message into the prompt
    ended: bool = False  # the bot returned
    listen: int | None = None  # which of the script's listens it ended at, counted by first use
    dropped: int = 0  # how many turns had left the prompt by its end
    context: int = 0  # the size of the context that they did not fit
    script: str = ""  # a digest of the script that ran it
    hidden: str = ""  # a digest of its hidden text
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    setup: Setup | None = field(default=None, repr=False)  # None if it is foreign, or was stored in format 1

    @property
    def is_opening(self) -> bool:
        return self.message is None

    @property
    def cuts(self) -> tuple[str, ...]:
        holes = (record for record in self.records if isinstance(record, HoleRecord))
        return tuple(dict.fromkeys(cut for hole in holes for cut in hole.cuts))

    @property
    def overridden(self) -> tuple[str, ...]:
        """The names of the holes whose value the mask chose against the model."""
        holes = [record for record in self.records if isinstance(record, HoleRecord) and record.overrides]
        kept = set(map(id, self.without_losers)) if holes else ()
        return tuple(dict.fromkeys(hole.name for hole in holes if hole.succeeded and id(hole) in kept))

    @property
    def trouble(self) -> int:
        """The rank of the worst that went wrong, in `TROUBLES`."""
        return 3 if self.status == "failed" else 2 if self.overridden else int(bool(self.cuts))

    @property
    def effects(self) -> list[ToolRecord]:
        """Withheld ones count too: the turn that they stand for may have run them."""
        calls = (record for record in self.records if isinstance(record, ToolRecord))
        return [call for call in calls if call.effect or call.withheld]

    @property
    def without_losers(self) -> list[Record]:
        """Its records, except those in the samples that did not win."""
        forks = (record for record in self.records if isinstance(record, ForkRecord))
        winners = {fork.path: fork.winner for fork in forks if fork.step != "parallel"}

        def has_won(path: BranchPath) -> bool:
            return all(winners.get(path[:end], path[end]) == path[end] for end in range(1, len(path), 2))

        return [record for record in self.records if has_won(record.branch)]

    def record_id(self, index: int) -> str:
        return f"{self.id}.{index}"


def foreign_turns(exchanges: Iterable[tuple[str, str]], parent: str | None = None) -> list[Turn]:
    """Messages and replies from elsewhere, as turns that a script can only carry over."""
    turns = []
    for message, reply in exchanges:
        said = SayRecord(as_text(reply), add=True)
        turns.append(
            Turn(parent, as_message(message), status="done", records=[said], reply=said.text, foreign=True)
        )
        parent = turns[-1].id
    return turns
