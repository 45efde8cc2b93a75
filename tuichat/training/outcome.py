"""What came of a run of training: the held-out cases before and after, as figures, as JSON and in words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuichat.evaluation.report import Report, percent
from tuichat.evaluation.statistics import SIGNIFICANT, mcnemar


@dataclass(frozen=True, repr=False)
class TrainingReport:
    adapter: Path
    base: str
    trained_on: int
    earlier: Report  # the held-out cases, on the bot as it was
    later: Report  # and with the new adapter, compared with `earlier`
    seconds: float

    @property
    def held_out(self) -> int:
        return self.later.total

    @property
    def before(self) -> float:
        """The share of held-out turns that passed."""
        return self.earlier.turns_passed / self.earlier.turns_total

    @property
    def after(self) -> float:
        return self.later.turns_passed / self.later.turns_total

    @property
    def kept(self) -> bool:
        return self.after > self.before

    @property
    def p(self) -> float:
        """A sign test on cases, since the turns of one dialogue are not independent."""
        gains = [
            sum(turn.passed for turn in new.turns) - sum(turn.passed for turn in old.turns)
            for old, new in zip(self.earlier.cases, self.later.cases, strict=True)
        ]
        return mcnemar(sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains))

    def __repr__(self) -> str:
        earlier, later = self.earlier, self.later
        turns = f"{later.turns_total:,} turns of the " if later.turns_total != self.held_out else ""
        figures = (
            f"Trained {self.base} on {self.trained_on:,} cases in {self.seconds:,.0f} s. Of the "
            f"{turns}{self.held_out:,} cases held out, {earlier.turns_passed:,} passed before "
            f"({percent(self.before)}) and {later.turns_passed:,} with it ({percent(self.after)})."
        )
        if not self.kept:
            return f"{figures} That is no better, so the bot stays as it was. More cases may help."
        chance = "more than chance would explain" if self.p < SIGNIFICANT else "but that could be chance"
        return f"{figures} It is better, {chance} (p = {self.p:.2g}). Kept as {self.adapter.name}."

    def as_json(self) -> dict[str, Any]:
        names = ("kept", "trained_on", "held_out", "before", "after", "p")
        return {
            **{name: getattr(self, name) for name in names},
            "seconds": round(self.seconds, 3),
            "fixed": self.later.fixed,
            "broken": self.later.broken,
            "summary": repr(self),
        }
