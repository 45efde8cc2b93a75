"""Gets logits from the engine for one call, and counts the work."""

from collections.abc import Callable, Sequence

import numpy as np

from tuichat.engines.base import Engine, Logits
from tuichat.language.generation import Usage
from tuichat.threads import Cancelled


class Reader:
    """Keeps the last pass's logits, so tokens that turn out as drafted cost no pass of their own."""

    def __init__(self, engine: Engine, cancelled: Callable[[], bool]) -> None:
        self.engine = engine
        self._cancelled = cancelled
        self._before = engine.evaluated_tokens, engine.forward_passes
        self._rows: Logits = np.empty((0, 0), np.float32)
        self._first = 0  # how many tokens the first row comes after

    def known(self, tokens: list[int]) -> Logits | None:
        """The logits after `tokens`, if the last pass gave them."""
        row = len(tokens) - self._first
        if 0 <= row < len(self._rows) and self.engine.cached[: len(tokens)] == tokens:
            logits: Logits = self._rows[row]
            return logits
        return None

    def read(self, tokens: list[int], ahead: Sequence[int] = ()) -> Logits:
        """The logits after `tokens`. The same pass makes those after each token `ahead` `known`."""
        if self._cancelled():
            raise Cancelled
        rows = self.engine.logits([*tokens, *ahead], 1 + len(ahead), self._cancelled)
        self._rows, self._first = rows[:, : self.engine.vocabulary.size], len(tokens)
        logits: Logits = self._rows[0]
        return logits

    def usage(self, prompt_tokens: int, generated_tokens: int) -> Usage:
        evaluated = self.engine.evaluated_tokens - self._before[0]
        return Usage(prompt_tokens, evaluated, generated_tokens, self.engine.forward_passes - self._before[1])
