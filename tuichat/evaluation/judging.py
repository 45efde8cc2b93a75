"""Checks what a conversation gave against what its case expects."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuichat.evaluation.cases import Case
from tuichat.evaluation.cells import Ambiguous
from tuichat.evaluation.conversations import Output, listed
from tuichat.evaluation.kept import HOUSEKEEPING
from tuichat.evaluation.rows import folded
from tuichat.evaluation.values import members_of, plain, same, same_arguments, tidy
from tuichat.journal.records import HoleRecord
from tuichat.language.scope import BotFiles
from tuichat.language.shapes import Shape
from tuichat.language.tools import Call

Score = Callable[[Case, Output], Any]


@dataclass(frozen=True)
class Check:
    """One expectation. `expected` and `got` are JSON."""

    kind: str  # "hole", "reply", "calls" or "score"
    name: str  # the hole's; else the kind
    passed: bool
    expected: Any = None
    got: Any = None
    note: str = ""  # why it failed, where the two values do not show that


@dataclass(frozen=True)
class HoleNames:
    """Those that a script's source gives. If it computes some, `literal` has every text in it."""

    literal: frozenset[str]
    is_complete: bool

    @classmethod
    def of(cls, bot: Path, files: BotFiles) -> "HoleNames":
        sources = [content for path, content in files.read.copy().items() if path.suffix.lower() == ".py"]
        try:
            nodes = [one for text in sources or [bot.read_bytes()] for one in ast.walk(ast.parse(text))]
        except (OSError, SyntaxError, ValueError):
            return cls(frozenset(), False)
        names: list[ast.AST | None] = []
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            function = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
            keyword = next((one.value for one in call.keywords if one.arg == "name"), None)
            if function == "answer":
                names.append(keyword or ast.Constant("answer"))
            elif function in ("hole", "distribution"):
                names.append(call.args[0] if call.args else keyword)
        is_complete = all(isinstance(name, ast.Constant) for name in names)
        texts = (
            one.value for one in (names if is_complete else names + nodes) if isinstance(one, ast.Constant)
        )
        return cls(frozenset(text for text in texts if isinstance(text, str)), is_complete and bool(names))


def settled(output: Output) -> dict[str, Any]:
    """The holes' values, with the likeliest option for a distribution."""
    records = output.last.records if output.last else ()
    scored = {one.name for one in records if isinstance(one, HoleRecord) and one.ending == "scored"}
    return {name: likeliest(value) if name in scored else value for name, value in output.holes.items()}


def likeliest(shares: Any) -> Any:
    with suppress(AttributeError, TypeError, ValueError):
        return max(shares, key=shares.get)
    return shares


def checks(case: Case, output: Output, names: HoleNames, shapes: Mapping[str, Shape[Any]]) -> Iterator[Check]:
    values = settled(output) if output.last else {}
    for name, expected in case.expected([*sorted(names.literal), *values]).items():
        is_scored = name in values and values[name] is not output.holes[name]
        yield _hole(name, likeliest(expected) if is_scored else expected, values, shapes.get(name))
    if case.reply is not None:
        passed = output.reply is not None and _reply_fits(case.reply, tidy(output.reply))
        yield Check("reply", "reply", passed, case.reply, output.reply)
    if case.calls is not None:
        yield _calls(case.calls, output)


def _hole(name: str, expected: Any, values: Mapping[str, Any], shape: Shape[Any] | None) -> Check:
    """`name` may go on into a record, as `order.drink`."""
    hole, *steps = [name] if name in values else name.split(".")
    if hole not in values:
        ran = f"The turn filled: {', '.join(values)}" if values else "The turn filled no hole"
        return Check("hole", name, False, plain(expected), None, f"the hole {hole!r} never ran. {ran}")
    got = values[hole]
    for step in steps:
        members = members_of(got.arguments if isinstance(got, Call) else got) or []
        values = {folded(key): member.value for member in members for key in member.names}
        if folded(step) not in values:
            return Check("hole", name, False, plain(expected), plain(got), f"it has no field {step!r}")
        got = values[folded(step)]
    try:
        passed = same(expected, got) or _shape_reads(shape, expected, got)
    except Ambiguous as error:
        return Check("hole", name, False, plain(expected), plain(got), str(error))
    return Check("hole", name, passed, plain(expected), plain(got))


def _shape_reads(shape: Shape[Any] | None, expected: Any, got: Any) -> bool:
    """Takes what the hole itself would take for that value: an option in another case, or a choice's key."""
    if shape is None or not isinstance(expected, str | bool):
        return False
    texts = (
        [expected.strip()] if isinstance(expected, str) else ["yes", "true"] if expected else ["no", "false"]
    )
    for text in texts:
        reading = shape.reader(text, True) if shape.reader else None
        with suppress(Exception):  # a type's own validator may raise anything
            value = shape.parse(reading.text if reading and reading.end == len(text) else text)
            if type(value) is type(got) and value == got and (reading or isinstance(expected, str)):
                return True
    return False


def _reply_fits(expected: str | Mapping[str, str], reply: str) -> bool:
    if isinstance(expected, str):
        return tidy(expected) == reply
    return tidy(f"|{expected.get('contains', '')}|")[1:-1] in reply and bool(
        re.search(expected.get("regex", ""), reply)
    )


def _calls(expected: list[dict[str, Any]], output: Output) -> Check:
    ignored = set(HOUSEKEEPING) - {call["name"] for call in expected}
    made = listed(output.calls, ignored) if output.last else []
    passed = (
        output.last is not None
        and [call["name"] for call in made] == [call["name"] for call in expected]
        and all(
            same_arguments(wanted.get("arguments", {}), call["arguments"])
            for wanted, call in zip(expected, made, strict=True)
        )
    )
    return Check("calls", "calls", passed, expected, made)


async def scored(score: Score, case: Case, output: Output) -> Check:
    try:
        verdict = score(case, output)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if isinstance(verdict, str) or (isinstance(verdict, int | float) and verdict not in (0, 1)):
            return Check("score", "score", False, note=f"it returned {verdict!r}, not True or False")
        return Check("score", "score", bool(verdict), note="" if verdict else f"it returned {verdict}")
    except AssertionError as error:
        return Check("score", "score", False, note=str(error) or "an assertion failed")
    except Exception as error:
        return Check("score", "score", False, note=f"it raised {type(error).__name__}: {error}")
