"""Plays one case on a chat, turn by turn.

A turn is judged on what the model gave. If that is not what was expected, the turn runs again on a branch of
its own with the expected values set, so that the next turn has a right past.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from dataclasses import replace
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

MOST_REDOS = 3  # of one turn: a value that is set may lead to a hole that needs another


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
                plan = Plan.of(turn) if self._take else Plan(turn.given)
                output, presets, kept = await self._run(index, plan, self._start(turn.input))
                if index >= 0 or output.error:
                    turn = self._turn(max(index, 0), output.holes)
                    yield output, judged(turn, output, presets.shapes, kept.refusals)
                if index == len(case.turns) - 1 and not self._take:
                    return
                for _ in range(MOST_REDOS if index >= 0 else 0):
                    better = Plan.of(turn, output, presets.repeated)
                    if better == plan or not output.last or self._is_right(turn, output, presets, kept):
                        break
                    plan = better
                    output, presets, kept = await self._run(index, plan, chat.redo(output.last.id))
                if not self._goes_on(index, turn, output, presets, kept):
                    return
                self._kept = kept
                self.taken += presets.taken.values()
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

    async def _run(
        self, index: int, plan: Plan, work: Awaitable[object]
    ) -> tuple[Output, Presets, KeptResults]:
        chat, case, error = self.chat, self._case, None
        is_last = index == len(case.turns) - 1
        presets = chat.preset = Presets(plan, index, case.place(index), self._take, is_last)
        kept = chat.stand_in = self._kept.during(*case.results_for(index))
        before, chat.last = chat.turns[-1:], Outcome()
        try:
            await work
        except TuichatError as failure:
            error = None if presets.is_done else str(failure)
        # A message that is refused starts no turn. A script may have caught the case's own error.
        output = output_of(chat, presets.error or error, self._started, chat.turns[-1:] != before)
        return output, presets, kept

    def _is_right(self, turn: CaseTurn, output: Output, presets: Presets, kept: KeptResults) -> bool:
        """Did the model give the very values to go on with? A rehearsal wants them set, even so."""
        first = replace(
            turn, holes=first_of(turn.holes), reply=first_of(turn.reply), calls=first_of(turn.calls)
        )
        return not self._take and judged(first, output, presets.shapes, kept.refusals).passed

    def _goes_on(
        self, index: int, turn: CaseTurn, output: Output, presets: Presets, kept: KeptResults
    ) -> bool:
        place, is_refusal = self._case.place(index), output.error in kept.refusals
        if presets.crash:
            raise presets.crash
        if self._take and output.error and not is_refusal:
            raise CaseError(presets.error or f"{place}: {output.error}")
        for misfit in presets.misfits:
            self._warn(f"{misfit} The next turn goes on from the model's value.")
        for name in turn.holes if self._take else ():
            if not {name, name.partition(".")[0]} & output.holes.keys():
                self._warn(f"{place}: {name!r} is expected, but no hole of that name ran.")
        if not (is_refusal and (self._take or turn.calls is not None)):
            return not output.error
        if index < len(self._case.turns) - 1:
            self._warn(f"{place}: {output.error} So the script forgets that turn. Add the call to 'results'.")
        return True


def hold(chat: Chat, case: Case) -> None:
    """For a chat that was opened from a case: no effect runs, and given values stay set on a redo."""

    def reached() -> list[str | None]:
        turns = chat.turns
        heard = [turn for turn in turns[:-1] if turn.status == "done"] + turns[-1:]
        return [None] * (case.turns[0].input is None) + [
            turn.message for turn in heard if not turn.is_opening
        ]

    async def preset(hole: OpenHole) -> None:
        if (inputs := reached()) and inputs == [turn.input for turn in case.turns[: len(inputs)]]:
            index = len(inputs) - 1
            await Presets(Plan(case.turns[index].given), index, case.place(index))(hole)

    chat.preset = preset
    chat.stand_in = KeptResults(()).during(*case.results_for(min(len(reached()), len(case.turns)) - 1))
