"""Runs the branches of one `parallel`, `vote` or `best`, each in a task of its own.

Invariants:
- A branch works on a copy of the prompt. Only a winner's text comes back.
- No branch outlives the step.
- Votes are counted in the order of the samples, so which ones count does not depend on which end first.
  Only without a seed is a straggler left out, and then it could not have changed the winner.
- The record says which branches counted and which won. A replay runs them all, waits for those, and keeps
  that winner.
- A vote that the clock ends takes a place among the turn's results, so a replay stops its stragglers at the
  same point.
"""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuichat.bots.script import script_error
from tuichat.journal.records import ForkRecord
from tuichat.language.errors import TuichatError
from tuichat.language.events import BranchEnded, BranchResult, ForkEnded, ForkStarted, Notice
from tuichat.language.steps import Branches, Steps, Vote, done
from tuichat.runtime.branch import Branch
from tuichat.runtime.ranking import Tally, agreement, mean_logprob
from tuichat.runtime.turn import Mode, TurnRun
from tuichat.text import as_text

MAX_BRANCHES = 10_000  # in one turn
MAX_NESTING = 32
PATIENCE_SECONDS = 1.0  # for earlier samples, once later ones have made the lead safe
LABEL_LIMIT = 200  # characters of a value in the trace


@dataclass(eq=False)
class _Child:
    index: int
    branch: Branch
    task: asyncio.Task[None] = field(init=False)
    has_ended: bool = False  # by itself, with a value or an error
    is_counted: bool = False
    value: Any = None
    error: BaseException | None = None
    score: Any = None
    share: float | None = None
    group: int | None = None


