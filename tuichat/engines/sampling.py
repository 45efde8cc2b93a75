"""The sampling settings that a model's files recommend, under the names of a hole's options."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from tuichat.language.options import HoleOptions, checked_options

# Each option's key in a generation_config.json, and in a GGUF.
KEYS = {
    "temperature": ("temperature", "general.sampling.temp"),
    "top_p": ("top_p", "general.sampling.top_p"),
    "top_k": ("top_k", "general.sampling.top_k"),
    "min_p": ("min_p", "general.sampling.min_p"),
    "repeat_penalty": ("repetition_penalty", "general.sampling.penalty_repeat"),
}


def own_sampling(settings: Mapping[str, Any]) -> dict[str, float]:
    """A value that makes no sense is left out, since the user cannot mend another's model."""
    found = {}
    for option, keys in KEYS.items():
        value = next((settings[key] for key in keys if key in settings), None)
        if type(value) not in (int, float):
            continue
        with suppress(ValueError, OverflowError):
            # vLLM and llama.cpp write "no limit" as -1. A GGUF holds 0.6 as 0.6000000238.
            value = max(int(cast(float, value)), 0) if option == "top_k" else round(cast(float, value), 6)
            checked_options(cast(HoleOptions, {option: value}))
            found[option] = value
    return found
