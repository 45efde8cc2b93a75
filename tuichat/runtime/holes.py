"""Fills holes, from the journal or the model.

The guarantee is kept here, for every engine and server: a script gets a value only from `_checked`.
"""

import inspect
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import fields, replace
from itertools import groupby
from typing import Any

from tuichat.journal.records import Failure, HoleRecord
from tuichat.journal.tree import Details
from tuichat.language.errors import ConstraintError, TuichatError
from tuichat.language.events import HoleRetried, HoleWritten, Notice, TurnsDropped
from tuichat.language.generation import Fill, FillStarted, Prompt, Sampling, Span, Token, thought_in
from tuichat.language.options import HoleOptions, phrases
from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.language.steps import Distribution, Hole
from tuichat.models.base import Model
from tuichat.runtime import trace
from tuichat.runtime.config import Config
from tuichat.runtime.transcript import Part, Transcript
from tuichat.runtime.turn import TurnRun

ATTEMPTS = 4
USUAL_TOKENS = 1024  # the room that old turns make for a hole with no budget of its own
SHAPE_LABEL_LIMIT = 400


class HoleFiller:
    """Fills one hole."""

    def __init__(self, config: Config, take: TurnRun, transcript: Transcript, line: int | None) -> None:
        self._config = config
        self._take = take
        self._transcript = transcript
        self._line = line
        self._id = ""
        self._shown = ""
        self._unfinished: tuple[str, list[Token]] | None = None  # a fill's prompt and tokens so far
        self._model: object = None  # the hole's `model` option

    async def fill(self, step: Hole) -> Any:
        record = HoleRecord(step.name, repr(step.shape)[:SHAPE_LABEL_LIMIT], step.visible)
        self._model = step.options.get("model")
        if step.visible:
            self._take.start_part()
        if known := self._take.peek(record):
            try:
                value = await self._recorded_value(step, known, record.shape)
            except _Misfit as misfit:
                self._take.misfit(record, str(misfit))
            else:
                return self._finish(self._reuse(record), value, step.shape)
        self._take.need_live(record)
        async with self._recording(record):
            value = await self._generate(step, record)
        return self._finish(record, value, step.shape)

    async def score(self, step: Distribution) -> dict[str, float]:
        record = HoleRecord(step.name, f"distribution{step.options!r}"[:SHAPE_LABEL_LIMIT], visible=False)
        if known := self._take.peek(record):
            by_hand = {option: float(option == known.text) for option in step.options}
            scores = by_hand if known.ending == "set" else known.probabilities or {}
            if (known.text in scores and set(scores) == set(step.options)) or known.failure:
                return dict(self._finish(self._reuse(record), scores))
            self._take.misfit(record, f"the options are {', '.join(step.options)}")
        self._take.need_live(record)
        async with self._recording(record):
            model = await self._config.models.get()
            prompt = await self._fitted_prompt(model, max(len(option) for option in step.options), True)
            self._keep(await model.score(prompt, step.name, step.options), record)
        return dict(self._finish(record, record.probabilities))

    @staticmethod
    async def _recorded_value(step: Hole, known: HoleRecord, shape: str) -> Any:
        if known.failure and known.shape == shape:
            return None
        if known.ending is None:
            raise _Misfit("it has no value")
        return await _checked(step, known.text)

    def _reuse(self, wanted: HoleRecord) -> HoleRecord:
        hole_id, record = self._take.use(wanted)
        self._take.emit(trace.hole_started(hole_id, replace(record, shape=wanted.shape), self._line))
        self._take.emit(trace.hole_ended(hole_id, record))
        if record.failure:
            raise record.failure.error()
        return record

    def _finish(self, record: HoleRecord, value: Any, shape: Shape[Any] | None = None) -> Any:
        if record.visible and shape:
            self._take.show(shape.normalize(record.text)[len(self._shown) :])
        self._transcript.add(
            Part("assistant", record.text, thought=thought_in(record.spans), model=self._model)
        )
        self._take.outcome.holes[record.name] = value
        self._take.outcome.cut |= bool(record.cuts)
        return value

    @asynccontextmanager
    async def _recording(self, record: HoleRecord) -> AsyncIterator[None]:
        self._id = self._take.append(record)
        self._take.emit(trace.hole_started(self._id, record, self._line))
        started = time.perf_counter()
        try:
            yield
        except TuichatError as error:
            record.ending, record.failure = None, Failure.of(error)
            raise
        finally:
            if self._unfinished:
                prompt, tokens = self._unfinished
                record.details = self._take.journal.add_details(Details(prompt, tuple(tokens)))
            record.seconds = time.perf_counter() - started
            record.spans = _merged(record.spans)
            self._take.emit(trace.hole_ended(self._id, record))

    async def _generate(self, step: Hole, record: HoleRecord) -> Any:
        options: HoleOptions = {**self._config.defaults, **step.options}
        model = await self._config.models.get(options.get("model"))
        max_tokens = options.get("max_tokens", USUAL_TOKENS)
        is_main = "model" not in options
        request = _request(step, options, await self._fitted_prompt(model, max_tokens, is_main))
        request = replace(request, inspect=self._config.inspect)
        # What the user has seen cannot be taken back, so only text that is sure to stand may stream.
        streams = step.visible and step.shape.is_text and request.may_cut and "check" not in options

        def on_span(span: Span) -> None:
            record.spans.append(span)
            self._take.emit(HoleWritten(self._id, span))
            if streams and span.kind != "thought":
                self._shown += span.text
                self._take.show(span.text)
                self._take.checkpoint()

        while True:
            fill = await self._fill(model, request, on_span)
            self._keep(fill, record)
            try:
                if fill.misfit:
                    raise _Misfit(fill.misfit)
                return await _checked(step, record.text)
            except _Misfit as misfit:
                request = replace(request, rejected=(*request.rejected, record.text))
                if self._shown or len(request.rejected) == ATTEMPTS:
                    raise ConstraintError(
                        f"No value for {step.name!r} passed in {len(request.rejected)} tries. The last, "
                        f"written by {model.info.name} and enforced by {record.enforced_by}: {misfit}"
                    ) from None
                record.ending, record.spans = None, []
                self._take.emit(HoleRetried(self._id, str(misfit)))

    async def _fill(self, model: Model, request: Request, on_span: Callable[[Span], None]) -> Fill:
        tokens: list[Token] = []
        async with aclosing(model.fill(request)) as events:
            async for event in events:
                match event:
                    case FillStarted(prompt):
                        self._unfinished = prompt, tokens
                    case Token():
                        tokens.append(event)
                    case Span():
                        on_span(event)
                    case Fill():
                        fill = event
        return fill

    def _keep(self, fill: Fill, record: HoleRecord) -> None:
        take, self._unfinished = self._take, None
        record.text, record.ending, record.enforced_by = fill.text, fill.ending, fill.enforced_by
        record.spans, record.probabilities = list(fill.spans or [Span(fill.text)]), fill.probabilities
        record.overrides, record.thought_cut = fill.overrides, fill.thought_cut
        record.details = take.journal.add_details(Details(fill.prompt, fill.tokens))
        take.turn.usage = take.turn.usage.then(fill.usage)
        take.outcome.prompt = fill.prompt
        for note in fill.notes:
            if note not in take.notes:
                take.notes.add(note)
                take.emit(Notice(note, line=self._line))

    async def _fitted_prompt(self, model: Model, max_tokens: int, is_main: bool) -> Prompt:
        transcript, info = self._transcript, model.info
        before = max(transcript.dropped, 0 if is_main else transcript.dropped_for.get(info, 0))
        dropped = await transcript.turns_to_drop(model, max_tokens, before)
        if dropped > transcript.dropped and is_main:
            transcript.dropped = dropped
            self._take.emit(TurnsDropped(dropped))
        elif dropped > transcript.dropped:
            transcript.dropped_for[info] = dropped
            self._take.emit(Notice(f"{info.name} does not see the oldest {dropped} turns.", line=self._line))
        return transcript.prompt(dropped, model=self._model)


