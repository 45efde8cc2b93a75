"""A bot's parameters and a chat's options, to and from the text of the form."""

import inspect
import json
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any, Literal, cast, get_args, get_origin

from pydantic_core import to_jsonable_python

from tuichat.bots.parameters import arguments_for, parameters_of
from tuichat.bots.script import Script
from tuichat.kernel.messages import FormField
from tuichat.language.errors import ParameterError
from tuichat.language.generation import parse_think
from tuichat.language.options import DefaultOptions, checked_defaults

_IN_WORDS = (
    (str, "Text"),
    (int, "A whole number"),
    (float, "A number"),
    (bool, "yes or no"),
    (Path, "A path"),
)


def parameter_fields(script: Script, given: Mapping[str, Any]) -> tuple[FormField, ...]:
    return tuple(
        FormField(
            name,
            as_typed(given[name]) if name in given else "",
            None if parameter.default is parameter.empty else as_typed(parameter.default),
            _wanted(parameter),
        )
        for name, parameter in parameters_of(script).items()
    )


def as_typed(value: Any) -> str:
    plain = to_jsonable_python(value, fallback=str)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _wanted(parameter: inspect.Parameter) -> str:
    kind = parameter.annotation
    if get_origin(kind) is Literal:
        return ", ".join(map(as_typed, get_args(kind)))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return ", ".join(map(as_typed, kind))
    if kind is parameter.empty:
        return ""
    return next((words for one, words in _IN_WORDS if kind is one), inspect.formatannotation(kind))


def changed_parameters(script: Script, given: Mapping[str, Any], texts: Mapping[str, str]) -> dict[str, Any]:
    """An empty text takes a parameter back to its default. Raises if the bot cannot run with the result."""
    merged = still_taken(script, {**given, **texts})
    parameters = {name: value for name, value in merged.items() if texts.get(name) != ""}
    if missing := missing_parameter(script, parameters):
        raise ParameterError(f"{missing} needs a value.")
    arguments_for(script, parameters)
    return parameters


def still_taken(script: Script, given: Mapping[str, Any]) -> dict[str, Any]:
    """An edit may have removed a parameter."""
    return {name: given[name] for name in parameters_of(script) if name in given}


def missing_parameter(script: Script, given: Mapping[str, Any]) -> str | None:
    needed = (name for name, one in parameters_of(script).items() if one.default is one.empty)
    return next((name for name in needed if name not in given), None)


def changed_options(given: Mapping[str, Any], texts: Mapping[str, str]) -> DefaultOptions:
    try:
        options = {**given, **{name: _option(name, text) for name, text in texts.items()}}
        return cast(DefaultOptions, checked_defaults(cast(DefaultOptions, options)))
    except ValueError as error:
        raise ParameterError(str(error).removesuffix(".") + ".") from None


def _option(name: str, text: str) -> object:
    """A text that is no value stays text, for the option's own check to refuse."""
    if not text:
        return None
    if name == "think":
        return parse_think(text)
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
