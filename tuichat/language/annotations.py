"""Resolves type aliases, and replaces the annotations that Pydantic cannot read."""

import sys
from types import UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions

_COPIED = ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__pydantic_config__")


def is_alias(kind: Any) -> bool:
    """A `NewType`, or what a `type` statement makes."""
    return isinstance(kind, NewType) or type(kind).__name__ == "TypeAliasType"


def unaliased(kind: Any) -> Any:
    """What an alias stands for, also in a union or under `Annotated`. Items and fields stay as they are."""
    if is_alias(kind):
        inner = kind.__supertype__ if isinstance(kind, NewType) else kind.__value__
        return kind if isinstance(inner, str) else unaliased(inner)
    if get_origin(kind) is Annotated:
        return _with_arguments(kind, [unaliased(kind.__origin__), *kind.__metadata__])
    if get_origin(kind) in (Union, UnionType):
        return _with_arguments(kind, [*map(unaliased, get_args(kind))])
    return kind


def readable(kind: Any, copies: dict[type, Any] | None = None) -> Any:
    """With a copy in place of each `typing.TypedDict`, which Pydantic refuses before Python 3.12."""
    if sys.version_info >= (3, 12) or get_origin(kind) is Literal:
        return kind
    copies = {} if copies is None else copies
    if not is_typeddict(kind):
        return _with_arguments(kind, [readable(one, copies) for one in get_args(kind)])
    if kind not in copies:
        copy = copies[kind] = typing_extensions.TypedDict(kind.__name__, {})  # type: ignore[operator]
        for name in _COPIED:
            if hasattr(kind, name):
                setattr(copy, name, getattr(kind, name))
        hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        copy.__annotations__ = {name: readable(hint, copies) for name, hint in hints.items()}
    return copies[kind]


def _with_arguments(kind: Any, arguments: list[Any]) -> Any:
    if all(new is old for new, old in zip(arguments, get_args(kind), strict=True)):
        return kind
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return Union[*arguments]
    return origin[arguments[0] if len(arguments) == 1 else tuple(arguments)]
