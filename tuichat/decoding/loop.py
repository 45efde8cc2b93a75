"""The one token loop.

Invariants:
- The matcher has consumed exactly the tokens that are written, until the loop turns back to end the value.
- The budget never steers a choice. The loop remembers the last place from which a valid ending still
  fitted, and goes back there only if the model does not finish in time by itself.
- Only text before that place is shown, so nothing that was shown is ever taken back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from tuichat.decoding.choosing import Chooser
from tuichat.decoding.drafts import Drafter
from tuichat.decoding.inspector import Inspector
from tuichat.decoding.leaving import Leaving
from tuichat.decoding.reader import Reader
from tuichat.decoding.sampling import best, penalize
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Ending, Span, Token
from tuichat.language.request import Request
from tuichat.masks.matcher import Matcher

_PENALTY_WINDOW = 64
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
    seen: Token | None  # for the inspector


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
        self._way_out: tuple[int, list[int]] | None = None  # a count of tokens, and an ending from there
        self._whole: int | None = None  # the count of tokens at which a number was last complete
        self._shown = 0
        self.chooser = Chooser(self._matcher, task.ends, request.sampling, task.random)
        self.writing = Writing(vocabulary, task.healed, request.stop, request.stop_at)
        self.choices: list[Choice] = []
        self.seen: list[Token] = []

    def run(self) -> None:
        self.ending = self._loop()
        self._show(len(self.writing.value))

    def spans(self) -> tuple[Span, ...]:
        return tuple(self.writing.spans(0, len(self.writing.value)))

    def _loop(self) -> Ending:
        while True:
            for token in self._matcher.forced():
                if ending := self._write(token):
                    return ending
            if self._matcher.must_end:
                return "shape"
            self._secure()
            if self._is_plainly_cut():
                return self._cut()
            choice = self._choose()
            if choice.token in self._task.ends:
                return self._end(choice)
            if ending := self._write(choice.token, choice):
                return ending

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
        if inspector := self._task.inspector:
            self.seen.append((choice and choice.seen) or inspector.forced(token))

    def _secure(self) -> None:
        """Makes sure of a valid ending from here, and then shows the text so far."""
        count, can_end = len(self.writing.tokens), self._matcher.can_end
        if self._may_cut:
            ending = [] if can_end else None
            if not can_end and self._task.request.may_close:
                ending = self._matcher.ending(self._left() + max(0, -self.writing.place))
            if ending is None or not self._fits(ending):
                return
            self._way_out = count, ending
        if not self._task.request.shape.ends_when_left:
            self._show(self.writing.settled())
        elif can_end:
            self._whole = count

    def _choose(self) -> Choice:
        if len(self.choices) < len(self._given):
            choice = self._given[len(self.choices)]
        else:
            logits = self._logits()
            token = self._sample(self._penalized(logits))
            if self._on_choice:
                self._on_choice(self, logits, token)
            choice = self.describe(token, logits)
        self.choices.append(choice)
        return choice

    def describe(self, token: int, logits: Logits) -> Choice:
        inspector = self._task.inspector
        return Choice(token, inspector.sampled(token, logits, self.chooser.allows) if inspector else None)

    def _logits(self) -> Logits:
        context, reader = self._task.prompt + self.writing.tokens, self._task.reader
        known = reader.known(context)
        if known is not None:
            return known
        return reader.read(
            context, self._drafter.propose(self._matcher, self._left()) if self._drafter else ()
        )

    def _penalized(self, logits: Logits) -> Logits:
        penalty = self._task.request.sampling.repeat_penalty
        if penalty == 1:
            return logits
        recent = (self._task.prompt[-_PENALTY_WINDOW:] + self.writing.tokens)[-_PENALTY_WINDOW:]
        special = self._task.reader.engine.vocabulary.special
        return penalize(logits, [token for token in recent if token not in special], penalty)

    def _sample(self, logits: Logits) -> int:
        is_long_enough = self.writing.spent >= self._task.request.min_tokens
        if self._whole is not None and is_long_enough:
            # Under the mask, a model that has moved on from a number would be made to add digits to it.
            token = self.chooser.choose_unmasked(logits)
            return token if self.chooser.allows(token) else min(self._task.ends)
        token = self.chooser.choose(logits)
        if self.is_too_early(token):
            other = self.chooser.choose_other(logits, self.is_too_early)
            return token if other is None else other
        return min(self._task.ends) if is_long_enough and self._has_left(token, logits) else token

    def _has_left(self, token: int, logits: Logits) -> bool:
        request = self._task.request
        if request.shape.is_free_text or not self._matcher.can_end:
            return False
        stops = request.stop + request.stop_at
        return any(self._task.leaving.by(one, self._matcher, stops) for one in {token, best(logits)})

    def is_too_early(self, token: int) -> bool:
        """Would it leave the value shorter than `min_tokens`?"""
        least = self._task.request.min_tokens
        if not least:
            return False
        length = self.writing.spent if token in self._task.ends else self.writing.length_if_stopped_by(token)
        return length is not None and length < least

    def _end(self, choice: Choice) -> Ending:
        if self._whole is not None:
            self._turn_back(self._whole)  # the point in "4." may have been a full stop
        if choice.seen:
            self.seen.append(choice.seen)
        return "model"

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
        count, ending = self._way_out
        self._turn_back(count)
        for token in ending:
            if self.writing.stopped_at is None:
                self._record(token, None)
        return "cut"

    def _turn_back(self, count: int) -> None:
        self.writing.truncate(count)
        del self.seen[count:]

    def _left(self) -> int:
        return min(self._task.request.max_tokens - self.writing.spent, self._room())

    def _room(self) -> int:
        return self._task.reader.engine.context - len(self._task.prompt) - len(self.writing.tokens)

    def _fits(self, tokens: list[int]) -> bool:
        return len(tokens) <= self._room() and self.writing.cost(tokens) <= self._left()

    def _show(self, end: int) -> None:
        for span in self.writing.spans(self._shown, end):
            self._shown += len(span.text.encode())
            self._on_span(span)