class _Misfit(Exception):
    """The text is no value for the hole."""


async def _checked(step: Hole, text: str) -> Any:
    stops = [phrase for phrase in phrases(step.options.get("stop", ())) if phrase in text]
    stops += [phrase for phrase in phrases(step.options.get("stop_at", ())) if phrase in text[:-1]]
    if stops:
        raise _Misfit(f"it runs past the stop phrase {stops[0]!r}")
    try:
        value = step.shape.parse(text)
    except ConstraintError as error:
        raise _Misfit(str(error)) from None
    if check := step.options.get("check"):
        passed = check(value)
        if not (await passed if inspect.isawaitable(passed) else passed):
            raise _Misfit("it failed the hole's check")
    return value


def _request(step: Hole, options: HoleOptions, prompt: Prompt) -> Request:
    given: dict[str, Any] = dict(options)
    min_tokens = options.get("min_tokens", 0)
    # An ending is made up only where the hole itself asks for that, never by a conversation's default.
    may_close = step.options.get("on_limit") == "cut"
    return Request(
        prompt,
        step.name,
        step.shape,
        Sampling(**{field.name: given[field.name] for field in fields(Sampling) if field.name in given}),
        phrases(options.get("stop", ())),
        phrases(options.get("stop_at", ())),
        max(options.get("max_tokens", Request.max_tokens), min_tokens),
        min_tokens,
        "close" if may_close else "raise" if options.get("on_limit") == "raise" else "keep",
    )


def _merged(spans: list[Span]) -> list[Span]:
    return [Span("".join(s.text for s in run), kind) for kind, run in groupby(spans, lambda span: span.kind)]
