"""A hole as a model gets it, with every default filled in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuichat.language.generation import Prompt, Sampling, Token
from tuichat.language.shapes import Shape

_WARMTH = 0.35  # for each rejected text


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    name: str
    shape: Shape[Any]
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    stop_at: tuple[str, ...] = ()
    max_tokens: int = 1024  # the model lowers it to the room left in its context
    min_tokens: int = 0
    may_cut: bool = True  # if not, a spent budget raises `ConstraintError`
    rejected: tuple[str, ...] = ()  # earlier attempts that failed a check: write something else
    inspect: bool = False  # also return each token's probability and alternatives
    # Told the exact prompt, and the tokens as a list that grows: all there is of a fill that never returns.
    on_start: Callable[[str, Sequence[Token]], None] = field(
        default=lambda prompt, tokens: None, compare=False
    )

    @property
    def warmed(self) -> Sampling:
        """Its sampling, a little warmer for each rejection."""
        least = min(1, _WARMTH * len(self.rejected))
        return replace(self.sampling, temperature=max(self.sampling.temperature, least))
