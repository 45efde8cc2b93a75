"""The conversation as two lists of blocks, one for the chat and one for the trace.

A block's `revision` rises whenever its look changes, so a view lays out only what is new. The lists
only grow; a rebuild puts new lists in their place.
"""

from dataclasses import dataclass, field

from tuichat.language import events
from tuichat.language.generation import Span


@dataclass(eq=False, kw_only=True)
class Block:
    revision: int = 0
    targets: list[str] = field(default_factory=list)  # what can be selected in it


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
class ToolCall(Block):
    start: events.ToolStarted
    depth: int
    end: events.ToolEnded | None = None


@dataclass(eq=False)
class Summary(Block):
    end: events.TurnEnded


class Timeline:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.chat: list[Block] = []
        self.trace: list[Block] = []
        self.turns: dict[str, TurnBlock] = {}
        self.holes: dict[str, TracedHole] = {}
        self.calls: dict[str, ToolCall] = {}
        self.running: TurnBlock | None = None
        self._passages: dict[str, PassageBlock] = {}  # by hole
        self._depth = 0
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
                self._join(role, text)
            case events.HoleStarted():
                self._start_hole(event)
            case events.ToolStarted():
                self.calls[event.call] = ToolCall(event, self._depth, targets=[event.call])
                self.trace.append(self.calls[event.call])
                self._work_on(f"calling {event.name}")
            case events.ToolEnded() if event.call in self.calls:
                self.calls[event.call].end = event
                self.calls[event.call].revision += 1
                self._work_on("")
            case events.AsideStarted():
                self._depth += 1
                self.trace.append(Note("aside"))
            case events.AsideEnded():
                self._depth = max(0, self._depth - 1)
                self.trace.append(Note("end of aside: its text left the prompt"))
            case events.TurnsDropped(count):
                oldest = "turn is" if count == 1 else f"{count} turns are"
                self.trace.append(Note(f"The context is full: the oldest {oldest} out of the prompt."))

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
        self.running, self._depth = None, 0

    def _join(self, role: str, part: str | TracedHole) -> PassageBlock:
        passage = self.trace[-1] if self.trace else None
        if not isinstance(passage, PassageBlock) or passage.role != role:
            passage = PassageBlock(role, self._depth)
            self.trace.append(passage)
        passage.parts.append(part)
        passage.revision += 1
        return passage

    def _start_hole(self, event: events.HoleStarted) -> None:
        hole = self.holes[event.hole] = TracedHole(event)
        passage = self._passages[event.hole] = self._join("assistant", hole)
        passage.targets.append(event.hole)
        self._work_on("" if event.visible else f"writing {event.name}")

    def _change_hole(self, event: events.HoleWritten | events.HoleRetried | events.HoleEnded) -> None:
        hole = self.holes[event.hole]
        self._passages[event.hole].revision += 1
        if isinstance(event, events.HoleWritten):
            hole.write(event.span)
        elif isinstance(event, events.HoleRetried):
            hole.retries.append(event.reason)
            hole.spans = []
        else:
            hole.end, hole.spans = event, []
            for span in event.spans or (Span(event.text),):
                hole.write(span)
            self._work_on("")

    def _work_on(self, activity: str) -> None:
        if self.running:
            self.running.activity = activity
            self.running.revision += 1
