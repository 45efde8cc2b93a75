"""Fills a `call(...)` hole: any words that the model says first, its call, and further calls of that message.

Invariants:
- Only the format's own sign makes a call of what follows words. Where that is a control token, no text does.
- What leaves here is in tuichat's form, but for the spans and the tokens, which show what the model wrote.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial

from tuichat.decoding.call_shape import FormattedCall
from tuichat.decoding.context import Context
from tuichat.decoding.loop import Emit, TokenLoop
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.prompt.encoding import heal
from tuichat.decoding.prompt.prompter import Marked, Prompter
from tuichat.decoding.resample import Exhausted
from tuichat.decoding.sampler import best, sample
from tuichat.decoding.sequence import Reads
from tuichat.decoding.value import ValueWriter
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import MOST_OVERRIDES, NO_CALL, Fill, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.language.shapes.calls import CallShape

MOST_CALLS = 16  # in one message
_GAPS = ("", " ", "\n", "\n\n")  # that may come before a call


def may_talk(request: Request, rendered: Marked) -> bool:
    """Is it a call that the model declines by saying something else? Its own format has no null."""
    shape = request.shape
    if not isinstance(shape, CallShape) or NO_CALL in request.rejected:
        return False
    return shape.optional if rendered.format.syntax else shape.may_talk and not rendered.opening


def formatted(request: Request, rendered: Marked) -> tuple[Request, Callable[[str], str]]:
    """The request under the mask of the model's format, and what puts a text of tuichat's form into that."""
    if not (isinstance(request.shape, CallShape) and rendered.format.syntax):
        return request, str
    shape = FormattedCall(request.shape, rendered.format.syntax, request.shape.source)

    def theirs(text: str) -> str:
        """What was no whole call cannot come again, but still warms the sampling."""
        with suppress(ConstraintError):
            return text if text == NO_CALL else shape.written(text)
        return NO_CALL

    return replace(request, shape=shape, rejected=tuple(map(theirs, request.rejected))), shape.written


class CallWriter:
    """For one hole, after its `thought`."""

    def __init__(
        self,
        writer: ValueWriter,
        prompter: Prompter,
        request: Request,
        rendered: Marked,
        thought: str | None,
        emit: Emit,
    ) -> None:
        self._writer, self._prompter, self._request = writer, prompter, request
        self._rendered, self._format = rendered, rendered.format
        self._thought = rendered.least_thought if thought is None else thought
        self._may_talk, self._emit = may_talk(request, rendered), emit

    def write(self) -> Reads[Fill]:
        talk = Fill("", "model", "", Usage(), "mask", logprob=0.0 if self._request.scored else None)
        if self._may_talk and not (yield from self._wants_call()):
            talk, goes_on = yield from self._talk()
            if not goes_on:
                return self._declined(talk)
        try:
            fill = yield from self._calls(talk.said)
        except Exhausted:
            if self._may_talk:
                return self._declined(talk)
            raise
        return replace(_joined(talk, fill), text=fill.text, ending=fill.ending, prompt=fill.prompt)

    def _wants_call(self) -> Reads[bool]:
        starts, rendered = [self._format.sign, *self._format.starts], self._rendered
        if (yield from _goes_on_with(plan := self._plan_for_choice(rendered), starts)):
            return True
        if not rendered.opening or self._request.prompt.begun:
            return False
        # No model was trained to call after a label such as "Call: ". Unless it ends its message there, what
        # counts is how it would have begun the message.
        if best((yield from Context(plan.engine, plan.sequence, plan.prompt).logits())) in plan.ends:
            return False
        return (yield from _goes_on_with(self._plan_for_choice(replace(rendered, opening="")), starts))

    def _plan_for_choice(self, rendered: Marked) -> FillPlan:
        """Up to where the model chooses between a call and words."""
        encoded = self._prompter.encode(rendered, self._thought, None if rendered.opening else "")
        return self._writer.plan(self._request, replace(encoded, healable=""))

    def _talk(self) -> Reads[tuple[Fill, bool]]:
        """The model's words, and whether a call follows them."""
        hole, encoded = self._request, self._prompter.encode(self._rendered, self._thought)
        sign = "" if self._format.answer_tag else self._format.sign
        token = self._prompter.template.controls.get(sign)
        stop = (sign,) if sign and token is None else ()
        free = replace(
            hole,
            shape=as_shape(str),
            sampling=hole.warmed,
            stop=stop,
            stop_at=(),
            min_tokens=0,
            on_limit="keep",
            rejected=(),
        )
        plan = self._writer.plan(free, encoded)
        plan = plan if token is None else replace(plan, ends=plan.ends | {token})
        fill, loop = yield from self._writer.write(plan, encoded, is_said=True)
        writing = loop.writing
        is_signed = loop.ending == "model" and loop.decisions[-1].token == token
        is_stopped = bool(stop) and writing.data.startswith(sign.encode(), len(writing.value))
        spans = (Span(fill.text, "said"),) if fill.text.strip() not in ("", NO_CALL) else ()
        return replace(fill, spans=spans), is_signed or is_stopped

    def _declined(self, talk: Fill) -> Fill:
        self._emit(span := Span(NO_CALL, "forced"))
        return replace(
            talk, text=NO_CALL, spans=(*talk.spans, span), ending="cut" if talk.ending == "cut" else "model"
        )

    def _calls(self, said: str) -> Reads[Fill]:
        request, _ = formatted(self._request, self._rendered)
        rendered = replace(self._rendered, opening=self._rendered.opening + said)
        encoded = self._prompter.encode(
            rendered, self._thought, self._format.opener if self._format.syntax else None
        )
        plan = self._writer.plan(request, encoded)
        fill, loop = yield from self._writer.write(plan, encoded)
        fill = self._read(fill, loop, request)
        has_more = self._format.again and (self._format.syntax or self._may_talk)
        if fill.misfit or fill.text == NO_CALL or not has_more:
            return fill
        try:
            while later_plan := (yield from self._next_call(plan, loop)):
                if len(fill.further) + 1 == MOST_CALLS:
                    raise ConstraintError(f"a message has {MOST_CALLS} at most")
                yield from (loop := TokenLoop(later_plan)).run()
                later = self._read(self._writer.filled(loop, request, ""), loop, request)
                if later.misfit:
                    raise ConstraintError(later.misfit)
                fill = replace(_joined(fill, replace(later, spans=())), further=(*fill.further, later.text))
        except ConstraintError as error:
            return replace(fill, notes=(f"A further call of the model's was left out: {error}",))
        return fill

    def _next_call(self, plan: FillPlan, loop: TokenLoop) -> Reads[FillPlan | None]:
        """The plan for another call, if the model goes on with one."""
        again = self._format.again
        closed = [*loop.context.tokens, *self._prompter.continuation(self._format.closer)]
        plan = replace(plan, prompt=closed, healed=b"")
        if not (yield from _goes_on_with(plan, [self._format.sign])):
            return None
        tokens, healed = heal(
            closed + self._prompter.continuation(again),
            self._prompter.open_end(again),
            plan.engine.vocabulary,
        )
        return replace(plan, prompt=tokens, healed=healed)

    def _read(self, fill: Fill, loop: TokenLoop, request: Request) -> Fill:
        if fill.misfit or not isinstance(shape := request.shape, FormattedCall):
            return fill
        if self._spells_tag(loop, shape):
            return replace(fill, misfit=shape.holds_tag)
        return replace(fill, text=shape.read(fill.text))

    def _spells_tag(self, loop: TokenLoop, shape: FormattedCall) -> bool:
        """A model that spells out a control token is quoting it, and did not mean to end its string."""
        punctuation, pieces = shape.syntax.punctuation, loop.writing.vocabulary.tokens
        text, tag = "", self._prompter.template.controls.get(punctuation.tag)
        for decision in () if tag is None else loop.decisions:
            before, text = text, text + pieces[decision.token].decode(errors="ignore")
            is_chosen = decision.token != tag and not decision.is_forced
            if is_chosen and punctuation.closed(text) > punctuation.closed(before):
                return True
        return False


def _goes_on_with(plan: FillPlan, starts: Iterable[str]) -> Reads[bool]:
    # On a copy of the random stream, so that the words that follow a no begin as they did here.
    pick = partial(sample, sampling=plan.request.warmed, random=copy(plan.random))
    signs = {gap + start for start in filter(None, starts) for gap in _GAPS}
    return (yield from Context(plan.engine, plan.sequence, plan.prompt).begins_with(signs, pick))


def _joined(first: Fill, then: Fill) -> Fill:
    """`first`, with the work and the tokens of a later part of the message."""
    return replace(
        first,
        usage=first.usage.then(then.usage),
        spans=first.spans + then.spans,
        tokens=first.tokens + then.tokens,
        notes=first.notes + then.notes,
        overrides=(first.overrides + then.overrides)[:MOST_OVERRIDES],
        misfit=then.misfit,
        logprob=None if first.logprob is None else first.logprob + (then.logprob or 0),
        sampled=first.sampled + then.sampled,
        further=then.further,
    )
