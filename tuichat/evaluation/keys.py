"""Digests of all that decides a hole's value. Each is the same in every process."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

import tuichat
from tuichat.language.generation import Prompt, ToolCall
from tuichat.language.request import BranchPlace, Request
from tuichat.language.shapes import Shape
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import Both, Either, Expression
from tuichat.models.base import Model

_LIBRARIES = ("llama-cpp-python", "llguidance", "numpy", "torch", "transformers")
_CLOCK = re.compile(r"""strftime_now\s*\(\s*(?:"([^"]*)"|'([^']*)'|)""")


def digest(*parts: object) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


@cache
def code_version() -> bytes:
    """Of tuichat's source, since a checkout changes under one version number, and of the engines."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    source = b"".join(file.read_bytes() for file in sorted(Path(tuichat.__file__).parent.rglob("*.py")))
    return digest(hashlib.sha256(source).digest(), versions)


def date_format(model: Model) -> str:
    """How much of a prompt's date the model sees, for `strftime`. A server's template may print the day."""
    if not hasattr(model, "engine"):
        return "%F"
    found = _CLOCK.findall(model.engine.chat_template or "")
    return " ".join(double or single or "%c" for double, single in found)


def prompt_key(prompt: Prompt, date: str) -> bytes:
    facts = _facts(replace(prompt, chat=""))
    return digest(facts | {"date": prompt.date.strftime(date)})


def request_key(request: Request, date: str) -> bytes:
    """Takes in every field, so that a new one cannot be forgotten."""
    given = {one.name: getattr(request, one.name) for one in fields(request)}
    own = {"prompt": prompt_key(request.prompt, date), "shape": _shape_key(request.shape), "inspect": None}
    return digest(_facts(given | own))


def _facts(value: Any) -> Any:
    if isinstance(value, ToolCall):
        value = replace(value, id="")  # which is random
    if isinstance(value, BranchPlace):
        value = replace(value, fork="")
    if is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in fields(value)}
    if isinstance(value, dict):
        return {key: _facts(one) for key, one in value.items()}
    return list(map(_facts, value)) if isinstance(value, tuple) else value


def _shape_key(shape: Shape[Any]) -> bytes:
    """What the mask enforces and what a server is told. A shape's repr leaves much out."""
    flags = (shape.takes_stops, shape.is_text, shape.may_close, shape.is_number, shape.is_free_text)
    return digest(type(shape).__qualname__, flags, shape.describe(), _constraint_key(shape.constraint))


@lru_cache(maxsize=256)
def _constraint_key(constraint: Constraint) -> bytes:
    known: dict[int, bytes] = {}  # expressions share their parts, which written out could be enormous

    def key(part: Any) -> Any:
        if not isinstance(part, Expression):
            return list(map(key, part)) if isinstance(part, tuple) else part
        if id(part) not in known:
            inner: Sequence[Any] = [key(getattr(part, one.name)) for one in fields(part)]
            inner = sorted(inner[0]) if isinstance(part, Either | Both) else inner
            known[id(part)] = digest(type(part).__name__, inner)
        return known[id(part)]

    grammar = constraint.grammar
    return digest(key(grammar.start), sorted(key(grammar.definitions)), constraint.json_schema)
