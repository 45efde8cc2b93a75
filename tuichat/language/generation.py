"""The values that pass to and from a model: prompts, sampling, fills, and facts about models.

Light enough for the screen to import, which `Request` is not.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from tuichat.language.images import Picture

Role = Literal["system", "user", "assistant"]

MAX_TOKENS = 4096  # for a hole, unless it is set
Effort = Literal["low", "medium", "high"]
Think = bool | Effort | int  # off, on, an effort, or a budget in tokens

THOUGHT_BUDGET = 8192  # tokens
_EFFORT_BUDGETS: dict[Think | None, int] = {"low": 1024, "high": 32768}

# "model": the model ended it. "stop": a stop phrase did. "shape": the shape allowed nothing more.
# "cut": the token budget did. "scored": it is a distribution's likeliest option. "set": the user wrote it.
Ending = Literal["model", "stop", "shape", "cut", "scored", "set"]


NO_CALL = "null"


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool, as a chat template or a server lists it."""

    name: str
    description: str
    parameters: str  # a JSON Schema


@dataclass(frozen=True, slots=True)
class ToolList:
    """The place where a script describes tools."""

    tools: tuple[ToolSpec, ...]
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """What the model wrote in a `call(...)` hole. If that is `NO_CALL`, it has no name."""

    name: str
    arguments: str  # as JSON
    text: str
    tools: tuple[ToolSpec, ...] = field(default=(), compare=False)  # that the hole offered


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's output. It is alone in a user message, and answers a call that ends the message before."""

    value: str

    @property
    def text(self) -> str:
        return f"Tool result:\n{self.value}"


# A piece of a message. Its `text` is what a model reads that has no form of its own for it.
Part = str | ToolList | ToolCall | ToolResult | Picture


def plain_text(parts: Iterable[Part]) -> str:
    return "".join(part if isinstance(part, str) else part.text for part in parts)


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[Part, ...]  # neighbouring texts are joined, and none is empty
    thought: str = ""  # what this model thought before it; no part of `text`

    def __init__(self, role: Role, parts: str | Iterable[Part], thought: str = "") -> None:
        joined: list[Part] = []
        for part in filter(None, [parts] if isinstance(parts, str) else parts):
            if isinstance(part, str) and joined and isinstance(joined[-1], str):
                joined[-1] += part
            else:
                joined.append(part)
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "parts", tuple(joined))
        object.__setattr__(self, "thought", thought)

    @property
    def text(self) -> str:
        return plain_text(self.parts)

    @property
    def images(self) -> tuple[Picture, ...]:
        """Only a user message has any."""
        return tuple(part for part in self.parts if isinstance(part, Picture))


@dataclass(frozen=True, slots=True)
class Prompt:
    """Closed messages, in any order of roles, then the start of the assistant message that goes on."""

    messages: tuple[Message, ...]
    opening: str = ""
    # Fixed for a conversation, so that a template that prints the date keeps its cached prefix.
    date: datetime = field(default_factory=datetime.now)
    thought: str = ""  # what this model thought before the open message, as a `Fill.thought`
    # The conversation's id. A model reuses its own tokens only for text that it wrote in this one.
    chat: str = ""
    think: Think | None = None  # None leaves it to the model. It is here because templates print it.
    begun: tuple[Part, ...] = ()  # the parts of `opening`, up to its last call
    tools: tuple[ToolSpec, ...] = ()  # all that are described, or that a past or the open call hole offers

    @property
    def images(self) -> tuple[Picture, ...]:
        return tuple(one for message in self.messages for one in message.images)


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 0.7
    top_p: float = 0.95
    top_k: int = 40  # 0 keeps every token
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    seed: int | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    evaluated_tokens: int = 0  # every token that went through the model, drafts included
    generated_tokens: int = 0
    forward_passes: int = 0

    def then(self, later: "Usage") -> "Usage":
        """The work of both. `prompt_tokens` is a gauge, not a counter."""
        return Usage(
            later.prompt_tokens or self.prompt_tokens,
            self.evaluated_tokens + later.evaluated_tokens,
            self.generated_tokens + later.generated_tokens,
            self.forward_passes + later.forward_passes,
        )


@dataclass(frozen=True, slots=True)
class Span:
    """A run of a hole's text. Spans hold whole characters, and the sampled and forced join to the value."""

    text: str
    # "said": words that the model wrote in a call hole, before its call or in place of one.
    kind: Literal["sampled", "forced", "thought", "said"] = "sampled"


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    probability: float
    forbidden: bool


@dataclass(frozen=True, slots=True)
class Share:
    """Of the odds for the tokens that lead on to an option of a choice, the part that leads to these."""

    options: tuple[str, ...]
    probability: float
    taken: bool
    is_sure: bool = True  # False for a token that the mask forbids, and that may begin another word


@dataclass(frozen=True, slots=True)
class Token:
    """One token for the inspector. Probabilities are the model's own, before mask and temperature."""

    text: str
    probability: float | None  # None where no logits were computed
    forced: bool = False
    alternatives: tuple[Alternative, ...] = ()
    shares: tuple[Share, ...] = ()  # in a choice; they sum to 1, and one is taken
    read_as: str | None = None  # on the last token of the model's own spelling: what the value got


