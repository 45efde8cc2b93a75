"""Describes the names that a bot can import, for the editor. The screen imports none of them itself."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from inspect import Parameter
from typing import Unpack, get_args, get_origin

from tuichat.kernel.messages import PublicName

_MODULES = ("tuichat", "tuichat.tools")
_PREFIXES: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def public_names() -> tuple[PublicName, ...]:
    modules = map(import_module, _MODULES)
    return tuple(
        _described(module.__name__, name, getattr(module, name))
        for module in modules
        for name in module.__all__
    )


def _described(module: str, name: str, value: object) -> PublicName:
    try:
        parameters = list(inspect.signature(value).parameters.values()) if callable(value) else []
    except ValueError:  # an exception with no `__init__` of its own
        parameters = []
    summary = " ".join((value.__doc__ or "").partition("\n\n")[0].split())
    return PublicName(module, name, tuple(_written(parameters)), tuple(_keywords(parameters)), summary)


def _written(parameters: list[Parameter]) -> Iterator[str]:
    """As in the source, without annotations."""
    is_starred = False
    for parameter in parameters:
        if parameter.kind is Parameter.KEYWORD_ONLY and not is_starred:
            yield "*"
        is_starred |= parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_POSITIONAL)
        default = parameter.default
        text = "" if default is Parameter.empty else f"={getattr(default, '__name__', None) or repr(default)}"
        yield _PREFIXES.get(parameter.kind, "") + parameter.name + text


def _keywords(parameters: list[Parameter]) -> Iterator[str]:
    for parameter in parameters:
        if get_origin(parameter.annotation) is Unpack:
            yield from get_args(parameter.annotation)[0].__annotations__
        elif (
            parameter.default is not Parameter.empty and parameter.kind is not Parameter.POSITIONAL_ONLY
        ) or parameter.kind is Parameter.KEYWORD_ONLY:
            yield parameter.name
