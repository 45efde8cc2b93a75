"""Checks what a conversation gave against what its case expects."""

import ast
import inspect
import re
import runpy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuichat.bots.script import script_error
from tuichat.evaluation.cases import Case
from tuichat.evaluation.cells import Ambiguous
from tuichat.evaluation.conversations import Output, listed
from tuichat.evaluation.kept import HOUSEKEEPING
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import (
    alternatives,
    from_cell,
    member_named,
    members_of,
    paired,
    plain,
    same,
    same_call,
    text_of,
    tidy,
)
from tuichat.journal.records import HoleRecord, Turn
from tuichat.language.errors import ScriptError
from tuichat.language.scope import BotFiles
from tuichat.language.shapes import Shape
from tuichat.language.tools import Call

Score = Callable[[Case, Output], Any]
Shapes = Mapping[str, Shape[Any] | None]  # of the holes that ran; None for a distribution


@dataclass(frozen=True)
class Check:
    """One expectation. `expected` and `got` are JSON."""

    kind: str  # "hole", "reply", "calls" or "score"
    name: str  # the hole's; else the kind
    passed: bool
    expected: Any = None
    got: Any = None
    note: str = ""  # why it failed, where the two values do not show that
    fields: tuple["Check", ...] = ()  # of a record: those that are expected or set

    @property
    def hole(self) -> str:
        return self.name.partition(".")[0]

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("kind", "name", "expected", "got", "note")}


@dataclass(frozen=True)
class TurnResult:
    """How a turn went, on a right past. Values are JSON."""

    input: str | None
    passed: bool
    reply: str | None
    holes: dict[str, Any]
    calls: list[dict[str, Any]]
    error: str | None
    checks: tuple[Check, ...]  # those of holes first, in the order in which they ran
    overridden: tuple[str, ...] = ()
    was_reached: bool = True

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    def as_json(self) -> dict[str, Any]:
        names = ("input", "passed", "holes", "reply", "calls", "error", "overridden")
        failures = [check.as_json() for check in self.failures]
        return {name: getattr(self, name) for name in names} | {"failures": failures}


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
                names.append(ast.Constant("answer"))
            elif function in ("hole", "distribution"):
                names.append(call.args[0] if call.args else keyword)
        is_complete = all(isinstance(name, ast.Constant) for name in names)
        texts = (
            one.value for one in (names if is_complete else names + nodes) if isinstance(one, ast.Constant)
        )
        return cls(frozenset(text for text in texts if isinstance(text, str)), is_complete and bool(names))


def settled(turn: Turn | None, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the turn's holes, with the likeliest option for a distribution."""
    holes = (one for one in (turn.records if turn else ()) if isinstance(one, HoleRecord))
    scored = {hole.name for hole in holes if hole.shape.startswith("distribution")}
    return {name: likeliest(value) if name in scored else value for name, value in values.items()}


def likeliest(shares: Any) -> Any:
    with suppress(AttributeError, TypeError, ValueError):
        return shares if alternatives(shares) != [shares] else max(shares, key=shares.get)
    return shares


def judged(turn: CaseTurn, output: Output, shapes: Shapes, refusals: Collection[str] = ()) -> TurnResult:
    """`refusals` has the errors with which effects were withheld."""
    checks = tuple(_checks(turn, output, shapes))
    # A turn may expect the very call that is refused, of a script that lets the refusal end the turn.
    is_sound = output.error is None or (turn.calls is not None and output.error in refusals)
    passed = is_sound and output.last is not None and all(check.passed for check in checks)
    holes = {name: plain(value) for name, value in output.holes.items()}
    calls, was_reached = listed(output.calls), bool(output.last or output.error)
    return TurnResult(
        turn.input, passed, output.reply, holes, calls, output.error, checks, output.overridden, was_reached
    )


def _checks(turn: CaseTurn, output: Output, shapes: Shapes) -> Iterator[Check]:
    values = settled(output.last, output.holes) if output.last else {}
    order = {name: place for place, name in enumerate(values)}
    for name in sorted(turn.holes, key=lambda name: order.get(name.partition(".")[0], len(order))):
        expected, is_scored = turn.holes[name], name in values and values[name] is not output.holes[name]
        yield _hole(name, likeliest(expected) if is_scored else expected, values, shapes.get(name))
    if turn.reply is not None:
        reply = output.reply
        passed = reply is not None and any(_reply_fits(one, tidy(reply)) for one in alternatives(turn.reply))
        yield Check("reply", "reply", passed, turn.reply, reply)
    if turn.calls is not None:
        yield _calls(turn.calls, output)


def _hole(name: str, expected: Any, values: Mapping[str, Any], shape: Shape[Any] | None) -> Check:
    """`name` may go on into a record, as `order.drink`."""
    hole, *steps = [name] if name in values else name.split(".")
    if hole not in values:
        ran = f"The turn filled: {', '.join(values)}" if values else "The turn filled no hole"
        note = f"the hole {hole!r} never ran. {ran}"
        return Check("hole", name, False, plain(expected), None, note, _fields(name, expected, None))
    got = values[hole]
    for step in steps:
        if not (member := member_named(got, step)):
            return Check("hole", name, False, plain(expected), plain(got), f"it has no field {step!r}")
        got = member.value
    try:
        right = [one for one in alternatives(expected) if same(one, got) or _shape_reads(shape, one, got)]
        fields = _fields(name, right[0] if right else expected, got)
    except Ambiguous as error:
        return Check("hole", name, False, plain(expected), plain(got), str(error))
    return Check("hole", name, bool(right), plain(expected), plain(got), fields=fields)


def _fields(name: str, expected: Any, got: Any) -> tuple[Check, ...]:
    record, members = from_cell(alternatives(expected)[0]), members_of(got)
    if isinstance(got, Call) or (members is None and got is not None) or not isinstance(record, dict | None):
        return ()
    pairs = paired(record or {}, members or [])
    return tuple(
        Check("hole", f"{name}.{key}", passed, plain(one), plain(value)) for key, one, value, passed in pairs
    )


def _shape_reads(shape: Shape[Any] | None, expected: Any, got: Any) -> bool:
    """Takes what the hole itself would take for that value: an option in another case, or a choice's key."""
    with suppress(Exception):  # a type's own validator may raise anything
        if shape is not None and isinstance(expected, str | bool):
            value = shape.parse(text_of(expected, shape))
            return type(value) is type(got) and bool(value == got)
    return False


def _reply_fits(expected: str | Mapping[str, str], reply: str) -> bool:
    if isinstance(expected, str):
        return tidy(expected) == reply
    part = tidy(f"|{expected.get('contains', '')}|")[1:-1]  # the bars keep its outer spaces
    return part in reply and bool(re.search(expected.get("regex", ""), reply))


def _calls(expected: list[dict[str, Any]], output: Output) -> Check:
    ignored = set(HOUSEKEEPING) - {call["name"] for call in expected}
    made = listed(output.calls, ignored) if output.last else []
    passed = output.last is not None and len(made) == len(expected) and all(map(same_call, expected, made))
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


def score_in(path: Path) -> Score:
    try:
        function: Score | None = runpy.run_path(str(path)).get("score")
    except (Exception, SystemExit) as error:
        raise script_error(error, path) from error
    if not callable(function):
        raise ScriptError(f"{path.name} needs a function `score(case, output)` that returns True or False.")
    return function
