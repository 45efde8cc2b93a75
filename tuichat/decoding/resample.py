"""Fills a hole with a text that differs from those already rejected.

The model first writes freely, a little warmer for each rejection. If it repeats a rejected text all the
same, it is sent back to the choice of which it was least sure, and takes its second choice there.
"""

import json
import math
from dataclasses import dataclass, replace

from tuichat.decoding.decision import Decision
from tuichat.decoding.loop import TokenLoop
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.sampler import log_total, top
from tuichat.decoding.sequence import Reads
from tuichat.engines.base import Logits
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import LEAST_KEPT
from tuichat.language.shapes.json_text import unspaced

_RUNS = 16
_RUNNERS_UP = 64


class Exhausted(ConstraintError):
    """No text is left but the rejected ones."""


@dataclass(frozen=True)
class _Detour:
    leaves: bool  # if not, it stays on a rejected text, but may open a later detour
    odds: float  # log, against the choice that was made
    before: tuple[Decision, ...]
    decision: Decision


class Resampler:
    def __init__(self, plan: FillPlan) -> None:
        self._plan = replace(plan, request=replace(plan.request, sampling=plan.request.warmed))
        self._is_json = plan.request.shape.constraint.json_schema is not None
        self._rejected = {self._plain(text.encode()) for text in plan.request.rejected}
        self._values = set(map(self._value, plan.request.rejected))
        self._detours: list[_Detour] = []
        self._tried: set[tuple[bytes, int]] = set()

    def run(self) -> Reads[TokenLoop]:
        given: tuple[Decision, ...] = ()
        for _ in range(_RUNS + len(self._rejected)):
            loop = TokenLoop(self._plan, given=given, on_decision=self._note_detours)
            yield from loop.run()
            # A number that cannot fit is not forced into one that can: 4.5 must not become 4.
            if loop.misfit or self._value(loop.writing.value.decode()) not in self._values:
                return loop
            if not self._detours:
                break
            detour = max(self._detours, key=lambda detour: (detour.leaves, detour.odds))
            self._detours.remove(detour)
            given = (*detour.before, detour.decision)
        name, last = self._plan.request.name, self._plan.request.rejected[-1]
        raise Exhausted(f"The hole {name!r} has no value but those that failed its check, as {last!r} did")

    def _note_detours(self, loop: TokenLoop, logits: Logits, made: Decision) -> None:
        """Notes the best token that leaves the rejected texts, and the shortest step along each of them."""
        if not self._is_on_course(loop.writing.data):
            return
        decider, chosen = loop.decider, made.token
        ranked = top(decider.sampler.masked(logits), _RUNNERS_UP).tolist()
        others = [token for token in ranked if token != chosen and not decider.is_too_early(token)]
        if self._is_json:  # another layout is no other value
            so_far = self._plain(loop.writing.data)
            others = [token for token in others if self._plain(loop.writing.data_with(token)) != so_far]
        leaving = next((token for token in others if self._leaves(loop, token)), None)
        staying = [token for token in others if not (token in self._plan.ends or self._leaves(loop, token))]
        pieces = self._plan.engine.vocabulary.tokens
        longest_first = sorted([*staying, chosen], key=lambda token: -len(pieces[token]))
        shortest = {pieces[token][:1]: token for token in longest_first}
        for token in (leaving, *shortest.values()):
            if token is not None and token != chosen and (loop.writing.data, token) not in self._tried:
                self._tried.add((loop.writing.data, token))
                chance = math.exp(logits[token] - log_total(logits))
                override = made.override or (decider.against(chosen, chance) if chance < LEAST_KEPT else None)
                odds = float(logits[token] - logits[chosen])
                decision = decider.described(token, logits, override)
                before = tuple(one for one in loop.decisions if not one.is_forced)
                self._detours.append(_Detour(token == leaving, odds, before, decision))

    def _leaves(self, loop: TokenLoop, token: int) -> bool:
        if token in self._plan.ends:
            return self._plain(loop.writing.data) not in self._rejected
        return not self._is_on_course(loop.writing.data_with(token))

    def _is_on_course(self, data: bytes) -> bool:
        plain = self._plain(data)
        return any(text.startswith(plain) for text in self._rejected)

    def _plain(self, data: bytes) -> bytes:
        return unspaced(data.decode("latin-1")).encode("latin-1") if self._is_json else data

    def _value(self, text: str) -> str:
        """The same for every spelling of one value."""
        try:
            standard = self._plan.request.shape.normalize(text)
        except ConstraintError:
            return self._plain(text.encode()).decode()
        return json.dumps(json.loads(standard), sort_keys=True) if self._is_json else standard
