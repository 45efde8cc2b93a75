"""The conversation as two lists of blocks, one for the chat and one for the trace.

A block's `revision` rises whenever its look changes, so a view lays out only what is new. The lists
only grow; a rebuild puts new lists in their place. A fork or an aside is one block of the trace,
and holds the blocks within it.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tuichat.kernel.messages import Opened, Printed
from tuichat.language import events
from tuichat.language.events import Event, Rebuilt, TurnEnded, TurnStarted
from tuichat.language.generation import Span

_MOST_CHARACTERS, _MOST_LINES = 400, 8  # of a text that is not folded


def is_long(text: str) -> bool:
    return len(text) > _MOST_CHARACTERS or text.strip().count("\n") >= _MOST_LINES


@dataclass(eq=False, kw_only=True)
class Block:
    revision: int = 0
    targets: list[str] = field(default_factory=list)  # what can be selected in it
    parent: "Fold | None" = None

    def touch(self) -> None:
        """Its look has changed, and so has that of the open folds around it."""
        self.revision += 1
        if self.parent and self.parent.is_open:
            self.parent.touch()


@dataclass(eq=False)
class TurnBlock(Block):
    start: events.TurnStarted
    reply: str = ""
    end: events.TurnEnded | None = None
    work: str = ""  # the hidden work in progress
    asking: events.Approval | None = None

    @property
    def activity(self) -> str:
        return f"{self.asking.name} waits for your approval" if self.asking else self.work


@dataclass(eq=False)
class Note(Block):
    text: str
    kind: str = "note"  # or "warning", "error", "print", "rule"


@dataclass(eq=False)
class TracedHole:
    start: events.HoleStarted
    spans: list[Span] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    problems: tuple[str, ...] = ()  # why its case fails, if it is the first wrong hole
    end: events.HoleEnded | None = None
    is_fatal: bool = False  # its error is the turn's

    def write(self, span: Span) -> None:
        if self.spans and self.spans[-1].kind == span.kind:
            span = Span(self.spans.pop().text + span.text, span.kind)
        self.spans.append(span)


@dataclass(eq=False)
class ToolBlock(Block):
    start: events.ToolStarted
    end: events.ToolEnded | None = None
    is_waiting: bool = False  # for approval
    is_in_prompt: bool = False  # its result is, and so the trace shows it there
    is_fatal: bool = False  # its error is the turn's

    def raised_in(self, file: str) -> events.Frame | None:
        """The innermost place in that file of the bot's that its error passed through."""
        frames = reversed(self.end.traceback if self.end else ())
        return next((frame for frame in frames if frame.is_own and frame.file == file), None)


@dataclass(eq=False)
class Summary(Block):
    end: events.TurnEnded
    is_explained: bool  # a step above it shows its error


@dataclass(eq=False, kw_only=True)
class Fold(Block):
    """A line that hides its blocks until it is opened."""

    id: str
    blocks: list[Block] = field(default_factory=list)
    is_open: bool = False

    def __post_init__(self) -> None:
        self.targets = self._targets()

    def _targets(self) -> list[str]:
        inner = (target for block in self.blocks for target in block.targets)
        return [self.id, *(inner if self.is_open else ())]

    def touch(self) -> None:
        self.targets = self._targets()
        super().touch()

    def fold(self, is_open: bool) -> None:
        self.is_open = is_open
        self.touch()


@dataclass(eq=False)
class PassageBlock(Fold):
    """Pieces of one role that follow each other, as the prompt joins them. Only its long texts fold."""

    role: str
    parts: list[str | TracedHole] = field(default_factory=list)

    @property
    def holes(self) -> list[TracedHole]:
        return [part for part in self.parts if isinstance(part, TracedHole)]

    @property
    def can_fold(self) -> bool:
        written = (span.text for hole in self.holes if hole.end for span in hole.spans)
        return any(is_long(text) for text in (*self.parts, *written) if isinstance(text, str))

    def _targets(self) -> list[str]:
        return [self.id] * self.can_fold + [hole.start.hole for hole in self.holes]


