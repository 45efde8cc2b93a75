"""How each kind of server extends OpenAI's chat API. probes.py tests what a given one really does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Notation = Literal["grammar", "regex", "JSON Schema"]
Json = dict[str, Any]

_NO_THOUGHT: Json = {"chat_template_kwargs": {"enable_thinking": False}}
_CONTINUE: Json = {"continue_final_message": True, "add_generation_prompt": False}
_COMMON = {name: name for name in ("temperature", "top_p", "seed")}
_OPEN_WEIGHTS = {**_COMMON, "top_k": "top_k", "min_p": "min_p"}


def _response_format(schema: Any) -> Json:
    details = {"name": "value", "schema": schema, "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": details}}


@dataclass(frozen=True)
class Dialect:
    name: str
    # The fields that carry a constraint in each notation, the best first.
    notations: Mapping[Notation, Callable[[Any], Json]] = field(
        default_factory=lambda: {"JSON Schema": _response_format}
    )
    strict_schemas: bool = False  # only OpenAI's subset, with an object at the root
    prefill: Json | None = field(default_factory=dict)  # sent with a prefill; None if it takes none
    with_constraint: Json = field(default_factory=dict)
    sampling: Mapping[str, str] = field(default_factory=lambda: _COMMON)
    max_tokens: str = "max_tokens"
    has_min_tokens: bool = False
    tokenizer: Literal["llama", "vllm"] | None = None  # whose endpoints it has
    has_template: bool = True  # the messages go through a chat template, as one string
    no_thought: Json = field(default_factory=dict)  # switches thinking off
    hides_thoughts: bool = False
    context: int = 8192  # where neither the server nor the entry tells
    concurrency: int = 4


LLAMA_SERVER = Dialect(
    "llama-server",
    {"grammar": lambda gbnf: {"grammar": gbnf}, "JSON Schema": _response_format},
    prefill=_NO_THOUGHT,
    with_constraint=_NO_THOUGHT,  # its grammar would apply to the thought
    sampling={**_OPEN_WEIGHTS, "repeat_penalty": "repeat_penalty"},
    no_thought=_NO_THOUGHT,
    tokenizer="llama",
)
VLLM = Dialect(
    "vLLM",
    {
        "grammar": lambda gbnf: {"structured_outputs": {"grammar": gbnf}},
        "regex": lambda pattern: {"structured_outputs": {"regex": pattern}},
        "JSON Schema": _response_format,
    },
    prefill=_CONTINUE | _NO_THOUGHT,
    sampling={**_OPEN_WEIGHTS, "repeat_penalty": "repetition_penalty"},
    has_min_tokens=True,
    no_thought=_NO_THOUGHT,
    tokenizer="vllm",
    concurrency=16,
)
SGLANG = Dialect(
    "SGLang",
    {
        "grammar": lambda gbnf: {"ebnf": gbnf},
        "regex": lambda pattern: {"regex": pattern},
        "JSON Schema": _response_format,
    },
    prefill={"continue_final_message": True} | _NO_THOUGHT,
    sampling=VLLM.sampling,
    has_min_tokens=True,
    no_thought=_NO_THOUGHT,
    tokenizer="vllm",
    concurrency=16,
)
OLLAMA = Dialect("Ollama", context=4096, concurrency=2)
OPENAI = Dialect(
    "OpenAI",
    strict_schemas=True,
    prefill=None,
    max_tokens="max_completion_tokens",
    has_template=False,
    hides_thoughts=True,
    context=128_000,
    concurrency=8,
)
UNKNOWN = Dialect("the server", strict_schemas=True)
