"""How a reasoning model marks its thought: in a local model's prompt, and in a server's reply."""

from dataclasses import dataclass
from typing import Literal

from tuichat.decoding.prompt.template import ChatTemplate, Piece
from tuichat.decoding.stops import Stops
from tuichat.engines.base import Engine
from tuichat.language.generation import Span

# What opens a thought, what closes it, and what stands between that and the answer.
_MARKS = (
    ("<think>", "</think>", "\n\n"),
    ("<seed:think>", "</seed:think>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<|channel>", "<channel|>", ""),
)
_MOST_HELD = 32  # characters at the start of a reply, while they could still be whitespace and a mark


@dataclass(frozen=True)
class Thinking:
    opener: int | None  # the token with which the model may start a thought; None if the template starts it
    opening: tuple[Piece, ...]  # the same, as the prompt gets it
    closer: str
    ends: frozenset[int]  # the closer, if it is a control token
    closing: tuple[Piece, ...]

    def around(self, thought: str) -> tuple[Piece, ...]:
        if self.closer == "</think>" and not thought.endswith("\n"):
            thought += "\n"
        return (*self.opening, thought, *self.closing)


def find_thinking(template: ChatTemplate, engine: Engine) -> Thinking | None:
    """None if the model has no marks for a thought, or if the template has already closed an empty one."""
    for opener, closer, gap in _MARKS:
        if closer in template.cue:
            return None
        ends = frozenset(piece for piece in template.pieces(closer) if isinstance(piece, int))
        closing = template.pieces(closer + gap)
        if opener in template.cue:
            return Thinking(None, (), closer, ends, closing)
        tokens = engine.tokenize(template.pieces(opener))
        if len(tokens) == 1:
            return Thinking(tokens[0], template.pieces(opener), closer, ends, closing)
    return None


class ThoughtSplitter:
    """Tells a thought from the answer, in text that still has the marks, as some servers send it."""

    def __init__(self, expected: bool) -> None:
        self.state: Literal["start", "thought", "after", "answer"] = "start" if expected else "answer"
        self._closer = ""
        self._held = ""

    def split(self, piece: str, last: bool = False) -> list[Span]:
        text, self._held, thought = self._held + piece, "", ""
        if self.state == "start":
            bare = text.lstrip()
            if marks := next((marks for marks in _MARKS if bare.startswith(marks[0])), None):
                self.state, self._closer, text = "thought", marks[1], bare.removeprefix(marks[0])
            elif any(marks[0].startswith(bare) for marks in _MARKS) and len(text) < _MOST_HELD and not last:
                self._held, text = text, ""
            else:
                self.state = "answer"
        if self.state == "thought":
            stops = Stops([self._closer])
            if (end := stops.find(text)) is None:
                end = len(text) if last else stops.settled(text)
                thought, self._held, text = text[:end], text[end:], ""
            else:
                self.state, thought, text = "after", text[:end], text[end + len(self._closer) :]
        if self.state == "after" and (text := text.lstrip()):
            self.state = "answer"
        return [span for span in (Span(thought, "thought"), Span(text)) if span.text]

    def note_separate_thought(self) -> None:
        """The server has set a thought apart itself, and left the blank lines that follow it."""
        if self.state == "start":
            self.state = "after"
