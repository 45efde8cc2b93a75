"""How each kind of server extends OpenAI's chat API.

discovery.py adds what a given server says of itself, and probes.py tests what it really does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tuichat.language.generation import Think

Notation = Literal["grammar", "JSON Schema"]
Json = dict[str, Any]

_COMMON = {name: name for name in ("temperature", "top_p", "seed")}
_OPEN_WEIGHTS = {**_COMMON, "top_k": "top_k", "min_p": "min_p"}


def _response_format(schema: Any) -> Json:
    details = {"name": "value", "schema": schema, "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": details}}


def _effort(think: Think) -> Json:
    """OpenAI's field, which most servers read."""
    return {"reasoning_effort": think if isinstance(think, str) else "medium" if think else "none"}


def _template_switch(think: Think) -> Json:
    """Templates know the switch by one of two names. An effort is a field for gpt-oss, else a variable."""
    effort = _effort(think) if isinstance(think, str) else {}
    return {
        "chat_template_kwargs": {"enable_thinking": bool(think), "thinking": bool(think), **effort},
        **effort,
    }


@dataclass(frozen=True)
class Dialect:
    name: str
    # The fields that carry a constraint in each notation, the best first.
    notations: Mapping[Notation, Callable[[Any], Json]] = field(
        default_factory=lambda: {"JSON Schema": _response_format}
    )
    strict_schemas: bool = False  # only OpenAI's subset, with an object at the root
    prefill: Json | None = field(default_factory=dict)  # sent with a prefill; None if it takes none
    sampling: Mapping[str, str] = field(default_factory=lambda: _COMMON)
    default_sampling: Json = field(default_factory=dict)  # sent where nothing else is set
    max_tokens: str = "max_tokens"
    has_min_tokens: bool = False
    has_raw_logprobs: bool = False  # they are the model's own, from before the mask
    has_own_api: bool = False  # Ollama's /api/chat
    tokenizer: Literal["llama", "vllm"] | None = None  # whose endpoints it has
    has_template: bool = True  # the messages go through a chat template, as one string
    think: Callable[[Think], Json] = _effort
    has_switch: bool = True  # it takes think=False for any model, so that can be sent unasked
    budget_field: str | None = None  # with which the server itself closes a thought
    may_open_thought: bool = True  # its template may, and the reply then has no opening mark
    masks_thought: bool = False  # a grammar applies from the first token, so the model cannot think under it
    hides_thoughts: bool = False  # so its models are presumed to think, until a reply shows otherwise
    scores_tools: bool = True  # it gives logprobs in a stream that has tools
    sees: bool = True  # unless the server tells that its model cannot
    reserved: int = 0  # tokens of its context that it may keep for itself
    context: int = 8192  # these two stand unless the server or the entry tells its own
    concurrency: int = 4

    @property
    def no_thought(self) -> Think | None:
        return False if self.has_switch else None

    @property
    def is_ollama(self) -> bool:
        return self.name == OLLAMA.name


LLAMA_SERVER = Dialect(
    "llama-server",
    {"grammar": lambda gbnf: {"grammar": gbnf}, "JSON Schema": _response_format},
    sampling={**_OPEN_WEIGHTS, "repeat_penalty": "repeat_penalty"},
    think=_template_switch,
    budget_field="thinking_budget_tokens",
    masks_thought=True,
    scores_tools=False,
    has_raw_logprobs=True,
    tokenizer="llama",
)
VLLM = Dialect(
    "vLLM",
    {"grammar": lambda gbnf: {"structured_outputs": {"grammar": gbnf}}, "JSON Schema": _response_format},
    prefill={"continue_final_message": True, "add_generation_prompt": False},
    sampling={**_OPEN_WEIGHTS, "repeat_penalty": "repetition_penalty"},
    has_min_tokens=True,
    think=_template_switch,
    budget_field="thinking_token_budget",
    tokenizer="vllm",
    concurrency=16,
)
SGLANG = replace(
    VLLM,
    name="SGLang",
    notations={"grammar": lambda gbnf: {"ebnf": gbnf}, "JSON Schema": _response_format},
    prefill={"continue_final_message": True},
    budget_field=None,
    reserved=128,  # for the drafts of speculative decoding
)
OLLAMA_V1 = Dialect("Ollama", context=4096, concurrency=2)  # behind a proxy that hides its own chat API
OLLAMA = replace(
    OLLAMA_V1,
    notations={"JSON Schema": lambda schema: {"format": schema}},
    sampling=LLAMA_SERVER.sampling,
    max_tokens="num_predict",
    has_own_api=True,
    has_raw_logprobs=True,
    think=lambda think: {"think": think if isinstance(think, str) else bool(think)},
)
OPENAI = Dialect(
    "OpenAI",
    strict_schemas=True,
    prefill=None,
    max_tokens="max_completion_tokens",
    has_template=False,
    may_open_thought=False,
    has_switch=False,
    hides_thoughts=True,
    context=128_000,
    concurrency=8,
)
UNKNOWN = Dialect("the server", strict_schemas=True, has_switch=False)
DIALECTS = {"llama-server": LLAMA_SERVER, "vllm": VLLM, "sglang": SGLANG, "ollama": OLLAMA, "openai": OPENAI}
