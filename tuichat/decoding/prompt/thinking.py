"""Tells a thought from the answer in a server's reply."""

from typing import Literal

from tuichat.decoding.stops import Stops
from tuichat.language.generation import Span

# What opens a thought, what closes it, and what stands between that and the answer.
_MARKS = (
    ("<think>", "</think>", "\n\n"),
    ("<seed:think>", "</seed:think>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<|channel>", "<channel|>", ""),
)
_MOST_HELD = 32  # characters at the start of a reply, while they could still be whitespace and a mark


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
