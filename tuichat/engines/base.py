"""What the token loop needs of an engine, and the cache reuse that all engines share.

Invariant: `cached` lists exactly the tokens whose state the engine holds, even after an error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tuichat.masks.vocabulary import Vocabulary
from tuichat.text import common_prefix
from tuichat.threads import Cancelled

Logits = NDArray[np.float32]


class Engine(ABC):
    """One model's weights, tokenizer and cache. Used from one thread at a time."""

    name: str  # "llama.cpp" or "transformers"
    device: str  # where it really runs
    context: int
    vocabulary: Vocabulary
    chat_template: str | None  # Jinja source, untrusted
    template_variables: Mapping[str, str]  # bos_token, eos_token and their like
    control_tokens: Mapping[str, int]  # every token that only a template may write, by its text
    bos: int | None  # set if the tokenizer starts each text with it
    batch = 32  # tokens a forward pass; small enough for Stop to be prompt
    rewinds = True  # False if dropping cached tokens means reading everything again

    def __init__(self) -> None:
        self.cached: list[int] = []
        self.evaluated_tokens = 0
        self.forward_passes = 0

    @abstractmethod
    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        """Tokenizes a prompt. Numbers are control tokens and stay; text never becomes one. Adds no BOS."""

    @abstractmethod
    def _forward(self, tokens: list[int], rows: int) -> Logits:
        """Runs `tokens` after `cached`. Returns the logits after each of the last `rows`, which may be 0."""

    @abstractmethod
    def _rewind(self, keep: int) -> int:
        """Drops all state but that of the first `keep` tokens, or failing that all. Returns how many stay."""

    def memory(self) -> tuple[int, int] | None:
        """The GPU's used and total bytes, if the model is on one."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def logits(self, tokens: list[int], rows: int = 1, cancelled: Callable[[], bool] = bool) -> Logits:
        """The logits after each of the last `rows` tokens; with `rows=0`, only fills the cache.

        Evaluates what follows the longest cached prefix. The result is valid until the next call.
        """
        keep = min(common_prefix(self.cached, tokens), len(tokens) - rows)
        if keep < len(self.cached) and keep < len(tokens):
            del self.cached[self._rewind(keep) :]
        results: list[Logits] = []
        for start in range(len(self.cached), len(tokens), self.batch):
            if cancelled():
                raise Cancelled
            chunk = tokens[start : start + self.batch]
            after = len(tokens) - start - len(chunk)
            wanted = min(len(chunk), max(0, rows - after))
            try:
                result = self._forward(chunk, wanted)
            except BaseException:
                del self.cached[self._rewind(0) :]
                raise
            self.cached += chunk
            self.evaluated_tokens += len(chunk)
            self.forward_passes += 1
            if wanted:
                results.append(result.copy() if after else result)
        if len(results) == 1:
            return results[0]
        return np.concatenate(results) if results else np.empty((0, 0), np.float32)