@dataclass(eq=False)
class AsideBlock(Fold):
    fresh: bool
    stays_open: bool = False  # once it has ended

    def steps(self) -> Iterator["TracedHole | ToolBlock | ForkBlock"]:
        for block in self.blocks:
            if isinstance(block, PassageBlock):
                yield from block.holes
            elif isinstance(block, AsideBlock):
                yield from block.steps()
            elif isinstance(block, ToolBlock | ForkBlock):
                yield block


@dataclass(eq=False)
class VariablesBlock(Fold):
    """The script's variables at the end of a turn. Closed, it shows those that the turn changed."""

    variables: tuple[events.Variable, ...]


@dataclass(eq=False)
class ForkBlock(Fold):
    start: events.ForkStarted
    ended: int = 0  # how many of its branches
    end: events.ForkEnded | None = None

    @property
    def progress(self) -> str:
        return f"{self.start.kind}: {self.ended} of {self.start.count} done"


@dataclass(eq=False)
class BranchBlock(Fold):
    fork: ForkBlock
    index: int
    result: events.BranchResult | None = None
    last_hole: TracedHole | None = None


class Timeline:
    """Owns the blocks of the chat and of the trace."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.chat: list[Block] = []
        self.trace: list[Block] = []
        self.turns: dict[str, TurnBlock] = {}
        self.holes: dict[str, TracedHole] = {}
        self.calls: dict[str, ToolBlock] = {}
        self.forks: dict[str, ForkBlock] = {}
        self.branches: dict[str, BranchBlock] = {}
        self.last_hole: TracedHole | None = None  # after a vote, the winner's
        self.running: TurnBlock | None = None
        self._passages: dict[str, PassageBlock] = {}  # by hole
        self._folds: dict[str, Fold] = {}  # passages, asides and variables
        self._asides: dict[str | None, list[AsideBlock]] = defaultdict(list)  # running, by branch
        self._failed: dict[str, TracedHole | ToolBlock] = {}  # by error: this turn's, outside any branch
        self._unquoted: list[ToolBlock] = []  # this turn's calls whose results are not in the prompt
        self._asked = 0

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Shown(text) if self.running:
                self.running.reply += text
                self.running.revision += 1
            case events.HoleWritten() | events.HoleRetried() | events.HoleEnded() if event.hole in self.holes:
                self._change_hole(event)
            case events.TurnStarted():
                self._start_turn(event)
            case events.TurnEnded():
                self._end_turn(event)
            case events.TextAdded(role, text):
                self._join(role, text, event.branch)
                if role == "result":
                    self._find_results(text)
            case events.HoleStarted():
                self._start_hole(event)
            case events.ToolStarted():
                self.calls[event.call] = ToolBlock(event, targets=[event.call])
                self._unquoted.append(self.calls[event.call])
                self._add(self.calls[event.call], event.branch)
                self._work_on(f"calling {event.name}", event.branch)
            case events.ToolEnded() if event.call in self.calls:
                call = self.calls[event.call]
                call.end = event
                call.touch()
                if event.error:
                    self._show_error(event.error, call)
                self._work_on("", call.start.branch)
            case events.ForkStarted():
                self._start_fork(event)
            case events.BranchEnded() if event.branch in self.branches:
                self._end_branch(self.branches[event.branch], event.result)
            case events.ForkEnded() if event.fork in self.forks:
                self._end_fork(event)
            case events.AsideStarted(fresh):
                aside = AsideBlock(fresh, id=f"aside {len(self._folds)}", is_open=True)
                self._folds[aside.id] = aside
                self._add(aside, event.branch)
                self._asides[event.branch].append(aside)
            case events.AsideEnded() if self._asides[event.branch]:
                aside = self._asides[event.branch].pop()
                aside.fold(aside.is_open and aside.stays_open)
            case events.AsideEnded():  # it began in an earlier turn
                self._add(Note("end of aside: its text left the prompt"), event.branch)
            case events.VariablesRead(variables) if variables:
                block = VariablesBlock(variables, id=f"variables {len(self._folds)}")
                self._folds[block.id] = block
                self.trace.append(block)
            case events.Notice(text, warning):
                self._note(
                    f"line {event.line}: {text}" if event.line else text, "warning" if warning else "note"
                )
            case Printed(text):
                self._print(text)
            case events.TurnsDropped(count):
                oldest = "turn is" if count == 1 else f"{count} turns are"
                self._note(f"The context is full: the oldest {oldest} out of the prompt.")

    def fold_at(self, target: str) -> Fold | None:
        """The fold that `target` is, or else the nearest one around it."""
        if passage := self._passages.get(target):
            return passage if passage.can_fold else passage.parent
        if call := self.calls.get(target):
            return call.parent
        return self.forks.get(target) or self.branches.get(target) or self._folds.get(target)

    def _note(self, text: str, kind: str = "note") -> None:
        self._add(Note(text, kind), None)
        if kind != "note":
            self._keep_open(None)

    def _print(self, text: str) -> None:
        last = next(reversed(self._blocks(None)), None)
        if isinstance(last, Note) and last.kind == "print" and len(last.text) < 2000:
            last.text += text
            last.touch()
        else:
            self._note(text, "print")

    def blame(self, name: str, problems: tuple[str, ...]) -> TracedHole | None:
        """Makes the newest hole of that name the one to inspect, and opens the folds around it."""
        holes = [self.last_hole, *reversed(self.holes.values())]  # after a vote, the winner's comes first
        if hole := next((one for one in holes if one and one.start.name == name), None):
            own = tuple(text for text in problems if text.startswith((f"{name}:", f"{name}.")))
            hole.problems, self.last_hole = own, hole
            fold = self._passages[hole.start.hole].parent
            while fold:
                fold.fold(True)
                fold = fold.parent
            self._passages[hole.start.hole].touch()
        return hole

    def ask(self, approval: events.Approval | None) -> None:
        """Marks the tool that waits for the user, or none."""
        asking = approval if approval and approval.kind == "tool" else None
        if self.running:
            self.running.asking = asking
            self.running.touch()
        for call in (call for call in self.calls.values() if not call.end):
            called = call.start.name, call.start.arguments
            call.is_waiting = asking is not None and called == (asking.name, asking.arguments)
            call.touch()

    def abandon(self) -> None:
        """Ends the running turn after its kernel has died."""
        if self.running:
            self._end_turn(events.TurnEnded(self.running.start.turn, "stopped", self.running.reply))

    def _start_turn(self, event: events.TurnStarted) -> None:
        self.abandon()
        asked = event.message is not None
        self._asked += asked
        self.running = self.turns[event.turn] = TurnBlock(event, targets=[event.turn] if asked else [])
        self.chat.append(self.running)
        self.trace.append(Note(f"turn {self._asked}" if asked else "opening", "rule"))
        if event.carried_over:
            self.trace.append(Note(f"Carried over: {event.carried_over}", "warning"))

    def _end_turn(self, event: events.TurnEnded) -> None:
        if turn := self.turns.get(event.turn):
            turn.end, turn.reply = event, event.reply
            if event.reply or event.status != "done":
                turn.targets = [event.turn]
            turn.revision += 1
        if step := self._failed.get(event.error or ""):
            step.is_fatal = True
            (step if isinstance(step, ToolBlock) else self._passages[step.start.hole]).touch()
        self.trace.append(Summary(event, step is not None))
        self.running = None
        self._asides.clear()
        self._failed.clear()
        self._unquoted.clear()

    def _parent(self, branch: str | None) -> Fold | None:
        return next(reversed(self._asides[branch]), None) or self.branches.get(branch or "")

    def _blocks(self, branch: str | None) -> list[Block]:
        return parent.blocks if (parent := self._parent(branch)) else self.trace

    def _show_error(self, error: str, step: TracedHole | ToolBlock) -> None:
        self._keep_open(step.start.branch)
        if step.start.branch is None:
            self._failed[error] = step

    def _keep_open(self, branch: str | None) -> None:
        """An error, a warning, an override or printed text is not folded away."""
        for aside in self._asides[branch]:
            aside.stays_open = True

    def _add(self, block: Block, branch: str | None) -> None:
        block.parent = self._parent(branch)
        self._blocks(branch).append(block)
        block.touch()

    def _join(self, role: str, part: str | TracedHole, branch: str | None) -> PassageBlock:
        passage = next(reversed(self._blocks(branch)), None)
        if not isinstance(passage, PassageBlock) or passage.role != role:
            passage = PassageBlock(role, id=f"text {len(self._folds)}")
            self._folds[passage.id] = passage
            self._add(passage, branch)
        if isinstance(part, str) and passage.parts and isinstance(before := passage.parts[-1], str):
            passage.parts[-1] = before + part
        else:
            passage.parts.append(part)
        passage.touch()
        return passage

    def _find_results(self, text: str) -> None:
        for call in list(self._unquoted):
            value = call.end.result if call.end else None
            written = (
                value
                if isinstance(value, str)
                else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            )
            if value is not None and written in text:
                self._unquoted.remove(call)
                call.is_in_prompt = True
                call.touch()

    def _start_hole(self, event: events.HoleStarted) -> None:
        hole = self.holes[event.hole] = TracedHole(event)
        self._passages[event.hole] = self._join("assistant", hole, event.branch)
        self._note_last(hole, event.branch)
        self._work_on("" if event.visible else f"writing {event.name}", event.branch)

    def _note_last(self, hole: TracedHole, branch: str | None) -> None:
        self.last_hole = hole
        around = self.branches.get(branch or "")
        while around:
            around.last_hole = hole
            around = self.branches.get(around.fork.start.branch or "")

    def _start_fork(self, event: events.ForkStarted) -> None:
        fork = self.forks[event.fork] = ForkBlock(event, id=event.fork)
        for index in range(event.count):
            branch = BranchBlock(fork, index, id=events.branch_id(event.fork, index), parent=fork)
            self.branches[branch.id] = branch
            fork.blocks.append(branch)
        self._add(fork, event.branch)
        self._work_on(fork.progress, event.branch)

    def _end_branch(self, branch: BranchBlock, result: events.BranchResult) -> None:
        branch.result = result
        branch.fork.ended += 1
        branch.fork.touch()
        self._work_on(branch.fork.progress, branch.fork.start.branch)

    def _end_fork(self, event: events.ForkEnded) -> None:
        fork = self.forks[event.fork]
        fork.end = event
        for index, result in enumerate(event.results):
            branch = self.branches[events.branch_id(event.fork, index)]
            branch.result = result
            if index == event.winner and branch.last_hole:
                self._note_last(branch.last_hole, fork.start.branch)
        fork.touch()
        self._work_on("", fork.start.branch)

    def _change_hole(self, event: events.HoleWritten | events.HoleRetried | events.HoleEnded) -> None:
        hole = self.holes[event.hole]
        if isinstance(event, events.HoleWritten):
            hole.write(event.span)
        elif isinstance(event, events.HoleRetried):
            hole.retries.append(event.reason)
            hole.spans = []
        else:
            hole.end, hole.spans = event, []
            for span in event.spans or (Span(event.text),):
                hole.write(span)
            self._work_on("", hole.start.branch)
            if event.error:
                self._show_error(event.error, hole)
            if event.overrides:
                self._keep_open(hole.start.branch)
        self._passages[event.hole].touch()

    def _work_on(self, activity: str, branch: str | None) -> None:
        if self.running and branch is None:
            self.running.work = activity
            self.running.revision += 1


class Authors:
    """Remembers the branches that have left the screen too, since a reply is compared with those."""

    def __init__(self) -> None:
        self.previous: dict[str, str] = {}  # by turn: the model of the reply that it redoes
        self._by_reply: dict[str, str] = {}
        self._models: set[str] = set()

    @property
    def differ(self) -> bool:
        return len(self._models) > 1

    def apply(self, event: Event) -> None:
        match event:
            case Opened():
                self.previous, self._by_reply, self._models = {}, {}, set()
            case Rebuilt(past):
                for happened in past:
                    self.apply(happened)
            case TurnStarted(turn=turn, previous_reply=str(reply)):
                self.previous[turn] = self._by_reply.get(reply, "")
            case TurnEnded(reply=reply, model=model) if reply and model:
                self._by_reply[reply] = model
                self._models.add(model)
