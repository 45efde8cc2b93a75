"""A hole's text as it arrives: without its preamble, within its budget, and ended at a stop phrase.

Invariant: text that was released stays, so what could be the start of a `stop` phrase is held back.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tuichat.decoding.stops import Stops
from tuichat.language.generation import Ending, Span
from tuichat.language.request import Request
from tuichat.language.shapes.spelling_table import MOST_OWN_WORDS, read_sentence, yes_or_no_question
from tuichat.language.shapes.spellings import UNDECIDED
from tuichat.models.remote.prefill import Preamble
from tuichat.models.remote.repair import can_start

_LONGEST_GAP = 40  # characters, which is more than any indentation


@dataclass
class StreamedText:
    """Counts the stream's chunks as tokens. A chunk is at least one, so the budget never cuts too early."""

    request: Request
    preamble: Preamble | None  # None once it has been passed
    budget: int
    on_span: Callable[[Span], None]
    may_stray: bool  # the server's grammar lets the model write on after a start that is no value
    text: str = ""
    pieces: int = 0
    thought: str = ""
    ending: Ending = "model"
    _before: str = ""
    _released: int = 0

    @property
    def is_long_enough(self) -> bool:
        least = self.request.min_tokens
        return self.pieces >= least or len(self.text.split()) >= least

    def add(self, span: Span) -> bool:
        """Returns whether the value has ended."""
        if span.kind == "thought":
            self.thought += span.text
            self.on_span(span)
        elif self.pieces >= self.budget:
            self.ending = "cut"
        elif piece := self._past_preamble(span.text, last=False):
            self._append(piece)
        return self.ending != "model"

    def finish(self, at_limit: bool) -> None:
        if piece := self._past_preamble("", last=True):
            self._append(piece)
        if at_limit and self.ending == "model":
            self.ending = "cut"

    def _past_preamble(self, piece: str, last: bool) -> str | None:
        if self.preamble is None:
            return piece
        self._before += piece
        rest = self.preamble.strip(self._before, last or len(self._before) > self.preamble.longest)
        if rest is not None:
            self.preamble = None
        return rest

    def _append(self, piece: str) -> None:
        start, stops = len(self.text), Stops(self.request.stop, self.request.stop_at)
        self.text += piece
        end = stops.find(self.text, start)
        if end is not None:
            self.text, self.ending = self.text[:end], "stop"
        elif self._runs_on():
            self.text, self.ending = self.text.rstrip(), "shape"
        elif self._is_read():
            self.ending = "shape"
        self.pieces += len(self.text) > start
        sure = stops.settled(self.text) if end is None else end
        if self.request.shape.is_free_text and sure > self._released and self.is_long_enough:
            self.on_span(Span(self.text[self._released : sure]))
            self._released = sure

    def _is_read(self) -> bool:
        """Has enough arrived to tell which bare value, if any, the text starts with?"""
        shape = self.request.shape
        reading = shape.reader(self.text, False) if shape.reader else UNDECIDED
        if reading is None and not self.may_stray:
            return False
        if reading is None and yes_or_no_question(shape) and self.pieces < MOST_OWN_WORDS:
            reading = read_sentence(self.text, False)  # the model will be asked about these words
        return reading is not UNDECIDED and not can_start(shape, self.text)

    def _runs_on(self) -> bool:
        """Past its last word, a shape may allow only whitespace, which a model then writes without end."""
        shape, value = self.request.shape, self.text.rstrip()
        return not shape.is_free_text and len(self.text) - len(value) > _LONGEST_GAP and shape.accepts(value)
