"""Sets a turn's holes to the values that its case gives or expects."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuichat.evaluation.cases import Case, CaseError
from tuichat.evaluation.conversations import Output
from tuichat.evaluation.judging import likeliest
from tuichat.evaluation.turns import CaseTurn, Json
from tuichat.evaluation.values import as_call, first_of, from_cell, plain, text_of, with_field
from tuichat.journal.records import HoleRecord, SayRecord
from tuichat.language.errors import ConstraintError, TuichatError
from tuichat.language.generation import Prompt
from tuichat.language.request import Request
from tuichat.language.shapes import Shape, choice
from tuichat.language.shapes.calls import CallShape
from tuichat.language.steps import Distribution, Hole
from tuichat.models.base import Model
from tuichat.runtime.config import OpenHole
from tuichat.runtime.turn import Misfit

# Tells apart a turn's holes of one name: the branches of `parallel` that it is in, and its count there.
Position = tuple[tuple[int, ...], int]

_UNSET: Any = object()


@dataclass(frozen=True)
class PresetHole:
    """A hole that a case has set. The two functions take a model, and the hole's `model` option for it."""

    step: Hole | Distribution
    text: str
    is_expected: bool  # False if it is given, or only some of its fields are expected
    turn: int  # its index in the case
    prompt: Callable[[Model, object], Awaitable[Prompt]]
    request: Callable[[Model, object], Awaitable[Request]]  # for a `Hole`


Take = Callable[[PresetHole], Awaitable[Any]]


@dataclass(frozen=True)
class Plan:
    """What to set in one run of a turn."""

    given: Json
    expected: Json = field(default_factory=dict)
    patched: Json = field(default_factory=dict)  # the model's records, with their expected fields put in
    calls: list[Json] | None = None
    last: Mapping[str, Position] = field(default_factory=dict)  # where a name is filled more than once
    presumes: bool = False  # an effect with no result counts as done

    @classmethod
    def of(cls, turn: CaseTurn, earlier: Output, last: Mapping[str, Position], presumes: bool) -> "Plan":
        """For all that the turn expects. Some of it only an `earlier` run of the turn can place."""
        expected, patched = first_of(turn.holes), Json()
        records = earlier.last.records if earlier.last else []
        answers = sum(isinstance(one, HoleRecord) and one.visible for one in records)
        is_answer_alone = answers < 2 and not any(isinstance(one, SayRecord) for one in records)
        if isinstance(reply := first_of(turn.reply), str) and is_answer_alone:
            expected = {"answer": reply} | expected
        for name, value in expected.items():
            hole, *path = name.split(".")
            if hole in earlier.holes and name not in earlier.holes:
                got = earlier.holes[hole]
                patched[hole] = with_field(patched.get(hole, plain(got)), got, path, value)
        judged = {name: one for name, one in last.items() if name in expected or name in patched}
        return cls(turn.given, expected, patched, first_of(turn.calls), judged, presumes)


class Presets:
    """A `Chat.preset` for one run of a turn. It notes what it saw, since a script may catch its errors."""

    def __init__(self, plan: Plan, case: Case, index: int, take: Take | None = None) -> None:
        self.shapes: dict[str, Shape[Any] | None] = {}  # None for a distribution
        self.taken: dict[tuple[str, Position], Any] = {}  # the samples of a vote count as one
        self.misfits: list[str] = []  # expected values that were left to the model
        self.failure: Exception | None = None  # a value had to be set and could not be, or `take` raised
        self.is_done = False  # it ended the turn, since nothing was left to rehearse
        self._plan, self._index, self._place, self._take = plan, index, case.place(index), take
        self._may_end = take is not None and index == len(case.turns) - 1
        self._calls = list(plan.calls or ())
        self._counts: Counter[object] = Counter()
        self._positions: dict[str, set[Position]] = defaultdict(set)

    @property
    def repeated(self) -> dict[str, Position]:
        """For each name that was filled more than once, the hole that is judged: the last."""
        return {name: max(seen) for name, seen in self._positions.items() if len(seen) > 1}

    async def __call__(self, hole: OpenHole) -> None:
        step, plan, name = hole.step, self._plan, hole.step.name
        shape = step.shape if isinstance(step, Hole) else None
        self.shapes[name] = shape
        self._counts[name, hole.branch] += 1
        branches = tuple(one.index for one in hole.places if not one.is_sample)
        position = branches, self._counts[name, hole.branch]
        self._positions[name].add(position)
        is_judged = position == plan.last[name] if name in plan.last else position[1] == 1
        value = self._next_call(shape) if isinstance(shape, CallShape) else _UNSET
        if name in plan.given:
            value = first_of(plan.given[name])
        elif is_judged:
            value = (plan.patched | plan.expected).get(name, value)
        if isinstance(shape, CallShape) and name not in plan.given:
            value = _whole_call(shape, value)
        if value is not _UNSET:
            try:
                await self._set(hole, value, position)
            except Exception as error:
                self.failure = error
                raise
        elif self._may_end and isinstance(step, Hole) and step.visible and not self._has_more():
            self.is_done = True
            raise TuichatError("The rehearsal needs no last answer.")

    def _has_more(self) -> bool:
        return bool(self._calls) or any(name.split(".")[0] not in self.shapes for name in self._plan.expected)

    def _next_call(self, shape: CallShape) -> Any:
        """The next expected call that this hole can write. After the last, it writes none."""
        for index, call in enumerate(self._calls):
            if call["name"] in shape.signatures:
                del self._calls[: index + 1]
                return {key: call[key] for key in ("name", "arguments") if key in call}
        return None if shape.optional and self._plan.calls is not None else _UNSET

    async def _set(self, hole: OpenHole, value: Any, position: Position) -> None:
        step, name, plan = hole.step, hole.step.name, self._plan
        shape = step.shape if isinstance(step, Hole) else choice(*step.options)
        value = value if isinstance(step, Hole) else likeliest(value)
        source = "given" if name in plan.given else "expected"
        try:
            await hole.set(text := text_of(value, shape), source)
        except (ConstraintError, Misfit) as misfit:
            problem = f"{self._place}: the {source} value of {name!r} does not fit: {misfit}".rstrip(".")
            if source == "given" or self._take:
                raise CaseError(f"{problem}.") from None
            self.misfits.append(problem)
        if self._take and (name, position) not in self.taken:
            is_expected = source == "expected" and (name in plan.expected or name not in plan.patched)
            found = PresetHole(step, text, is_expected, self._index, hole.prompt, hole.request)
            self.taken[name, position] = await self._take(found)


def _whole_call(shape: CallShape, written: Any) -> Any:
    """An expected call may leave its arguments open, and then the model writes it."""
    call = as_call(from_cell(written))
    if call and (signature := shape.signatures.get(str(call["name"]))):
        schema, arguments = signature.schema, call.get("arguments")
        needed = schema.get("properties" if arguments is None else "required", ())
        if not all(name in (arguments or ()) for name in needed):
            return _UNSET
        return {"name": call["name"], "arguments": arguments or {}}
    return written
