"""The one token loop. It is a generator: where it needs logits, it yields to the scheduler.

Invariants:
- The matcher has consumed exactly the tokens of the value, until the loop turns back to end it. The model has
  read those too, except where it used a spelling of its own.
- Only text that neither a cut nor a spelling can change is shown, so nothing shown is ever taken back.
"""

from collections.abc import Callable, Iterable

from tuichat.decoding.budget import Budget
from tuichat.decoding.context import Context
from tuichat.decoding.decision import Decider, Decision
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.sequence import Reads
from tuichat.decoding.speculation import Speculator
from tuichat.decoding.speller import Respelling
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.engines.pass_cost import USUAL_COST
from tuichat.language.generation import Ending, Span
from tuichat.language.shapes.spelling_table import unsettled

Emit = Callable[..., None]  # takes any number of tokens for the inspector, and of spans


class TokenLoop:
    """One run of the loop. It takes its first decisions from `given`, and tells `on_decision` of its own."""

    ending: Ending

    def __init__(
        self,
        plan: FillPlan,
        emit: Emit = lambda *events: None,
        given: Iterable[Decision] = (),
        on_decision: "Callable[[TokenLoop, Logits, Decision], None] | None" = None,
    ) -> None:
        request, vocabulary = plan.request, plan.engine.vocabulary
        self._plan, self._emit, self._given, self._on_decision = plan, emit, iter(given), on_decision
        self.writing = Writing(
            vocabulary, request.shape.constraint, plan.healed, request.stop, request.stop_at
        )
        self.context = Context(plan.engine, plan.sequence, plan.prompt)
        self._matcher = self.writing.matcher
        self._budget = Budget(request, self.writing, self.context)
        self.decider = Decider(plan, self.writing, self.context, self._budget)
        self._speller = self.decider.speller
        self._speculator = Speculator(vocabulary, plan.prompt) if plan.speculates else None
        self.misfit: str | None = None
        self._log: list[tuple[int, Decision]] = []  # each with the size of the context before it
        self._unsent: list[Decision] = []  # their tokens go with the next span, and so wake nobody
        self._shown = 0

    @property
    def decisions(self) -> list[Decision]:
        """Those that led to the value, forced tokens included."""
        return [decision for _, decision in self._log]

    def spans(self) -> tuple[Span, ...]:
        return tuple(self.writing.spans(0, len(self.writing.value)))

    def run(self) -> Reads[None]:
        try:
            while not (ending := (yield from self._write_forced()) or self._secure()):
                if (decision := next(self._given, None)) is None:
                    logits = yield from self.context.logits(self._guess)
                    decision = yield from self.decider.decide(logits)
                    if self._on_decision:
                        self._on_decision(self, logits, decision)
                if ending := self._write(decision):
                    break
            self.ending = ending
            self._show(len(self.writing.value))
        except Exception:
            self._send()
            raise
        finally:
            self._plan.sequence.do_chores()

    def _write_forced(self) -> Reads[Ending | None]:
        if not self._speller.may_force:
            return None
        forced = self._matcher.forced()
        if override := (yield from self.decider.cut_short(forced)):
            size, last = self._log[-1]
            self._log[-1] = size, last._replace(override=last.override or override)
        for token in forced:
            if ending := self._write(self.decider.forced(token)):
                return ending
            self._speller.after_forced()
        return "shape" if self._matcher.must_end else None

    def _secure(self) -> Ending | None:
        """Makes sure of a place to cut the value at, and then shows the text so far."""
        if self._budget.secure():
            self._show(min(self.writing.settled(), unsettled(self._plan.request.shape, self.writing)))
        return self._cut() if self._budget.is_spent_in_prose else None

    def _guess(self) -> list[int]:
        """Tokens that will probably come next, for the same pass to read."""
        if not self._speculator:
            return []
        # Forced text that was held back, to see what the model wants, mostly comes after all.
        forced = self._matcher.forced() if self._matcher.layout and not self._speller.may_force else []
        most = max(0, min(self._budget.left, self.context.room - 1))
        plan = self._plan
        # A draft moves the logits' rounding, so a hole with a seed must not draft by the clock.
        cost = plan.engine.pass_cost.per_token if plan.request.sampling.seed is None else USUAL_COST
        batch_size = plan.sequence.batch_size
        return forced[:most] or self._speculator.propose(self._matcher, self._budget.left, batch_size, cost)

    def _write(self, decision: Decision) -> Ending | None:
        """Says why, if that ends the hole."""
        token = decision.token
        if decision.respelling:
            return self._respell(decision, decision.respelling)
        if token in self._plan.ends:
            self._read(decision, ())
            return "model"
        if not self._budget.fits([token]):
            return "stop" if self.writing.stop_before(token) else self._cut()
        self._matcher.consume(token)
        self.writing.add(token, decision.is_forced)
        self._read(decision, (token,))
        return None if self.writing.stopped_at is None else "stop"

    def _respell(self, decision: Decision, respelling: Respelling) -> Ending | None:
        """Gives the model its own tokens, and the value their standard spelling."""
        standard = self.writing.take_back(respelling.keep, respelling.text)
        self._budget.take_back()
        self.misfit = respelling.misfit
        if not self.misfit and (
            not self._budget.fits(standard) or len(respelling.tokens) > self.context.room
        ):
            return self._cut()
        for token in standard:
            if not respelling.is_last:
                self._matcher.consume(token)
            self.writing.add(token, forced=False)
        self._read(decision, respelling.tokens)
        self._speller.after(respelling)
        return "stop" if self.writing.stopped_at is not None else "model" if respelling.is_last else None

    def _read(self, decision: Decision, tokens: tuple[int, ...]) -> None:
        """Adds to what the model has read."""
        self._log.append((len(self.context.tokens), decision))
        self._unsent.append(decision)
        self.context.tokens += tokens
        if self._speculator:
            for token in tokens:
                self._speculator.add(token, decision.is_forced)

    def _cut(self) -> Ending:
        written, read, ending = self._budget.cut()
        self.writing.truncate(written)
        del self.context.tokens[read:]
        self._log = [(size, decision) for size, decision in self._log if size < read]
        for token in ending:
            if self.writing.stopped_at is None:
                self.writing.add(token, forced=True)
                self._read(self.decider.forced(token), (token,))
        return "cut"

    def _show(self, end: int) -> None:
        for span in self.writing.spans(self._shown, end):
            self._shown += len(span.text.encode())
            self._send(span)

    def _send(self, *spans: Span) -> None:
        """After any chores, since those describe the tokens."""
        decisions, self._unsent = self._unsent, []

        def send() -> None:
            self._emit(*(token for one in decisions for token in one.seen), *spans)

        if chores := self._plan.sequence.chores:
            chores.append(send)
        else:
            send()
