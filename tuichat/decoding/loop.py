"""The one token loop. It is a generator: where it needs logits, it yields to the scheduler.

Invariants:
- The matcher has consumed exactly the tokens of the value, until the loop turns back to end it. The model has
  read those too, except where it used a spelling of its own.
- The budget never steers a choice. The loop remembers the last place at which the value could be cut,
  and goes back there only if the model does not finish in time by itself.
- Only text before that place is shown, so nothing that was shown is ever taken back.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from tuichat.decoding.inspector import Inspector
from tuichat.decoding.sampler import Sampler, best, log_total, penalize
from tuichat.decoding.sequence import Reads, Sequence
from tuichat.decoding.speculation import Speculator
from tuichat.decoding.spelling import Speller, Spelling
from tuichat.decoding.stop_rule import StopRule
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Engine, Logits
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Ending, Override, Span, Token
from tuichat.language.request import Request
from tuichat.language.shapes.text import TextShape
from tuichat.masks.expressions import Not
from tuichat.masks.matcher import Matcher

_PENALTY_WINDOW = 64
_OVERRIDDEN = 0.01  # of the model's probability; a mask that keeps less has overridden it
_MOST_OVERRIDES = 3
_FALSE_STARTS = 4  # that are looked into, for one option
_MEANT = math.log(0.5)
_PROSE = 64  # tokens; a shorter text may well be a name or a title, and end on a word


@dataclass(frozen=True)
class FillPlan:
    """What stays the same over every run of the loop for one hole."""

    request: Request
    engine: Engine
    sequence: Sequence
    prompt: list[int]
    healed: bytes
    ends: frozenset[int]  # the tokens with which the model ends the hole
    random: Random
    inspector: Inspector | None
    speculates: bool
    stop_rule: StopRule
    not_first: int | None = None  # a token that may not begin the value, though its shape allows that


@dataclass(frozen=True)
class Choice:
    token: int
    seen: tuple[Token, ...]  # for the inspector
    spelling: Spelling | None = None  # in place of the token
    logprobs: tuple[float, ...] = ()  # of the tokens that the model chose, if the request is scored


class _WayOut(NamedTuple):
    """A place to cut the value at, and its ending from there."""

    written: int  # tokens of the value
    read: int  # tokens of the model's
    ending: list[int]


class TokenLoop:
    """One run of the loop. It takes its first choices from `given`, and tells `on_choice` of its own."""

    ending: Ending

    def __init__(
        self,
        plan: FillPlan,
        on_span: Callable[[Span], None] = lambda span: None,
        given: tuple[Choice, ...] = (),
        on_choice: "Callable[[TokenLoop, Logits, int], None] | None" = None,
    ) -> None:
        request, vocabulary = plan.request, plan.engine.vocabulary
        self._plan, self._on_span, self._given, self._on_choice = plan, on_span, given, on_choice
        self._matcher = Matcher(
            vocabulary,
            request.shape.constraint,
            healed=plan.healed,
            stop=request.stop,
            stop_at=request.stop_at,
        )
        self._speculator = Speculator(vocabulary, plan.prompt) if plan.speculates else None
        self._may_cut = request.may_cut
        self._way_out: _WayOut | None = None
        self._shown = 0
        self._latest: tuple[int, Logits] | None = None  # the logits after so many tokens
        self._discounts: dict[int, float] = {}  # the false starts at the latest choice
        self.sampler = Sampler(self._matcher, plan.ends, request.sampling, plan.random)
        self.writing = Writing(vocabulary, plan.healed, request.stop, request.stop_at)
        self._speller = Speller(
            request.shape, vocabulary, self._matcher, self.writing, self.sampler, self._logits_after
        )
        self.tokens: list[int] = []  # as the model reads them
        self.overrides: list[Override] = []
        self.misfit: str | None = None
        self.choices: list[Choice] = []
        self.seen: list[Token] = []
        self.logprobs: dict[int, float] = {}  # by the token's place

    def run(self) -> Reads[None]:
        self.ending = yield from self._loop()
        self._show(len(self.writing.value))

    def spans(self) -> tuple[Span, ...]:
        return tuple(self.writing.spans(0, len(self.writing.value)))

    def _loop(self) -> Reads[Ending]:
        while True:
            if self._speller.may_force and (ending := self._write_forced()):
                return ending
            self._secure()
            if self._is_plainly_cut():
                return self._cut()
            choice = yield from self._choose()
            self.logprobs.update(enumerate(choice.logprobs, len(self.tokens)))
            if choice.spelling:
                ending = self._write_spelling(choice.spelling, choice.seen)
            elif choice.token in self._plan.ends:
                self.seen += choice.seen
                ending = "model"
            else:
                ending = self._write(choice.token, choice)
            if ending:
                return ending

    def _write_forced(self) -> Ending | None:
        for token in self._matcher.forced():
            if ending := self._write(token):
                return ending
            self._speller.after_forced()
        return "shape" if self._matcher.must_end else None

    def _write(self, token: int, choice: Choice | None = None) -> Ending | None:
        """Adds a token, which is forced if there was no choice. Says why, if that ends the hole."""
        if not self._fits([token]):
            return "stop" if self.writing.stop_before(token) else self._cut()
        self._matcher.consume(token)
        self._record(token, choice)
        if self._speculator:
            self._speculator.add(token, forced=choice is None)
        return None if self.writing.stopped_at is None else "stop"

    def _record(self, token: int, choice: Choice | None) -> None:
        self.writing.add(token, forced=choice is None)
        self.tokens.append(token)
        if inspector := self._plan.inspector:
            self.seen += choice.seen if choice else [inspector.forced(token)]

    def _write_spelling(self, spelling: Spelling, seen: tuple[Token, ...]) -> Ending | None:
        """Gives the model its own tokens, and the value their standard spelling."""
        count, data = self.writing.rewritten(spelling.keep, spelling.text)
        standard = self._plan.engine.vocabulary.tokenize(data)
        if self._way_out and self._way_out.written > count:
            self._way_out = None
        self._matcher.rewind(self.writing.tokens[count:])
        self.writing.truncate(count)
        self.misfit = spelling.misfit
        if not self.misfit and (not self._fits(standard) or len(spelling.tokens) > self._room()):
            return self._cut()
        for token in standard:
            if not spelling.is_last:
                self._matcher.consume(token)
            self.writing.add(token, forced=False)
        if self._speculator:
            for token in spelling.tokens:
                self._speculator.add(token, forced=False)
        self.tokens += spelling.tokens
        self.seen += seen
        self._speller.after(spelling)
        return "stop" if self.writing.stopped_at is not None else "model" if spelling.is_last else None

    def _secure(self) -> None:
        """Makes sure of a place to cut the value at, and then shows the text so far."""
        if self._may_cut:
            ending: list[int] | None = [] if self._matcher.can_end else None
            if ending is None and self._plan.request.may_close:
                ending = self._matcher.ending(self._left() + max(0, -self.writing.place))
            if ending is None or not self._fits(ending):
                return
            self._way_out = _WayOut(len(self.writing.tokens), len(self.tokens), ending)
        self._show(min(self.writing.settled(), self._speller.settled))

    def _choose(self) -> Reads[Choice]:
        if len(self.choices) < len(self._given):
            choice = self._given[len(self.choices)]
        else:
            # A spelling may have added no token. Asking again would then rewind past the last snapshot.
            if self._latest is None or self._latest[0] != len(self.tokens):
                self._latest = len(self.tokens), (yield from self._logits())
            logits = self._latest[1]
            self._discounts = {}
            chosen = yield from self._sample_meant(self._penalized(logits))
            if self._on_choice:
                self._on_choice(self, logits, best(logits) if isinstance(chosen, Spelling) else chosen)
            choice = self.describe(chosen, logits)
        self.choices.append(choice)
        return choice

    def describe(self, chosen: int | Spelling, logits: Logits) -> Choice:
        inspector, spelling = self._plan.inspector, None if isinstance(chosen, int) else chosen
        steps = [(chosen, logits)] if isinstance(chosen, int) else self._speller.steps
        allows = (lambda token: True) if spelling else self.sampler.allows
        seen = tuple(inspector.sampled(*step, allows) for step in steps) if inspector else ()
        if inspector and (options := self._plan.request.shape.options):
            meant = [(token, self._discounted(odds)) for token, odds in steps[:1]] + steps[1:]
            seen = inspector.in_choice(seen, meant, options, self._plan.healed, self.tokens)
        token = chosen if isinstance(chosen, int) else best(logits)
        return Choice(token, seen, spelling, self._logprobs(steps) if self._plan.request.scored else ())

    def _logprobs(self, steps: list[tuple[int, Logits]]) -> tuple[float, ...]:
        """An end that the shape imposes says nothing of how likely the value is."""
        ends, is_free = self._plan.ends, self._plan.request.shape.is_free_text
        return tuple(
            float(logits[token]) - log_total(logits)
            for token, logits in steps
            if token not in ends or is_free or best(logits) in ends
        )

    def _logits(self) -> Reads[Logits]:
        context, sequence = self._plan.prompt + self.tokens, self._plan.sequence
        known = sequence.known(context)
        if known is not None:
            return known
        if not self._speculator:
            return (yield from sequence.logits(context))
        # Forced text that was held back, to see what the model wants, mostly comes after all.
        forced = self._matcher.forced() if self._matcher.layout and not self._speller.may_force else []
        most = min(self._left(), self._room() - 1)
        ahead = forced[: max(0, most)] or self._speculator.propose(
            self._matcher, self._left(), sequence.batch_size
        )
        return (yield from sequence.logits(context, ahead))

    def _logits_after(self, tokens: list[int]) -> Reads[Logits | None]:
        if len(tokens) > self._room():
            return None
        sure, sequence = self._plan.prompt + self.tokens, self._plan.sequence
        known = sequence.known(sure + tokens)
        return (yield from sequence.logits(sure + tokens, back_to=len(sure))) if known is None else known

    def _penalized(self, logits: Logits) -> Logits:
        if self._plan.not_first is not None and not self.tokens:
            logits = logits.copy()
            logits[self._plan.not_first] = -math.inf
        penalty = self._plan.request.sampling.repeat_penalty
        if penalty == 1:
            return logits
        recent = (self._plan.prompt[-_PENALTY_WINDOW:] + self.tokens)[-_PENALTY_WINDOW:]
        special = self._plan.engine.vocabulary.special
        return penalize(logits, [token for token in recent if token not in special], penalty)

    def _sample_meant(self, logits: Logits) -> Reads[int | Spelling]:
        """Draws again after a false start, which keeps only the odds that the model would have gone on."""
        overrides = len(self.overrides)
        while True:
            chosen = yield from self._sample(self._discounted(logits))
            if (
                isinstance(chosen, Spelling)
                or chosen in self._discounts
                or len(self._discounts) == _FALSE_STARTS
            ):
                return chosen
            if (discount := (yield from self._speller.goes_on(chosen))) > _MEANT:
                return chosen
            self._discounts[chosen] = discount
            del self.overrides[overrides:]

    def _discounted(self, logits: Logits) -> Logits:
        if not self._discounts:
            return logits
        logits = logits.copy()
        logits[list(self._discounts)] += list(self._discounts.values())
        return logits

    def _sample(self, logits: Logits) -> Reads[int | Spelling]:
        request = self._plan.request
        is_judged = not request.shape.is_free_text and self.writing.spent >= request.min_tokens
        if is_judged and (own := (yield from self._speller.choose(logits, self._is_affordable))) is not None:
            return own
        token = self.sampler.choose(logits)
        if self.is_too_early(token):
            other = self.sampler.choose_other(logits, self.is_too_early)
            return token if other is None else other
        if is_judged and self._has_left(token, best(logits)):
            return self.sampler.end
        if is_judged:
            self._note_override(logits)
        return token

    def _is_affordable(self, token: int) -> bool:
        return token in self._plan.ends or self._fits([token])

    def _has_left(self, token: int, wanted: int) -> bool:
        request, stop_rule = self._plan.request, self._plan.stop_rule
        if not self._matcher.can_end:
            return False
        # A shape with `~` forbids a thing so that the model goes round it.
        is_positive = isinstance(request.shape, TextShape) and Not not in request.shape.expression.kinds
        if (
            is_positive
            and not self.sampler.allows(wanted)
            and stop_rule.moves_on(wanted, self._matcher, self.writing.data)
        ):
            return True
        return any(
            stop_rule.trails_off(one, self._matcher, request.stop + request.stop_at)
            for one in {token, wanted}
        )

    def _note_override(self, logits: Logits) -> None:
        wanted, data = best(logits), self.writing.data
        if len(self.overrides) == _MOST_OVERRIDES or self.sampler.allows(wanted):
            return
        if not data and self._matcher.layout and self._matcher.forced_tail().strip():
            return  # a preamble or a code fence before an opening bracket changes no value
        kept = math.exp(log_total(self.sampler.masked(logits)) - log_total(logits))
        if kept < _OVERRIDDEN or self._speller.refused_number:
            text = b"" if wanted in self._plan.ends else self._plan.engine.vocabulary.tokens[wanted]
            self.overrides.append(
                Override(data[-24:].decode(errors="ignore"), text.decode(errors="replace"), kept)
            )

    def is_too_early(self, token: int) -> bool:
        """Would it leave the value shorter than `min_tokens`?"""
        least = self._plan.request.min_tokens
        if not least:
            return False
        length = self.writing.spent if token in self._plan.ends else self.writing.length_if_stopped_by(token)
        return length is not None and length < least

    def _is_plainly_cut(self) -> bool:
        """A spent budget gets one more pass, to see if the model was done. Prose in mid-sentence was not."""
        is_prose = self._plan.request.shape.is_free_text and len(self.writing.tokens) >= _PROSE
        return is_prose and self._may_cut and self._left() == 0 and self.writing.data[-1:].isalpha()

    def _cut(self) -> Ending:
        if self._way_out is None:
            request = self._plan.request
            limit = self.writing.spent + self._left()
            cure = (
                "Raise max_tokens" if limit >= request.max_tokens else "The context is full: raise --context"
            )
            problem = "has no valid ending that fits" if request.may_close else "was not finished"
            raise ConstraintError(f"The hole {request.name!r} {problem} in {limit} tokens. {cure}.")
        written, read, ending = self._way_out
        self.writing.truncate(written)
        del self.tokens[read:], self.seen[read:]
        self.logprobs = {place: value for place, value in self.logprobs.items() if place < read}
        for token in ending:
            if self.writing.stopped_at is None:
                self._record(token, None)
        return "cut"

    def _left(self) -> int:
        return min(self._plan.request.max_tokens - self.writing.spent, self._room())

    def _room(self) -> int:
        return self._plan.engine.context - len(self._plan.prompt) - len(self.tokens)

    def _fits(self, tokens: list[int]) -> bool:
        return len(tokens) <= self._room() and self.writing.cost(tokens) <= self._left()

    def _show(self, end: int) -> None:
        for span in self.writing.spans(self._shown, end):
            self._shown += len(span.text.encode())
            self._on_span(span)
