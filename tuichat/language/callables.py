"""What a tool needs to know of any callable: a function, a method, a partial or an object."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from pydantic.fields import FieldInfo

from tuichat.language.annotations import readable


def _inside(function: Any) -> Any:
    """What a partial calls, or what a class or static method holds; else None."""
    if isinstance(function, partial):
        return function.func
    return function.__func__ if isinstance(function, classmethod | staticmethod) else None


def name_of(function: Any) -> str:
    if name := getattr(function, "__name__", None):
        return str(name)
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def description_of(function: Any) -> str:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return description_of(function.func)
    own = None if hasattr(function, "__name__") else type(function).__call__.__doc__
    return inspect.cleandoc(own) if own and not _inside(function) else inspect.getdoc(function) or ""


def parameters_of(function: Any) -> inspect.Signature:
    """Without what a partial has bound, which may be a secret: no model or journal is to see or change it."""
    if not isinstance(function, partial):
        return inspect.signature(_inside(function) or function)
    # A new partial, since `update_wrapper` makes the old one report the signature of the whole function.
    whole = inspect.signature(partial(function.func, *function.args, **function.keywords))
    kept = [one for name, one in whole.parameters.items() if name not in function.keywords]
    return whole.replace(parameters=kept)


def hints_of(function: Any) -> dict[str, Any]:
    if inner := _inside(function) or getattr(function, "__wrapped__", None):
        return hints_of(inner)
    is_object = not (inspect.isroutine(function) or inspect.isclass(function))
    hints = get_type_hints(type(function).__call__ if is_object else function, include_extras=True)
    return {name: readable(hint) for name, hint in hints.items()}


def field_of(parameter: inspect.Parameter, hint: Any) -> FieldInfo:
    """The parameter as Pydantic reads a field, whether `Field(...)` is its default or in its annotation."""
    if parameter.default is parameter.empty:
        return FieldInfo.from_annotation(hint)
    return FieldInfo.from_annotated_attribute(hint, parameter.default)


def is_method_of(function: Callable[..., Any], owner: type) -> bool:
    """False for a function that was defined elsewhere, and is only kept on the class."""
    return getattr(function, "__qualname__", "").rpartition(".")[0] == owner.__qualname__
