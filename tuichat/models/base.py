"""What the runtime needs of a model, local or remote."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tuichat.language.events import Progress
from tuichat.language.generation import Fill, FillEvent, ModelInfo, Prompt
from tuichat.language.options import HoleOptions, checked_options
from tuichat.language.request import Request


class Model(ABC):
    """Conversations may share one, and none sees another's text.

    Cancelling a call returns at once and stops its work soon after. Failures are `ModelError`; a prompt
    that leaves no room, `ContextError`; a hole that cannot be filled, `ConstraintError`.
    """

    info: ModelInfo
    concurrency = 1  # how many calls are worth having in flight
    identity = ""  # the same in any process for the same weights and options; empty if that is not known

    def set_defaults(self, options: Mapping[str, Any]) -> None:
        """Adds to `info.defaults`. A later call wins, so the model's own files go before its entry."""
        checked = checked_options(cast(HoleOptions, options))
        self.info = replace(self.info, defaults={**self.info.defaults, **checked})

    @abstractmethod
    def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        """Writes the hole. Closing the generator stops the work.

        The last event is the `Fill`. Each `Span` before it is thought, or text that will stay in the value:
        those join to the start of `Fill.text`. A local model also yields `FillStarted` and, if the request
        asks to inspect, each `Token`, so that a fill that is stopped or fails can be inspected too.
        """

    @abstractmethod
    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        """The likeliest whole option, with `probabilities` that sum to 1."""

    @abstractmethod
    async def count(self, prompt: Prompt) -> int:
        """The prompt's size in tokens, or a safe estimate. Runs no forward pass."""

    async def prepare_sight(self, on_progress: Callable[[Progress], None]) -> None:  # noqa: B027
        """Fetches what it needs to see, or clears `info.sees`. Awaited before it is given any picture."""

    async def read_ahead(self, prompt: Prompt) -> None:  # noqa: B027
        """Caches as much of `prompt` as will still hold when its last message has grown."""

    def forget(self, chat: str) -> None:  # noqa: B027
        """That chat will not go on, so nothing need stay cached for it."""

    def memory(self) -> tuple[int, int] | None:
        """The GPU's used and total bytes, if the model is on one."""
        return None

    @abstractmethod
    async def close(self) -> None:
        """Frees weights, threads and connections."""