class Fork:
    """Owns the branches of one step, from their start to its value."""

    def __init__(
        self, run: TurnRun, parent: Branch, step: Branches, run_branch: Callable[[Branch], Awaitable[Any]]
    ) -> None:
        self._run = run
        self._parent = parent
        self._line = parent.stack.line()
        self._step = step
        self._run_branch = run_branch
        self._children: list[_Child] = []
        self._endings: asyncio.Queue[_Child] = asyncio.Queue()
        self._order: int | None = None

    async def run(self) -> Any:
        run, parent, step = self._run, self._parent, self._step
        parent.forks += 1
        wanted = ForkRecord(step.kind, step.count, parent.forks, branch=parent.path)
        resolved = await run.resolve(wanted, is_spare=parent.is_spare)
        record = resolved.record
        # Like a temperature, a new `n` is for new turns.
        count = step.count if step.kind == "parallel" else record.count
        counted: list[_Child] = []
        winner = None
        run.emit(ForkStarted(resolved.id, step.kind, count, self._line, branch=parent.id))
        try:
            try:
                self._start(resolved.id, count, record.counted)
                counted = await self._count(record)
            finally:
                await self._stop()
            winner = self._choose(counted, record.winner)
            return self._merge(counted, winner)
        finally:
            results = tuple(_result(child) for child in self._children)
            winning, picked = (winner.index, record.picked) if winner else (None, False)
            if run.mode is not Mode.REPLAY:
                # A winner that was given and then failed stays on record, or a replay would elect another.
                has_failed = any(child.error and child.index == record.winner for child in counted)
                chosen = (record.winner, record.picked) if has_failed else (winning, picked)
                indexes = tuple(child.index for child in counted)
                has_all = step.kind == "parallel" and not any(child.error for child in counted)
                decided = None if has_all or not indexes else indexes
                run.update(resolved, count=count, counted=decided, winner=chosen[0], picked=chosen[1])
                run.update(resolved, results=results, order=self._order)
            run.emit(ForkEnded(resolved.id, results, winning, picked))

    def _start(self, fork: str, count: int, counted: tuple[int, ...] | None) -> None:
        run = self._run
        run.branches += count
        if run.branches > MAX_BRANCHES:
            run.refuse(f"a turn can start at most {MAX_BRANCHES:,} branches", self._line)
        if len(self._parent.path) // 2 >= MAX_NESTING:
            run.refuse(f"branches are nested more than {MAX_NESTING} deep", self._line)
        for index, made in enumerate(self._step.make(count)):
            branch = self._parent.child(self._step, fork, index, count, _steps(made, self._step.key))
            branch.is_spare |= counted is not None and index not in counted
            child = _Child(index, branch)
            child.task = asyncio.create_task(self._run_child(child))
            self._children.append(child)

    async def _run_child(self, child: _Child) -> None:
        try:
            child.value, child.score = await self._run_branch(child.branch)
        except BaseException as error:  # a task would let SystemExit end the event loop
            child.error = None if child.branch.is_over else error
        child.has_ended, child.branch.is_over = not child.branch.is_over, True
        if child.has_ended:
            self._endings.put_nowait(child)
            self._run.emit(BranchEnded(child.branch.id or "", _result(child)))
        await child.branch.stack.close()

    async def _stop(self) -> None:
        """Cancels the branches that are running, and waits for them even through another cancellation."""
        interruption = None
        while running := [child for child in self._children if not child.task.done()]:
            for child in running:
                child.branch.is_over = True
                child.task.cancel()
            try:
                await asyncio.wait([child.task for child in running])
            except asyncio.CancelledError as error:
                interruption = error
        if interruption:
            raise interruption

    async def _next_ending(self) -> _Child:
        child = await self._endings.get()
        self._run.raise_if_fatal()
        if isinstance(child.error, asyncio.CancelledError):
            self._run.fail(script_error(child.error, self._run.script.path))
        if child.error and not isinstance(child.error, Exception):
            raise child.error
        return child

    async def _count(self, record: ForkRecord) -> list[_Child]:
        """Waits for the branches that decide the step, and returns them."""
        children = self._children
        if record.counted is not None:
            counted = [child for child in children if child.index in record.counted]
        elif self._step.kind == "parallel":
            counted = await self._all_or_first_failure()
        else:
            counted = await self._enough_votes() if self._step.kind == "vote" else children
        for child in [*counted, *(child for child in children if child.index == record.winner)]:
            while not child.has_ended:
                await self._next_ending()
            child.is_counted = True
        counted = [child for child in children if child.is_counted]
        if record.counted is not None and record.order is not None:
            await self._take_place(record.order)
        while not self._endings.empty():
            await self._next_ending()
        if self._step.kind == "parallel" and record.counted and not any(child.error for child in counted):
            reason = "a branch of parallel(...) no longer fails, and the others had been stopped"
            if self._run.mode is Mode.LIVE:
                self._run.fail(TuichatError(f"The turn cannot go on from there: {reason}. Redo it."))
            self._run.diverge(reason)
        return counted

    async def _all_or_first_failure(self) -> list[_Child]:
        for _ in self._children:
            if (child := await self._next_ending()).error:
                return [child]
        return self._children

    async def _enough_votes(self) -> list[_Child]:
        children, in_order, in_all = self._children, Tally(), Tally()
        ended: set[_Child] = set()
        counted, is_patient = 0, self._run.mode is Mode.REPLAY
        try:
            async with asyncio.timeout(None) as patience:
                while counted < len(children) and not in_order.is_safe(len(children) - counted):
                    if (child := children[counted]) in ended:
                        counted += 1
                        if not child.error:
                            in_order.add(child.index, child.value)
                        continue
                    ended.add(child := await self._next_ending())
                    if not child.error:
                        in_all.add(child.index, child.value)
                    if in_all.is_safe(len(children) - len(ended)) and not (
                        is_patient or self._run.is_seeded or patience.when()
                    ):
                        patience.reschedule(asyncio.get_running_loop().time() + PATIENCE_SECONDS)
        except TimeoutError:
            await self._take_place(-math.inf)
            return [child for child in children if child in ended]
        return children[:counted]

    async def _take_place(self, order: float) -> None:
        await self._run.results.join(order)
        self._order = next(self._run.results.endings)

    def _choose(self, counted: list[_Child], recorded: int | None) -> _Child | None:
        """The winner, if the step has one. Raises the error of a branch that it cannot do without."""
        failures = {child.index: child.error for child in counted if child.error}
        values = {child.index: child.value for child in counted if not child.error}
        if failures and (not values or recorded in failures):
            raise failures.get(-1 if recorded is None else recorded) or failures[min(failures)]
        if self._step.kind == "parallel":
            return None
        if self._step.kind == "vote":
            tally = Tally(values)
            for index, group in tally.groups().items():
                self._children[index].share, self._children[index].group = len(group) / len(counted), group[0]
            return self._children[tally.winner if recorded is None else recorded]
        rivals = [self._children[index] for index in values]
        if not self._step.key:
            self._score(rivals)
        return max(rivals, key=lambda child: child.score) if recorded is None else self._children[recorded]

    def _score(self, rivals: list[_Child]) -> None:
        scores = {child.index: mean_logprob(child.branch.holes) for child in rivals}
        if None in scores.values():
            texts = {child.index: " ".join(hole.text for hole in child.branch.holes) for child in rivals}
            scores.update(agreement({child.index: child.value for child in rivals}, texts))
            text = "The model gave no logprobs, so best() took the sample that agrees most with the others."
            self._run.notify(Notice(text, line=self._line))
        for child in rivals:
            child.score = scores[child.index]

    def _merge(self, counted: list[_Child], winner: _Child | None) -> Any:
        """Gives the parent what the branches leave to it, and returns the step's value."""
        for child in counted:
            self._parent.hidden.update(child.branch.hidden.digest())
        for child in [winner] if winner else counted:
            self._parent.adopt(child.branch, keeps_text=child is winner)
        values = [child.value for child in counted if not child.error]
        if winner is None:
            return values
        return winner.value if winner.share is None else Vote(winner.value, winner.share, values)


async def _steps(branch: object, key: Callable[[Any], Any] | None) -> Steps:
    """The key runs in the branch, so that it may be a tool, and its failure loses only this sample."""
    value = yield branch
    score = key(value) if key else None
    yield done((value, await score if inspect.isawaitable(score) else score))


def _result(child: _Child) -> BranchResult:
    if not child.has_ended:
        return BranchResult()
    if error := child.error:
        named = str(error) if isinstance(error, TuichatError) else f"{type(error).__name__}: {error}"
        return BranchResult(error=as_text(named), counted=child.is_counted)
    score = f"{child.score:.3g}" if isinstance(child.score, float) else _label(child.score)
    return BranchResult(
        _label(child.value),
        None,
        child.is_counted,
        child.share,
        None if child.score is None else score,
        child.group,
    )


def _label(value: object) -> str:
    text = type(value).__name__
    with suppress(Exception):  # a value that cannot be printed is still a value
        text = as_text(repr(value) if isinstance(value, str) else str(value))
    return text if len(text) <= LABEL_LIMIT else text[:LABEL_LIMIT] + "…"
