"""Tells a thought from the answer, for a server that leaves `<think>` in the text."""

from typing import Literal

from tuichat.language.generation import Span

_OPENER, _CLOSER = "<think>", "</think>"


class ThoughtSplitter:
    def __init__(self, expected: bool) -> None:
        self._state: Literal["start", "thought", "after", "answer"] = "start" if expected else "answer"
        self._held = ""

    def split(self, piece: str, last: bool = False) -> list[Span]:
        text, self._held = self._held + piece, ""
        spans = []
        if self._state == "start":
            if text.lstrip().startswith(_OPENER):
                self._state, text = "thought", text.lstrip().removeprefix(_OPENER)
            elif _OPENER.startswith(text.lstrip()) and len(text) < 4 * len(_OPENER) and not last:
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thought":
            thought, closed, text = text.partition(_CLOSER)
            if closed:
                self._state = "after"
            elif not last:
                thought, self._held = thought[: -len(_CLOSER)], thought[-len(_CLOSER) :]
            spans.append(Span(thought, "thought"))
        if self._state == "after" and (text := text.lstrip()):
            self._state = "answer"
        return [span for span in (*spans, Span(text)) if span.text]

    def thought_elsewhere(self) -> None:
        """The server has set a thought apart itself, and left the blank lines that follow it."""
        if self._state == "start":
            self._state = "after"
