"""Writes one value after a prompt: plans the token loop, runs it, and makes a fill of what it wrote."""

from collections.abc import Callable
from dataclasses import replace

from tuichat.decoding.context import Context
from tuichat.decoding.loop import TokenLoop
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.prompt.prompter import Encoded, Prompter
from tuichat.decoding.resample import Resampler
from tuichat.decoding.sequence import Reads
from tuichat.language.generation import MOST_OVERRIDES, Fill, FillStarted, Span, Usage
from tuichat.language.request import Request


class ValueWriter:
    """For one hole. `stops` are the template's, with which a model ends its turn."""

    def __init__(
        self, planner: Callable[[Request, Encoded], FillPlan], prompter: Prompter, stops: tuple[str, ...]
    ) -> None:
        self.plan, self._prompter, self._stops = planner, prompter, stops

    def write(self, plan: FillPlan, encoded: Encoded, is_said: bool = False) -> Reads[tuple[Fill, TokenLoop]]:
        """`is_said` is for words in a call hole, which are no part of its value."""
        request, report = plan.request, plan.sequence.job.report

        def emit(*events: object) -> None:
            report(*(Span(one.text, "said") if is_said and isinstance(one, Span) else one for one in events))

        emit(FillStarted(encoded.text))
        if encoded.is_spaced or (encoded.follows_thought and request.shape.is_free_text):
            plan = yield from _past_gap(plan)
        if request.rejected:
            loop = yield from Resampler(plan).run()
            emit(*loop.spans())
        else:
            yield from (loop := TokenLoop(plan, emit)).run()
        self._prompter.remember(loop.context.tokens, request.prompt.chat)
        return self.filled(loop, request, encoded.text), loop

    def filled(self, loop: TokenLoop, request: Request, prompt: str) -> Fill:
        writing, decisions = loop.writing, loop.decisions
        labels = tuple(stop.encode() for stop in self._stops)
        is_handed_over = loop.ending == "stop" and writing.data.startswith(labels, len(writing.value))
        logprobs = [logprob for decision in decisions for logprob in decision.logprobs]
        return Fill(
            writing.value.decode(),
            "model" if is_handed_over else loop.ending,
            prompt,
            Usage(generated_tokens=writing.spent),
            "mask",
            loop.spans(),
            tuple(token for decision in decisions for token in decision.seen),
            overrides=tuple(decision.override for decision in decisions if decision.override)[
                :MOST_OVERRIDES
            ],
            misfit=loop.misfit,
            logprob=sum(logprobs, 0.0) if request.scored else None,
            sampled=len(logprobs),
        )


def _past_gap(plan: FillPlan) -> Reads[FillPlan]:
    """Keeps whitespace before the message out of the value: a tokenizer's, or that after a thought."""
    context = Context(plan.engine, plan.sequence, plan.prompt)
    wanted = (yield from context.look_ahead(lambda text, is_final: None, limit=1)).text
    return replace(plan, healed=wanted[: len(wanted) - len(wanted.lstrip())])
