"""The script's variables as short texts, for the trace.

No `__repr__` of a bot runs, so none can fail, hang or change what a replay does.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import islice
from types import FrameType
from typing import Any

from pydantic import BaseModel

from tuichat.bots.script import Script
from tuichat.language.events import Variable, VariablesRead
from tuichat.runtime.changes import fingerprint, is_data, locals_of

MOST_VARIABLES = 100
COMPARED_BYTES = 64_000  # of each; a change past them is seen only if it shows in its text or its length
LENGTH = 500  # of a text, in characters, before escapes
MOST_ITEMS = 20  # of one collection

_LEAST_ROOM = 40  # for an item that others follow
_LEVEL_COST = 10  # of room, so that a cycle ends soon
# Their values have a short repr that costs little.
_PLAIN_MODULES = {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "pydantic", "uuid"}


class Variables:
    """Owns what the variables were at the last `listen`, to tell which of them a turn has changed."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._before: dict[tuple[int, str, str], tuple[str, object]] = {}

    def read(self, frames: Iterable[FrameType]) -> VariablesRead:
        found = (
            ((depth, frame.f_code.co_name, name), value)
            for depth, frame in enumerate(frames)
            for name, value in locals_of(frame).items()
        )
        now = {
            key: (_preview(value, self._script), fingerprint(value, self._script, COMPARED_BYTES))
            for key, value in islice(found, MOST_VARIABLES)
        }
        before, self._before = self._before, now
        return VariablesRead(
            tuple(Variable(*key[1:], seen[0], seen != before.get(key)) for key, seen in now.items())
        )


def _preview(value: object, script: Script) -> str:
    text = _text(value, script, LENGTH)
    return text if len(text) <= 2 * LENGTH else text[: 2 * LENGTH] + "…"


def _text(value: object, script: Script, room: int) -> str:
    if type(value) is str and len(value) <= room:
        return repr(value)
    try:
        return _written(value, script, room)
    except Exception:  # an object's attributes can still be the bot's code
        return f"<{type(value).__name__}>"


def _written(value: Any, script: Script, room: int) -> str:
    kind = type(value)
    if value is None or kind in (bool, complex, range):
        return repr(value)
    if isinstance(value, Enum):
        return f"{kind.__name__}.{value.name}"
    if isinstance(value, str):
        return repr(str.__getitem__(value, slice(room))) + "…" * (len(value) > room)
    if kind is bytes:
        return repr(value[: room // 4]) + "…" * (len(value) > room // 4)
    if isinstance(value, float):
        return float.__repr__(value)
    if isinstance(value, int) and value.bit_length() < LENGTH:
        return int.__repr__(value)
    if isinstance(value, dict):
        labelled = ((f"{_text(key, script, room // 4)}: ", one) for key, one in dict.items(value))
        return "{" + ", ".join(_items(labelled, len(value), script, room)) + "}"
    if named := _fields(value, script):
        labelled = ((f"{name}=", one) for name, one in named.items())
        return f"{kind.__name__}({', '.join(_items(labelled, len(named), script, room))})"
    if isinstance(value, list | tuple | deque):  # the newest are the ones to see
        items = _items((("", one) for one in reversed(value)), len(value), script, room)
        return ("({})" if isinstance(value, tuple) else "[{}]").format(", ".join([*items][::-1]))
    if isinstance(value, set | frozenset):
        items = _items((("", one) for one in value), len(value), script, room)
        return "{" + ", ".join(items) + "}" if value else "set()"
    if isinstance(value, BaseException):
        return kind.__name__ + _text(value.args, script, room)
    return repr(value)[:room] if kind.__module__.partition(".")[0] in _PLAIN_MODULES else f"<{kind.__name__}>"


def _items(labelled: Iterable[tuple[str, object]], count: int, script: Script, room: int) -> Iterator[str]:
    """As many as there is room for. A long one leaves half of that to those after it."""
    room -= _LEVEL_COST
    for index, (label, value) in enumerate(labelled):
        if room <= 0 or index == MOST_ITEMS:
            yield f"… {count - index:,} more"
            return
        own = room if index == count - 1 else max(room // 2, min(room, _LEAST_ROOM))
        yield (text := label + _text(value, script, own))
        room -= len(text) + 2


def _fields(value: Any, script: Script) -> dict[str, Any]:
    """Those of a record, but for any that it keeps out of its own repr."""
    kind = type(value)
    if isinstance(value, BaseModel):
        hidden = {name for name, field in type(value).model_fields.items() if not field.repr}
        return {name: one for name, one in value if name not in hidden}
    if is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in fields(kind) if field.repr}
    if isinstance(value, tuple):
        return dict(zip(getattr(kind, "_fields", ()), value, strict=False))
    return getattr(value, "__dict__", {}) if is_data(value, script) else {}
