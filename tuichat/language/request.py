"""A hole as a model gets it, with every default filled in."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tuichat.language.fingerprints import compared_fields, fingerprint
from tuichat.language.generation import MAX_TOKENS, Prompt, Sampling, Think
from tuichat.language.shapes import Shape

_WARMTH = 0.35  # for each rejected text


@dataclass(frozen=True)
class BranchPlace:
    """Which branch of a `parallel`, a `vote` or a `best` a hole is in."""

    fork: str = field(compare=False)  # its id, which is random
    is_sample: bool
    index: int
    count: int


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    name: str
    shape: Shape[Any]
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    stop_at: tuple[str, ...] = ()
    max_tokens: int = MAX_TOKENS  # the model lowers it to the room left in its context
    min_tokens: int = 0
    # What a spent budget does. "keep": text that is whole as it stands is cut, and anything else raises.
    # "close": the value gets the shortest valid ending. "raise": `ConstraintError`.
    on_limit: Literal["keep", "close", "raise"] = "keep"
    rejected: tuple[str, ...] = ()  # earlier attempts that failed a check: write something else
    inspect: bool = False  # also return each token's probability and alternatives
    sample: int = 0  # each number gets its own random stream from one seed
    places: tuple[BranchPlace, ...] = ()  # the outermost first
    scored: bool = False  # also return `Fill.logprob`
    # The fields of `sampling` that a hole, the user or the model's defaults set. A server gets only these.
    given: tuple[str, ...] = ()
    must_think: bool = False  # the hole itself asked for a thought, so it gets one even in mid-message

    def fingerprint(self, date_format: str) -> bytes:
        """A digest of all that decides the value. It takes in every field, so none can be forgotten."""
        own = {"prompt": prompt_fingerprint(self.prompt, date_format), "shape": self.shape.fingerprint}
        return fingerprint(compared_fields(replace(self, inspect=False)) | own)

    @property
    def think(self) -> Think | None:
        return self.prompt.think

    @property
    def may_cut(self) -> bool:
        return self.may_close or (self.on_limit == "keep" and self.shape.is_text)

    @property
    def may_close(self) -> bool:
        return self.on_limit == "close" and self.shape.may_close

    @property
    def warmed(self) -> Sampling:
        """Its sampling, a little warmer for each rejection."""
        least = min(1, _WARMTH * len(self.rejected))
        return replace(self.sampling, temperature=max(self.sampling.temperature, least))


def prompt_fingerprint(prompt: Prompt, date_format: str) -> bytes:
    """Leaves out the chat's random id, and what `date_format` does not print."""
    return fingerprint(compared_fields(prompt) | {"chat": "", "date": prompt.date.strftime(date_format)})
