"""The one token loop.

Invariants:
- The matcher has consumed exactly the tokens of the value, until the loop turns back to end it. The model has
  read those too, except where it used a spelling of its own.
- The budget never steers a choice. The loop remembers the last place at which the value could be cut,
  and goes back there only if the model does not finish in time by itself.
- Only text before that place is shown, so nothing that was shown is ever taken back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from tuichat.decoding.choosing import Chooser
from tuichat.decoding.drafts import Drafter
from tuichat.decoding.inspector import Inspector
from tuichat.decoding.leaving import Leaving
from tuichat.decoding.reader import Reader
from tuichat.decoding.sampling import best, log_total, penalize
from tuichat.decoding.spelling import Speller, Spelling
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Ending, Override, Span, Token
from tuichat.language.request import Request
from tuichat.language.shapes.text import TextShape
from tuichat.masks.expressions import Not
from tuichat.masks.matcher import Matcher

_PENALTY_WINDOW = 64
_OVERRIDDEN = 0.01  # of the model's probability; a mask that keeps less has overridden it
_MOST_OVERRIDES = 3
_PROSE = 64  # tokens; a shorter text may well be a name or a title, and end on a word


@dataclass(frozen=True)
class Task:
    """What stays the same over every attempt at a hole."""

    request: Request
    reader: Reader
    prompt: list[int]
    healed: bytes
    ends: frozenset[int]  # the tokens with which the model ends the hole
    random: Random
    inspector: Inspector | None
    drafts: bool
    leaving: Leaving


@dataclass(frozen=True)
class Choice:
    token: int
    seen: tuple[Token, ...]  # for the inspector
    spelling: Spelling | None = None  # in place of the token


class _WayOut(NamedTuple):
    """A place to cut the value at, and its ending from there."""

    written: int  # tokens of the value
    read: int  # tokens of the model's
    ending: list[int]


class Attempt:
    """One run of the loop. It takes its first choices from `given`, and tells `on_choice` of its own."""

    ending: Ending

    def __init__(
        self,
        task: Task,
        on_span: Callable[[Span], None] = lambda span: None,
        given: Sequence[Choice] = (),
        on_choice: "Callable[[Attempt, Logits, int], None] | None" = None,
    ) -> None:
        request, vocabulary = task.request, task.reader.engine.vocabulary
        self._task, self._on_span, self._given, self._on_choice = task, on_span, given, on_choice
        self._matcher = Matcher(
            vocabulary,
            request.shape.constraint,
            healed=task.healed,
            stop=request.stop,
            stop_at=request.stop_at,
        )
        self._drafter = Drafter(vocabulary, task.prompt) if task.drafts else None
        self._may_cut = request.may_cut
        self._way_out: _WayOut | None = None
        self._shown = 0
        self.chooser = Chooser(self._matcher, task.ends, request.sampling, task.random)
        self.writing = Writing(vocabulary, task.healed, request.stop, request.stop_at)
        self._speller = Speller(
            request.shape, vocabulary, self._matcher, self.writing, self.chooser, self._logits_after
        )
        self.tokens: list[int] = []  # as the model reads them
        self.overrides: list[Override] = []
        self.misfit: str | None = None
        self.choices: list[Choice] = []
        self.seen: list[Token] = []

    def run(self) -> None:
        self.ending = self._loop()
        self._show(len(self.writing.value))

    def spans(self) -> tuple[Span, ...]:
        return tuple(self.writing.spans(0, len(self.writing.value)))

    def _loop(self) -> Ending:
        while True:
            if self._speller.may_force and (ending := self._write_forced()):
                return ending
            self._secure()
            if self._is_plainly_cut():
                return self._cut()
            choice = self._choose()
            if choice.spelling:
                ending = self._respell(choice.spelling, choice.seen)
            elif choice.token in self._task.ends:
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
        if self._drafter:
            self._drafter.add(token, forced=choice is None)
        return None if self.writing.stopped_at is None else "stop"

    def _record(self, token: int, choice: Choice | None) -> None:
        self.writing.add(token, forced=choice is None)
        self.tokens.append(token)
        if inspector := self._task.inspector:
            self.seen += choice.seen if choice else [inspector.forced(token)]

    def _respell(self, spelling: Spelling, seen: Sequence[Token]) -> Ending | None:
        """Gives the model its own tokens, and the value their standard spelling."""
        count, data = self.writing.rewritten(spelling.keep, spelling.text)
        standard = self._task.reader.engine.vocabulary.tokenize(data)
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
        if self._drafter:
            for token in spelling.tokens:
                self._drafter.add(token, forced=False)
        self.tokens += spelling.tokens
        self.seen += seen
        self._speller.after(spelling)
        return "stop" if self.writing.stopped_at is not None else "model" if spelling.is_last else None

    def _secure(self) -> None:
        """Makes sure of a place to cut the value at, and then shows the text so far."""
        if self._may_cut:
            ending: list[int] | None = [] if self._matcher.can_end else None
            if ending is None and self._task.request.may_close:
                ending = self._matcher.ending(self._left() + max(0, -self.writing.place))
            if ending is None or not self._fits(ending):
                return
            self._way_out = _WayOut(len(self.writing.tokens), len(self.tokens), ending)
        self._show(min(self.writing.settled(), self._speller.settled))

    def _choose(self) -> Choice:
        if len(self.choices) < len(self._given):
            choice = self._given[len(self.choices)]
        else:
            logits = self._logits()
            if not self._task.request.shape.is_free_text:
                logits = logits.copy()  # looking ahead makes a pass, which overwrites the engine's buffer
            chosen = self._sample(self._penalized(logits))
            if self._on_choice:
                self._on_choice(self, logits, best(logits) if isinstance(chosen, Spelling) else chosen)
            choice = self.describe(chosen, logits)
        self.choices.append(choice)
        return choice

    def describe(self, chosen: int | Spelling, logits: Logits) -> Choice:
        inspector = self._task.inspector
        if isinstance(chosen, int):
            return Choice(
                chosen, (inspector.sampled(chosen, logits, self.chooser.allows),) if inspector else ()
            )
        seen = (
            [inspector.sampled(*step, lambda token: True) for step in self._speller.steps]
            if inspector
            else []
        )
        return Choice(best(logits), tuple(seen), chosen)

    def _logits(self) -> Logits:
        context, reader = self._task.prompt + self.tokens, self._task.reader
        known = reader.known(context)
        if known is not None:
            return known
        if not self._drafter:
            return reader.read(context)
        # Forced text that was held back, to see what the model wants, mostly comes after all.
        forced = self._matcher.forced() if self._matcher.layout and not self._speller.may_force else []
        most = min(self._left(), self._room() - 1)
        return reader.read(
            context, forced[: max(0, most)] or self._drafter.propose(self._matcher, self._left())
        )

    def _logits_after(self, tokens: list[int]) -> Logits | None:
        if len(tokens) > self._room():
            return None
        context, reader = self._task.prompt + self.tokens + tokens, self._task.reader
        known = reader.known(context)
        return (reader.read(context) if known is None else known).copy()

    def _penalized(self, logits: Logits) -> Logits:
        penalty = self._task.request.sampling.repeat_penalty
        if penalty == 1:
            return logits
        recent = (self._task.prompt[-_PENALTY_WINDOW:] + self.tokens)[-_PENALTY_WINDOW:]
        special = self._task.reader.engine.vocabulary.special
        return penalize(logits, [token for token in recent if token not in special], penalty)

    def _sample(self, logits: Logits) -> int | Spelling:
        request = self._task.request
        is_judged = not request.shape.is_free_text and self.writing.spent >= request.min_tokens
        if is_judged and (own := self._speller.choose(logits, self._is_affordable)) is not None:
            return own
        token = self.chooser.choose(logits)
        if self.is_too_early(token):
            other = self.chooser.choose_other(logits, self.is_too_early)
            return token if other is None else other
        if is_judged and self._has_left(token, best(logits)):
            return self.chooser.end
        if is_judged:
            self._note_override(logits)
        return token

    def _is_affordable(self, token: int) -> bool:
        return token in self._task.ends or self._fits([token])

    def _has_left(self, token: int, wanted: int) -> bool:
        request, leaving = self._task.request, self._task.leaving
        if not self._matcher.can_end:
            return False
        # A shape with `~` forbids a thing so that the model goes round it.
        is_positive = isinstance(request.shape, TextShape) and Not not in request.shape.expression.kinds
        if (
            is_positive
            and not self.chooser.allows(wanted)
            and leaving.moves_on(wanted, self._matcher, self.writing.data)
        ):
            return True
        return any(leaving.by(one, self._matcher, request.stop + request.stop_at) for one in {token, wanted})

    def _note_override(self, logits: Logits) -> None:
        wanted, data = best(logits), self.writing.data
        if len(self.overrides) == _MOST_OVERRIDES or self.chooser.allows(wanted):
            return
        if not data and self._matcher.layout and self._matcher.forced_tail().strip():
            return  # a preamble or a code fence before an opening bracket changes no value
        kept = math.exp(log_total(self.chooser.masked(logits)) - log_total(logits))
        if kept < _OVERRIDDEN:
            text = b"" if wanted in self._task.ends else self._task.reader.engine.vocabulary.tokens[wanted]
            self.overrides.append(
                Override(data[-24:].decode(errors="ignore"), text.decode(errors="replace"), kept)
            )

    def is_too_early(self, token: int) -> bool:
        """Would it leave the value shorter than `min_tokens`?"""
        least = self._task.request.min_tokens
        if not least:
            return False
        length = self.writing.spent if token in self._task.ends else self.writing.length_if_stopped_by(token)
        return length is not None and length < least

    def _is_plainly_cut(self) -> bool:
        """A spent budget gets one more pass, to see if the model was done. Prose in mid-sentence was not."""
        is_prose = self._task.request.shape.is_free_text and len(self.writing.tokens) >= _PROSE
        return is_prose and self._may_cut and self._left() == 0 and self.writing.data[-1:].isalpha()

    def _cut(self) -> Ending:
        if self._way_out is None:
            request = self._task.request
            limit = self.writing.spent + self._left()
            cure = (
                "Raise max_tokens" if limit >= request.max_tokens else "The context is full: raise --context"
            )
            problem = "has no valid ending that fits" if request.may_close else "was not finished"
            raise ConstraintError(f"The hole {request.name!r} {problem} in {limit} tokens. {cure}.")
        written, read, ending = self._way_out
        self.writing.truncate(written)
        del self.tokens[read:], self.seen[read:]
        for token in ending:
            if self.writing.stopped_at is None:
                self._record(token, None)
        return "cut"

    def _left(self) -> int:
        return min(self._task.request.max_tokens - self.writing.spent, self._room())

    def _room(self) -> int:
        return self._task.reader.engine.context - len(self._task.prompt) - len(self.tokens)

    def _fits(self, tokens: list[int]) -> bool:
        return len(tokens) <= self._room() and self.writing.cost(tokens) <= self._left()

    def _show(self, end: int) -> None:
        for span in self.writing.spans(self._shown, end):
            self._shown += len(span.text.encode())
            self._on_span(span)