LEAST_KEPT = 0.01  # of the model's probability; a mask that keeps less has overridden it
MOST_OVERRIDES = 3  # that a fill tells of
OVERRIDE_TEXT = 24  # the most characters in an override's `after`, or in its `wanted`


@dataclass(frozen=True, slots=True)
class Override:
    """A place where the mask chose against the model."""

    after: str  # the end of the hole's text so far
    wanted: str  # the model's likeliest token, or its first words; empty for the end of its message
    kept: float | None  # the share of the model's probability that the mask allowed, where that is known


@dataclass(frozen=True, slots=True)
class Fill:
    """A model's attempt at a hole. The runtime still has to check it."""

    text: str  # without healed text and `stop` phrase; with a `stop_at` phrase
    ending: Ending
    prompt: str  # exactly as the model got it
    usage: Usage
    enforced_by: str  # "mask" for a local model; else the server's feature, or "check"
    spans: tuple[Span, ...] = ()
    tokens: tuple[Token, ...] = ()  # only when the request asked to inspect
    notes: tuple[str, ...] = ()  # for the trace, such as how the template was adapted
    probabilities: dict[str, float] | None = None  # a distribution's
    overrides: tuple[Override, ...] = ()
    thought_cut: bool = False  # the thought before it ran out of tokens
    misfit: str | None = None  # why `text` is no value, where the model was seen to want one that cannot fit
    # If the request was scored: the model's own summed log-probability of the tokens that it sampled for the
    # value, its end included, and their count. None from a model that cannot tell.
    logprob: float | None = None
    sampled: int = 0
    # For a call hole, whose `text` is in tuichat's form: the format that the model wrote it in, and the
    # later calls of the same message.
    format: str = ""
    further: tuple[str, ...] = ()

    @property
    def thought(self) -> str:
        return thought_in(self.spans)

    @property
    def said(self) -> str:
        return said_in(self.spans)


@dataclass(frozen=True, slots=True)
class FillStarted:
    prompt: str  # exactly as the model gets it


FillEvent = FillStarted | Token | Span | Fill


def parse_think(text: str) -> Think:
    """As a person types it, on the command line or in a form."""
    words: dict[str, Think] = {"off": False, "on": True, **{one: one for one in get_args(Effort)}}
    word = text.strip().lower()
    if word.isdecimal():
        return int(word) or False
    if word not in words:
        raise ValueError(f"{text!r} is not {', '.join(words)} or a number of tokens.")
    return words[word]


def thought_budget(think: Think | None) -> int:
    """The most tokens that a thought may take."""
    if think is False:
        return 0
    return think if type(think) is int else _EFFORT_BUDGETS.get(think, THOUGHT_BUDGET)


def thought_in(spans: Iterable[Span]) -> str:
    return "".join(span.text for span in spans if span.kind == "thought")


def said_in(spans: Iterable[Span]) -> str:
    return "".join(span.text for span in spans if span.kind == "said")


@dataclass(frozen=True, slots=True)
class ModelInfo:
    name: str
    engine: str  # "llama.cpp", "transformers", "remote" or "scripted"
    device: str  # the real one: "cpu", "cuda:0,1", "cuda:0 + 30% cpu", "mps", or a server's host
    context: int
    converted: bool = False
    notes: tuple[str, ...] = ()  # why other entries, engines or devices were passed over
    # Hole options from its entry and its own files, for holes and chats that set none.
    defaults: dict[str, Any] = field(default_factory=dict, hash=False)
    thinks: bool = False  # its template shows that it does, unless it is told not to
    gpu_unused: bool = False  # it fell back to the CPU; the notes say why
    sees: bool = False  # it takes pictures, or may: a server need not tell, nor a projector be fetched yet
    why_blind: str = ""  # a sentence, where there is more to say than that it cannot see


@dataclass(frozen=True, slots=True)
class ModelOptions:
    """The command line's say in how a model is opened."""

    engine: Literal["llama", "transformers"] | None = None
    device: str | None = None
    context: int | None = None
    catalogue: str | None = None  # the path given to --models


_FITS = {
    "gpu": "fits GPU",
    "split": "GPU + CPU",
    "cpu": "fits CPU",
    "no": "too large",
    "no engine": "needs llama.cpp",
}


@dataclass(frozen=True, slots=True)
class ModelListing:
    name: str
    source: str  # the file, repository or URL that an entry would run from here, or the store that holds it
    ready: bool  # needs no download
    default: bool = False
    size: int | None = None  # of its weights' files, in bytes
    # "split": partly on the CPU. "no engine": it needs llama.cpp, which is not installed or was ruled out.
    fit: Literal["gpu", "split", "cpu", "no", "no engine"] | None = None

    @property
    def size_text(self) -> str:
        return f"{max(self.size / 1e9, 0.1):.1f} GB" if self.size else ""

    @property
    def fit_text(self) -> str:
        return _FITS[self.fit] if self.fit else ""
