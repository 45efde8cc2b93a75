"""How a thinking model marks its thought, and the text that leads from the template's cue to the value."""

from dataclasses import dataclass

from tuichat.decoding.template import ChatTemplate, Piece
from tuichat.engines.base import Engine

# What opens a thought, what closes it, and what stands between that and the answer.
_MARKS = (
    ("<think>", "</think>", "\n\n"),
    ("<seed:think>", "</seed:think>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<|channel>", "<channel|>", ""),
)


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
