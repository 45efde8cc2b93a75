"""The conversation as two lists of blocks, one for the chat and one for the trace.

A block's `revision` rises whenever its look changes, so a view lays out only what is new. The lists
only grow; a rebuild puts new lists in their place. A fork is one block of the trace, and holds its
branches' blocks.
"""

from collections import Counter
from dataclasses import dataclass, field

from tuichat.language import events
from tuichat.language.generation import Span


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
    activity: str = ""  # the hidden work in progress


@dataclass(eq=False)
class Note(Block):
    text: str
    kind: str = "note"  # or "warning", "error", "print", "rule"


@dataclass(eq=False)
class TracedHole:
    start: events.HoleStarted
    spans: list[Span] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    end: events.HoleEnded | None = None

    def write(self, span: Span) -> None:
        if self.spans and self.spans[-1].kind == span.kind:
            span = Span(self.spans.pop().text + span.text, span.kind)
        self.spans.append(span)


@dataclass(eq=False)
class PassageBlock(Block):
    """Pieces of one role that follow each other, as the prompt joins them."""

    role: str
    depth: int  # of asides
    parts: list[str | TracedHole] = field(default_factory=list)


@dataclass(eq=False)
class ToolBlock(Block):
    start: events.ToolStarted
    depth: int
    end: events.ToolEnded | None = None


@dataclass(eq=False)
class Summary(Block):
    end: events.TurnEnded


@dataclass(eq=False, kw_only=True)
class Fold(Block):
    """A line that hides its blocks until it is opened."""

    id: str
    blocks: list[Block] = field(default_factory=list)
    is_open: bool = False

    def __post_init__(self) -> None:
        self.targets = [self.id]

    def touch(self) -> None:
        inner = (target for block in self.blocks for target in block.targets)
        self.targets = [self.id, *(inner if self.is_open else ())]
        super().touch()

    def fold(self, is_open: bool) -> None:
        self.is_open = is_open
        self.touch()


@dataclass(eq=False)
class ForkBlock(Fold):
    start: events.ForkStarted
    depth: int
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
        self._depths: Counter[str | None] = Counter()  # of asides, by branch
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
            case events.HoleStarted():
                self._start_hole(event)
            case events.ToolStarted():
                self.calls[event.call] = ToolBlock(event, self._depths[event.branch], targets=[event.call])
                self._add(self.calls[event.call], event.branch)
                self._work_on(f"calling {event.name}", event.branch)
            case events.ToolEnded() if event.call in self.calls:
                call = self.calls[event.call]
                call.end = event
                call.touch()
                self._work_on("", call.start.branch)
            case events.ForkStarted():
                self._start_fork(event)
            case events.BranchEnded() if event.branch in self.branches:
                self._end_branch(self.branches[event.branch], event.result)
            case events.ForkEnded() if event.fork in self.forks:
                self._end_fork(event)
            case events.AsideStarted(fresh):
                self._depths[event.branch] += 1
                self._add(Note("aside, on an empty prompt" if fresh else "aside"), event.branch)
            case events.AsideEnded():
                self._depths[event.branch] = max(0, self._depths[event.branch] - 1)
                self._add(Note("end of aside: its text left the prompt"), event.branch)
            case events.TurnsDropped(count):
                oldest = "turn is" if count == 1 else f"{count} turns are"
                self.trace.append(Note(f"The context is full: the oldest {oldest} out of the prompt."))

    def fold_at(self, target: str) -> Fold | None:
        """The fork or branch that `target` is, or else the branch that it is in."""
        block = self._passages.get(target) or self.calls.get(target)
        return block.parent if block else self.forks.get(target) or self.branches.get(target)

    def print(self, text: str) -> None:
        last = self.trace[-1] if self.trace else None
        if isinstance(last, Note) and last.kind == "print" and len(last.text) < 2000:
            last.text += text
            last.revision += 1
        else:
            self.trace.append(Note(text, "print"))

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
        self.trace.append(Summary(event))
        self.running, self._depths = None, Counter()

    def _blocks(self, branch: str | None) -> list[Block]:
        return self.branches[branch].blocks if branch and branch in self.branches else self.trace

    def _add(self, block: Block, branch: str | None) -> None:
        block.parent = self.branches.get(branch or "")
        self._blocks(branch).append(block)
        block.touch()

    def _join(self, role: str, part: str | TracedHole, branch: str | None) -> PassageBlock:
        passage = next(reversed(self._blocks(branch)), None)
        if not isinstance(passage, PassageBlock) or passage.role != role:
            passage = PassageBlock(role, self._depths[branch])
            self._add(passage, branch)
        passage.parts.append(part)
        if isinstance(part, TracedHole):
            passage.targets.append(part.start.hole)
        passage.touch()
        return passage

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
        fork = self.forks[event.fork] = ForkBlock(event, self._depths[event.branch], id=event.fork)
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
        self._passages[event.hole].touch()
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

    def _work_on(self, activity: str, branch: str | None) -> None:
        if self.running and branch is None:
            self.running.activity = activity
            self.running.revision += 1
