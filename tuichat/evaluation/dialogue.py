"""Plays one case on a chat, turn by turn.

A turn is judged on what the model gave. If that is not what was expected, the turn runs again on a branch of
its own with the expected values set, so that the next turn has a right past. A turn that a refused effect
ended runs again too, with that effect counted as done, since the script would forget it.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from tuichat.evaluation.cases import Case, CaseError
from tuichat.evaluation.conversations import Output, output_of
from tuichat.evaluation.judging import TurnResult, judged
from tuichat.evaluation.kept import KeptResults
from tuichat.evaluation.presets import Plan, Presets, Take
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import first_of
from tuichat.language.errors import TuichatError
from tuichat.runtime.chat import Chat
from tuichat.runtime.config import OpenHole
from tuichat.runtime.turn import Outcome

MOST_REDOS = 4  # of one turn: a value that is set may lead to another hole, or to an effect


@dataclass(frozen=True)
class _Run:
    """One run of a turn."""

    plan: Plan
    output: Output
    presets: Presets
    kept: KeptResults

    @property
    def is_refused(self) -> bool:
        return self.output.error in self.kept.refusals

    def judged(self, turn: CaseTurn) -> TurnResult:
        return judged(turn, self.output, self.presets.shapes, self.kept.refusals)


class Dialogue:
    """Owns the chat of one case, which it opens and closes.

    With `take` it is a rehearsal: expected values are set from the start, and `taken` gets what `take` gives.
    """

    def __init__(
        self,
        chat: Chat,
        case: Case,
        names: Collection[str],
        kept: KeptResults,
        warn: Callable[[str], None],
        take: Take | None = None,
    ) -> None:
        self.chat = chat
        self.taken: list[Any] = []
        self._case = case
        self._names = names  # of the script's holes
        self._kept = kept  # as it stood when the turn began
        self._warn = warn
        self._take = take
        self._started = time.perf_counter()

    async def turns(self) -> AsyncGenerator[tuple[Output, TurnResult]]:
        """Each turn as it first ran. It ends early where no right past can be had."""
        case, chat = self._case, self.chat
        try:
            # -1 stands for an opening that the case does not mention.
            for index in range(0 if case.turns[0].input is None else -1, len(case.turns)):
                turn = self._turn(index, ())
                plan = Plan.of(turn, Output(), {}, False) if self._take else Plan(turn.given)
                run = await self._run(index, plan, self._start(turn.input))
                if index >= 0 or run.output.error:
                    turn = self._turn(max(index, 0), run.output.holes)
                    yield run.output, run.judged(turn)
                if index == len(case.turns) - 1 and not self._take:
                    return
                if index >= 0:
                    run = await self._corrected(index, turn, run)
                if not self._goes_on(index, turn, run):
                    return
                self._kept = run.kept
                self.taken += run.presets.taken.values()
        finally:
            await chat.close()
            chat.drop_cache()

    def _turn(self, index: int, filled: Collection[str]) -> CaseTurn:
        return self._case.turn(index, [*self._names, *filled]) if index >= 0 else CaseTurn(None)

    async def _start(self, message: str | None) -> None:
        if message is None:
            await self.chat.open()
            await self.chat.start()
        else:
            await self.chat.send(message)

    async def _run(self, index: int, plan: Plan, work: Awaitable[object]) -> _Run:
        chat, case, error = self.chat, self._case, None
        presets = chat.preset = Presets(plan, case, index, self._take)
        kept = chat.stand_in = self._kept.during(*case.results_for(index), presumes=plan.presumes)
        before, chat.last = chat.turns[-1:], Outcome()
        try:
            await work
        except TuichatError as failure:
            error = None if presets.is_done else str(failure)
        if presets.failure:  # which the script may have caught
            if self._take:
                raise presets.failure
            error = str(presets.failure)
        has_turn = chat.turns[-1:] != before  # a message that is refused starts none
        return _Run(plan, output_of(chat, error, self._started, has_turn), presets, kept)

    async def _corrected(self, index: int, turn: CaseTurn, run: _Run) -> _Run:
        """Runs the turn again until it has the very values to go on with, or no more of them can be set."""
        first = replace(turn, **{key: first_of(getattr(turn, key)) for key in ("holes", "reply", "calls")})
        may_presume = index < len(self._case.turns) - 1 and bool(self._take or turn.expects)
        for _ in range(MOST_REDOS):
            presumes = run.plan.presumes or (may_presume and run.is_refused)
            better = Plan.of(turn, run.output, run.presets.repeated, presumes)
            # A rehearsal wants its values set, even where the model gave them.
            is_right = not (self._take or run.is_refused) and run.judged(first).passed
            if is_right or better == run.plan or not run.output.last:
                break
            run = await self._run(index, better, self.chat.redo(run.output.last.id))
        return run

    def _goes_on(self, index: int, turn: CaseTurn, run: _Run) -> bool:
        """Can the next turn follow this run? Tells the user where its past is not what was expected."""
        place, error = self._case.place(index), run.output.error
        for misfit in run.presets.misfits:
            self._warn(f"{misfit}. The next turn goes on from the model's value.")
        for name in turn.holes if self._take else ():
            if not {name, name.partition(".")[0]} & run.output.holes.keys():
                self._warn(f"{place}: {name!r} is expected, but no hole of that name ran.")
        if error and run.plan.presumes:
            self._warn(f"{place}: {error} So the script forgets that turn. Add the call to 'results'.")
            return True
        for name, result in run.kept.presumed.items():
            self._warn(f"With no 'results' for {name}, a case goes on as if it gave {result!r}.")
        if error and self._take and not (run.is_refused and index >= 0):
            raise CaseError(f"{place}: {error}")
        if error and not self._take and run.plan.expected:
            self._warn(f"{place}: it fails with the expected values too, so the case ends there: {error}")
        return not error or bool(self._take)


def hold(chat: Chat, case: Case) -> None:
    """For a chat that was opened from a case: no effect runs, and given values stay set on a redo."""

    def reached() -> list[str | None]:
        turns = chat.turns
        heard = [turn for turn in turns[:-1] if turn.status == "done"] + turns[-1:]
        opening = [None] if case.turns[0].input is None else []
        return [*opening, *(turn.message for turn in heard if not turn.is_opening)]

    async def preset(hole: OpenHole) -> None:
        if (inputs := reached()) and inputs == [turn.input for turn in case.turns[: len(inputs)]]:
            index = len(inputs) - 1
            await Presets(Plan(case.turns[index].given), case, index)(hole)

    chat.preset = preset
    chat.stand_in = KeptResults(()).during(*case.results_for(min(len(reached()), len(case.turns)) - 1))
