"""Tells a thought from the answer, in a reply that still has its marks, as some servers send it."""

from typing import Literal

from tuichat.decoding.stops import Stops
from tuichat.language.generation import Span

# A server shows no template to find them in, so these are the ones that models are known to write.
MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_MOST_HELD = 32  # characters at the start of a reply, while they could still be whitespace and a mark


class ThoughtSplitter:
    def __init__(self, may_open: bool, closer: str = "") -> None:
        """`closer` ends the thought that the template has opened, if it has."""
        self.state: Literal["start", "thought", "after", "answer"] = "start" if may_open else "answer"
        self.is_presumed = bool(closer)  # no mark has shown yet that this is a thought
        self._closer = closer
        self._held = ""

    def split(self, piece: str, last: bool = False) -> list[Span]:
        text, self._held, thought = self._held + piece, "", ""
        if self.state == "start":
            bare = text.lstrip()
            if opener := next((opener for opener in MARKS if bare.startswith(opener)), None):
                self.state, self._closer, text = "thought", MARKS[opener], bare.removeprefix(opener)
                self.is_presumed = False
            elif any(opener.startswith(bare) for opener in MARKS) and len(text) < _MOST_HELD and not last:
                self._held, text = text, ""
            else:
                self.state = "thought" if self._closer else "answer"
        if self.state == "thought":
            stops = Stops([self._closer])
            if (end := stops.find(text)) is None:
                end = len(text) if last else stops.settled(text)
                thought, self._held, text = text[:end], text[end:], ""
            else:
                self.state, thought, text = "after", text[:end], text[end + len(self._closer) :]
                self.is_presumed = False
        if self.state == "after" and (text := text.lstrip()):
            self.state = "answer"
        return [span for span in (Span(thought, "thought"), Span(text)) if span.text]

    def note_separate_thought(self) -> None:
        """The server has set a thought apart itself, and left the blank lines that follow it."""
        if self.state == "start":
            self.state, self.is_presumed = "after", False
