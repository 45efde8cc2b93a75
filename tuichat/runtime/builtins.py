"""The clock, chance and costly objects, in forms that survive replay and reload."""

import random
import secrets
import threading
from collections.abc import Callable, Hashable
from datetime import datetime
from types import CodeType
from typing import Any, TypeVar

from tuichat.language.tools import tool

T = TypeVar("T")


@tool(read_only=True)
async def now() -> datetime:
    """The local date and time, with its offset from UTC."""
    return datetime.now().astimezone()


@tool(read_only=True)
async def random_seed() -> int:
    return secrets.randbits(48)


async def rng() -> random.Random:
    """A source of chance that gives the same numbers on replay."""
    return random.Random(await random_seed())


# It outlives every script on purpose: that is what `keep` is for.
_kept: dict[Hashable, tuple[Hashable, Any]] = {}
_loading = threading.RLock()


def keep(load: Callable[..., T], *args: Hashable) -> T:
    """`load(*args)`, run once and held across reloads until the code of `load` changes."""
    code = getattr(load, "__code__", None)
    name = getattr(load, "__qualname__", None)
    version = _version(code) if code else None
    # Lambdas share a name, and closures and methods share their code, so those need more to tell them apart.
    key = (
        (load.__module__, name) if name else load,
        version if name and name.endswith("<lambda>") else None,
        tuple(_captured(cell.cell_contents) for cell in getattr(load, "__closure__", None) or ()),
        _captured(getattr(load, "__self__", None)),
        args,
    )
    with _loading:
        if key not in _kept or _kept[key][0] != version:
            _kept[key] = (version, load(*args))
        kept: T = _kept[key][1]
        return kept


def _version(code: CodeType) -> Hashable:
    """What the code does, wherever in the file it stands."""
    constants = tuple(_version(value) if isinstance(value, CodeType) else value for value in code.co_consts)
    return code.co_code, code.co_names, constants


def _captured(value: object) -> Hashable:
    return value if isinstance(value, Hashable) else id(value)
