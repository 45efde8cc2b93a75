"""What the runtime needs of a model, local or remote."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from tuichat.language.generation import Fill, ModelInfo, Prompt, Span
from tuichat.language.request import Request


class Model(ABC):
    """Several conversations may share one. Cancelling a call returns at once and stops its work soon after.

    Failures are `ModelError`; a prompt that leaves no room, `ContextError`; a hole that cannot be filled,
    `ConstraintError`.
    """

    info: ModelInfo
    concurrency = 1  # how many calls are worth having in flight

    @abstractmethod
    async def fill(self, request: Request, on_span: Callable[[Span], None]) -> Fill:
        """Writes the hole. `on_span` is called on the event loop, only with text that will stay in the
        value, or with thought. Its texts join to the start of `Fill.text`; the caller adds any rest."""

    @abstractmethod
    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        """The likeliest whole option, with `probabilities` that sum to 1."""

    @abstractmethod
    async def count(self, prompt: Prompt) -> int:
        """The prompt's size in tokens, or a safe estimate. Runs no forward pass."""

    async def read_ahead(self, prompt: Prompt) -> None:  # noqa: B027
        """Caches as much of `prompt` as will still hold when its last message has grown."""

    def memory(self) -> tuple[int, int] | None:
        """The GPU's used and total bytes, if the model is on one."""
        return None

    @abstractmethod
    async def close(self) -> None:
        """Frees weights, threads and connections."""
