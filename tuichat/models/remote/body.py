"""The body of a chat request, in a server's own fields, and without those that its model has refused."""

import re
from dataclasses import asdict, dataclass, field, replace

from tuichat.language.generation import Prompt, Sampling, Think
from tuichat.language.request import Request
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.dialects import Dialect, Json
from tuichat.models.remote.messages import ChatMessages

_OPTIONAL = (
    "stream_options",
    "min_tokens",
    "max_completion_tokens",
    "top_logprobs",
    "logprobs",
    "parallel_tool_calls",
)
_ABOUT_THINKING = re.compile(r"think|reasoning|chat_template_kwargs")
_SEEDS_A_SAMPLE = 1009  # more than a hole has rejections, so that no two samples share a seed


@dataclass(frozen=True)
class CompletionRequest:
    prompt: Prompt  # its opening, if any, is the prefill
    max_tokens: int
    sampling: Json = field(default_factory=dict)  # only what was set, by tuichat's names
    constraint: Json = field(default_factory=dict)  # in the server's fields
    min_tokens: int = 0
    logprobs: int | None = None  # how many alternatives to list for each token; None asks for no logprobs
    closer: str = ""  # of a thought that the template opens, so that the reply has no opening mark


@dataclass(frozen=True)
class Fields:
    dialect: Dialect
    refused: frozenset[str] = frozenset()  # names of fields, and settings such as "think=False"

    def body(self, request: CompletionRequest, chat: ChatMessages, limit: int) -> Json:
        """`limit` is in tokens, for the thought and the text together."""
        dialect, sampling = self.dialect, dict(self.dialect.default_sampling) | request.sampling
        body: Json = {"messages": chat.messages, "stream": True, "stream_options": {"include_usage": True}}
        body["max_completion_tokens" if "max_tokens" in self.refused else dialect.max_tokens] = limit
        body |= {name: sampling[own] for own, name in dialect.sampling.items() if own in sampling}
        is_open = chat.messages[-1]["role"] == "assistant"
        if chat.tools:  # under "none" a model behind a template still calls, and that would be shown as text
            is_parsed = dialect.has_template and not (is_open or request.constraint)
            body |= {"tools": chat.tools, "tool_choice": "auto" if is_parsed else "none"}
        body |= self.for_think(request.prompt.think) | request.constraint
        if is_open:
            body |= dialect.prefill or {}
        if dialect.has_min_tokens:  # to these servers, -1 is no top_k, and a top_p of 0 is an error
            body |= {name: off for name, off in (("top_k", -1), ("top_p", 1e-6)) if body.get(name) == 0}
            if request.min_tokens:
                body["min_tokens"] = min(request.min_tokens, limit)
        is_scored = "logprobs" not in self.refused and (dialect.scores_tools or not chat.tools)
        if request.logprobs is not None and is_scored:
            body |= {"logprobs": True} | ({"top_logprobs": request.logprobs} if request.logprobs else {})
        return {name: value for name, value in body.items() if name not in self.refused}

    def taken(self, think: Think | None) -> Think | None:
        """What is sent for `think`. A refused effort or budget becomes "on"; a refused switch, nothing."""
        if f"think={think}" not in self.refused:
            return think
        return None if isinstance(think, bool) else self.taken(True)

    def for_think(self, think: Think | None) -> Json:
        if (think := self.taken(think)) is None:
            return {}
        budget = self.dialect.budget_field
        return self.dialect.think(think) | ({budget: think} if budget and type(think) is int else {})

    def after(self, refusal: BadRequest, body: Json, think: Think | None) -> "Fields | None":
        """Without one field that the refusal may be about. None if there is no such field."""
        said = f"{refusal.parameter} {refusal.reason}".lower()
        named = set(re.findall(r"\w+", said))
        if "max_tokens" in named:  # OpenAI's name for either field
            named.add("max_completion_tokens")
        # Of two that cannot both be set, temperature stays.
        optional = reversed((*self.dialect.sampling.values(), *_OPTIONAL, "max_tokens"))
        suspects = [name for name in optional if name in named and name in body]
        if self.taken(think) is not None and _ABOUT_THINKING.search(said):
            suspects.append(f"think={self.taken(think)}")
        if "logprobs" in body:  # some servers refuse these without naming them
            suspects.append("logprobs")
        return replace(self, refused=self.refused | {suspects[0]}) if suspects else None

    def notes(self, model: str, sampling: Json, think: Think | None) -> tuple[str, ...]:
        names = self.dialect.sampling
        lost = [own for own in sampling if own not in names or names[own] in self.refused]
        notes = [f"{model} takes no {', '.join(lost)}, so it got none"] if lost else []
        if f"think={think}" in self.refused and not (type(think) is int and self.taken(think)):
            notes.append(f"{model} does not take think={think!r}, so it thinks as much as it does by itself")
        return tuple(notes)


def sampling_of(request: Request, dialect: Dialect) -> Json:
    """Only what was set: the rest is the server's to choose, and many models refuse some of it."""
    usual, own, warmed = asdict(Sampling()), asdict(request.sampling), asdict(request.warmed)
    chosen = {name: warmed[name] for name in own if name in request.given or own[name] != usual[name]}
    if "seed" in chosen:
        chosen["seed"] += len(request.rejected) + _SEEDS_A_SAMPLE * request.sample
    if "repeat_penalty" in dialect.sampling and not request.shape.is_free_text:
        chosen.setdefault("repeat_penalty", 1.0)  # the model's own would change a copied value
    return chosen
