"""A hole's options, checked where the script writes them."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from math import inf
from typing import Any, Literal, TypedDict, cast, get_args

from tuichat.language.generation import Effort, Think
from tuichat.language.shapes import Shape


class DefaultOptions(TypedDict, total=False):
    """Those that a whole conversation can set."""

    max_tokens: int
    on_limit: Literal["cut", "raise"]
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    repeat_penalty: float
    seed: int
    think: Think
    trained: bool | str  # False leaves the bot's adapter out; a text names another in its place


class HoleOptions(DefaultOptions, total=False):
    stop: str | Sequence[str]
    stop_at: str | Sequence[str]
    min_tokens: int
    model: Any
    train: bool
    check: Callable[[Any], object]


def phrases(option: str | Sequence[str]) -> tuple[str, ...]:
    return (option,) if isinstance(option, str) else tuple(option)


Rule = tuple[str, Callable[[Any], bool]]

_PHRASES: Rule = (
    "a non-empty text or a list of them",
    lambda value: (
        isinstance(value, str | list | tuple)
        and all(isinstance(phrase, str) and phrase for phrase in phrases(value))
    ),
)
_COUNT: Rule = ("a whole number from 0", lambda value: isinstance(value, int) and value >= 0)
_SHARE: Rule = ("a number from 0 to 1", lambda value: isinstance(value, int | float) and 0 <= value <= 1)
_RULES: dict[str, Rule] = {
    "stop": _PHRASES,
    "stop_at": _PHRASES,
    "max_tokens": ("a whole number from 1", lambda value: isinstance(value, int) and value >= 1),
    "min_tokens": _COUNT,
    "on_limit": ("'cut' or 'raise'", lambda value: value in ("cut", "raise")),
    "temperature": ("a number from 0", lambda value: isinstance(value, int | float) and 0 <= value < inf),
    "top_p": _SHARE,
    "top_k": _COUNT,
    "min_p": _SHARE,
    "repeat_penalty": ("a number above 0", lambda value: isinstance(value, int | float) and 0 < value < inf),
    "seed": _COUNT,
    "think": (
        "False, True, 'low', 'medium', 'high' or a whole number of tokens",
        lambda value: value in get_args(Effort) or (isinstance(value, int) and value >= 0),
    ),
    "train": ("True or False", lambda value: isinstance(value, bool)),
    "trained": ("True, False or an adapter's folder", lambda value: isinstance(value, bool | str)),
    "model": ("a model", lambda value: True),
    "check": ("a function of the value", callable),
}


def checked_options(options: HoleOptions, shape: Shape[Any] | None = None) -> HoleOptions:
    """`options` without those set to None. Raises where one is unknown, out of range or unfit for `shape`."""
    for name, value in options.items():
        if name not in _RULES:
            near = get_close_matches(name, _RULES, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(_RULES)}"
            raise TypeError(f"There is no hole option {name!r}: {hint}")
        wanted, holds = _RULES[name]
        if value is not None and not holds(value):
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
    given = cast(HoleOptions, {name: value for name, value in options.items() if value is not None})
    if shape and "trained" in given:
        raise TypeError("trained is an option of Chat. To have a hole trained, write train=True")
    if shape and not shape.takes_stops and (given.get("stop") or given.get("stop_at")):
        raise ValueError(f"stop and stop_at are for text shapes; {shape!r} ends by itself")
    if "max_tokens" in given and given.get("min_tokens", 0) > given["max_tokens"]:
        raise ValueError(f"min_tokens ({given['min_tokens']}) is above max_tokens ({given['max_tokens']})")
    if given.get("think") == 0:
        given["think"] = False
    return given


def checked_defaults(defaults: DefaultOptions) -> HoleOptions:
    for name in defaults:
        if name not in DefaultOptions.__annotations__:
            raise TypeError(f"Chat() has no option {name!r}")
    return checked_options(cast(HoleOptions, defaults))
