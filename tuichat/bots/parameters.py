"""Fills a bot's typed parameters from `--set name=value`."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from tuichat.bots.script import Script, script_error
from tuichat.language.errors import ParameterError


def parameters_of(script: Script) -> Mapping[str, inspect.Parameter]:
    try:
        listed = inspect.signature(script.function, eval_str=script.source is not None).parameters
    except Exception as error:
        raise script_error(error, script.path) from error
    return {name: p for name, p in listed.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def check_names(script: Script, given: Mapping[str, Any]) -> None:
    known = parameters_of(script)
    for name in given:
        if name not in known:
            others = f"Its parameters are: {', '.join(known)}." if known else "It takes none."
            raise ParameterError(f"{script.path.name} has no parameter {name!r}. {others}", str(script.path))


def arguments_for(script: Script, given: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what the bot does not take, since an edit may have removed a parameter."""
    arguments = {}
    for name, parameter in parameters_of(script).items():
        if name in given:
            arguments[name] = _converted(script, parameter, given[name])
        elif parameter.default is parameter.empty:
            problem = f"{script.path.name} needs a value for {name!r}: add --set {name}=..."
            raise ParameterError(problem, str(script.path))
    return arguments


def _converted(script: Script, parameter: inspect.Parameter, value: Any) -> Any:
    wanted = parameter.annotation
    if wanted is parameter.empty:
        wanted = Any if parameter.default in (None, parameter.empty) else type(parameter.default)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(wanted, config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError:  # a dataclass or a model brings its own config
        adapter = TypeAdapter(wanted)
    try:
        converted = adapter.validate_python(value)
    except ValidationError as error:
        if isinstance(value, str):
            with suppress(ValidationError):
                return adapter.validate_json(value)  # lists and records
        problem = f"{value!r} is no value for {parameter.name!r}: {error.errors()[0]['msg']}."
        raise ParameterError(problem, str(script.path)) from None
    if isinstance(converted, Path) and value == "":  # as from an unset shell variable
        raise ParameterError(f"{parameter.name!r} is empty: give it a path.", str(script.path))
    # Absolute, so that a conversation resumed from another folder means the same place.
    return converted.expanduser().absolute() if isinstance(converted, Path) else converted
