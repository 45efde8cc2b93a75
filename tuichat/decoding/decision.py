"""Decides what comes next in a hole: a token under the mask, the end, or a spelling of the model's own.

Where that goes against the model, the decision has an `Override`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tuichat.decoding.budget import Budget
from tuichat.decoding.context import Context, Draw
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.sampler import Sampler, best, log_total, penalize
from tuichat.decoding.sequence import Reads
from tuichat.decoding.speller import Respelling, Speller
from tuichat.decoding.stops import StopRule
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.generation import LEAST_KEPT, OVERRIDE_TEXT, Override, Token

_PENALTY_WINDOW = 64
_FALSE_STARTS = 4  # that are looked into, for one option
_MEANT = math.log(0.5)


class Decision(NamedTuple):
    token: int
    seen: Sequence[Token] = ()  # for the inspector; whole once the sequence has done its chores
    respelling: Respelling | None = None  # in place of the token
    logprobs: tuple[float, ...] = ()  # of the tokens that the model chose, if the request is scored
    override: Override | None = None
    is_forced: bool = False


class Decider:
    def __init__(self, plan: FillPlan, writing: Writing, context: Context, budget: Budget) -> None:
        self._plan, self._request, self._writing, self._context = plan, plan.request, writing, context
        self.sampler = Sampler(writing.matcher, plan.ends, plan.request.sampling, plan.random)
        self.speller = Speller(plan.request.shape, writing, context, budget, self.sampler)
        self._stop_rule = StopRule(plan.request, writing.matcher, writing.vocabulary)
        self._discounts: dict[int, float] = {}  # the false starts at the latest decision

    def decide(self, logits: Logits) -> Reads[Decision]:
        """Draws again after a false start, which keeps only the odds that the model would have gone on."""
        self._discounts, penalized = {}, self._penalized(logits)
        while True:
            chosen, override = yield from self._draw(self._discounted(penalized))
            if (
                isinstance(chosen, Respelling)
                or chosen in self._discounts
                or len(self._discounts) == _FALSE_STARTS
            ):
                break
            if (discount := (yield from self.speller.goes_on(Draw(chosen, logits)))) > _MEANT:
                break
            self._discounts[chosen] = discount
        return self.described(chosen, logits, override)

    def _draw(self, logits: Logits) -> Reads[tuple[int | Respelling, Override | None]]:
        request, sampler, writing = self._request, self.sampler, self._writing
        is_free = request.shape.is_free_text
        may_stray = not is_free and writing.spent >= request.min_tokens
        if may_stray and (own := (yield from self.speller.follow(logits))) is not None:
            return own, self._override_in(own, logits) if isinstance(own, Respelling) else None
        token = sampler.choose(logits)
        if self.is_too_early(token):
            other = sampler.choose_other(logits, self.is_too_early)
            token = token if other is None else other
        elif may_stray and self._stop_rule.has_left(writing.data, token, best(logits)):
            return sampler.end, None
        return token, None if is_free else self._override_at(token, logits, self.speller.refused_number)

    def _override_in(self, own: Respelling, logits: Logits) -> Override | None:
        is_certain = own.is_restated or self.speller.refused_number
        if own.draws and (override := self._override_at(own.draws[0].token, logits, is_certain)):
            return override
        value = (self._writing.data[: own.keep] + own.text).decode(errors="ignore")
        return Override(value[-OVERRIDE_TEXT:], own.dropped, None) if own.dropped else None

    def _override_at(self, taken: int, logits: Logits, is_certain: bool) -> Override | None:
        """`taken` may start a spelling that the mask forbids. `is_certain` says that the model was seen to
        want another value, whatever the mask kept."""
        wanted, matcher = best(logits), self._writing.matcher
        if not is_certain and (taken == wanted or self.sampler.allows(wanted)):
            return None
        if not self._writing.data and matcher.layout and matcher.forced_tail().strip():
            return None  # a preamble or a code fence before an opening bracket changes no value
        masked = self.sampler.masked(logits)
        masked[taken] = masked[taken] if taken == wanted else logits[taken]
        kept = math.exp(log_total(masked) - log_total(logits))
        return self.against(wanted, kept) if is_certain or kept < LEAST_KEPT else None

    def cut_short(self, forced: list[int]) -> Reads[Override | None]:
        """Where a pattern or a length is about to end a text, by `forced` or with nothing more.

        Only the logits show that the model had more to write, as in `12345` under three digits.
        """
        writing, shape, vocabulary = self._writing, self._request.shape, self._writing.vocabulary
        if writing.layout:
            ends = writing.layout.in_string and forced and vocabulary.tokens[forced[0]].startswith(b'"')
        else:
            ends = writing.matcher.must_end and not (shape.options or shape.reader)
        if not (ends and writing.ends_in_a_choice):
            return None
        logits = yield from self._context.logits(lambda: forced[: self._context.room])
        more = b"" if (wanted := best(logits)) in vocabulary.special else vocabulary.tokens[wanted]
        first = (more.lstrip(b" ") if writing.layout else more).decode(errors="replace")[:1]
        return self._override_at(wanted, logits, True) if first.isalnum() or first == "\ufffd" else None

    def against(self, wanted: int, kept: float) -> Override:
        """At the end of the value so far."""
        text = b"" if wanted in self._plan.ends else self._writing.vocabulary.tokens[wanted]
        value = self._writing.data.decode(errors="ignore")
        return Override(value[-OVERRIDE_TEXT:], text.decode(errors="replace"), kept)

    def is_too_early(self, token: int) -> bool:
        """Would it leave the value shorter than `min_tokens`?"""
        if not (least := self._request.min_tokens):
            return False
        length = (
            self._writing.spent if token in self._plan.ends else self._writing.length_if_stopped_by(token)
        )
        return length is not None and length < least

    def _penalized(self, logits: Logits) -> Logits:
        if (penalty := self._request.sampling.repeat_penalty) == 1:
            return logits
        recent, special = self._context.tokens[-_PENALTY_WINDOW:], self._plan.engine.vocabulary.special
        return penalize(logits, [token for token in recent if token >= 0 and token not in special], penalty)

    def _discounted(self, logits: Logits) -> Logits:
        if not self._discounts:
            return logits
        logits = logits.copy()
        logits[list(self._discounts)] += list(self._discounts.values())
        return logits

    def forced(self, token: int) -> Decision:
        inspector = self._plan.inspector
        return Decision(token, (inspector.forced(token),) if inspector else (), is_forced=True)

    def described(
        self, chosen: int | Respelling, logits: Logits, override: Override | None = None
    ) -> Decision:
        """With what the inspector shows of it, and its log-probabilities, if the request asks for those."""
        if isinstance(chosen, Respelling):
            token, respelling, draws = best(logits), chosen._replace(draws=()), chosen.draws
        else:
            token, respelling, draws = chosen, None, (Draw(chosen, logits),)
        logprobs = self._logprobs(draws) if self._request.scored else ()
        return Decision(token, self._seen(draws, respelling), respelling, logprobs, override)

    def _seen(self, draws: tuple[Draw, ...], respelling: Respelling | None) -> Sequence[Token]:
        plan = self._plan
        if not (inspector := plan.inspector) or not draws:
            return ()
        if not (respelling or self._request.shape.options):
            [(token, logits)], sampler = draws, self.sampler.frozen()
            later: list[Token] = []
            plan.sequence.chores.append(
                lambda: later.append(inspector.sampled(token, sampler.ranking(logits), sampler.allows))
            )
            return later
        allows = (lambda token: True) if respelling else self.sampler.allows
        seen = tuple(inspector.sampled(token, self.sampler.ranking(row), allows) for token, row in draws)
        if options := self._request.shape.options:
            meant = [Draw(draws[0].token, self._discounted(draws[0].logits)), *draws[1:]]
            shares = inspector.shares.along(
                options, plan.healed, self._context.tokens[len(plan.prompt) :], meant
            )
            seen = tuple(replace(one, shares=own) for one, own in zip(seen, shares, strict=True))
        if respelling:
            last = "".join(map(inspector.text, respelling.tokens[len(draws) - 1 :]))  # it may be clipped
            seen = (*seen[:-1], replace(seen[-1], text=last, read_as=respelling.read_as))
        return seen

    def _logprobs(self, draws: tuple[Draw, ...]) -> tuple[float, ...]:
        """An end that the shape imposes says nothing of how likely the value is."""
        ends, is_free = self._plan.ends, self._request.shape.is_free_text
        return tuple(
            float(logits[token]) - log_total(logits)
            for token, logits in draws
            if token not in ends or is_free or best(logits) in ends
        )
