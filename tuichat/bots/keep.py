"""`keep`: costly objects that outlive a reload. Each version of a bot starts with those of the one before."""

import dis
import pickle
import threading
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from tuichat.bots.namespace import local_name
from tuichat.language.scope import current_scope

T = TypeVar("T")

_without_a_file: dict[Any, Any] = {}  # for code that is no bot's file, and so is never reloaded
_loading = threading.RLock()


def keep(load: Callable[..., T], *args: Hashable) -> T:
    """`load(*args)`, run once and held across reloads until the code of `load` changes."""
    kept = current_scope().kept
    kept = _without_a_file if kept is None else kept
    with _loading:
        key, code = _identify(load, args)
        entry = kept.get(key)
        if entry is None or entry[0] != code:
            entry = (code, load(*args))
            kept[_identify(load, args)[0]] = entry  # loading may have changed what `load` captures
        value: T = entry[1]
        return value


def _identify(load: Any, args: tuple[Any, ...]) -> tuple[Hashable, Hashable]:
    """What tells this call from others, and the version of its code."""
    if isinstance(load, partial):
        return _identify(load.func, (load.args, args, load.keywords))
    name, code = getattr(load, "__qualname__", None), getattr(load, "__code__", None)
    version = _version(code) if code else None
    inputs = [
        args,
        [cell.cell_contents for cell in getattr(load, "__closure__", None) or ()],
        [getattr(load, part, None) for part in ("__defaults__", "__kwdefaults__", "__self__")],
    ]
    if code and code.co_name == "<lambda>":  # they all share one name
        inputs.append([version])
    if code:
        inputs.append(_constants_read(code, load.__globals__))
    return ((local_name(load.__module__ or ""), name) if name else _frozen(load), _frozen(inputs)), version


def _constants_read(code: CodeType, module: dict[str, Any]) -> list[Any]:
    """Such as a model's name at the top of the file, or a loop's variable there."""
    stored = {one.argval for one in dis.get_instructions(code) if one.opname == "STORE_GLOBAL"}
    read = (module.get(name) for name in code.co_names if name not in stored)
    return [value for value in read if isinstance(value, str | int | float | Path)]


def _version(code: CodeType) -> Hashable:
    """What the code does, wherever in the file it stands."""
    constants = (_version(value) if isinstance(value, CodeType) else repr(value) for value in code.co_consts)
    return code.co_code, code.co_names, tuple(constants)


def _frozen(value: Any) -> Hashable:
    """A snapshot, so that a list that has changed is another key."""
    if isinstance(value, list | tuple | dict):
        return tuple(map(_frozen, value.items() if isinstance(value, dict) else value))
    try:
        hash(value)
    except TypeError:
        try:
            return pickle.dumps(value)
        except Exception:
            raise TypeError(
                f"keep() cannot tell when this {type(value).__name__} changes: give `load` plain arguments"
            ) from None
    return type(value).__name__, value
