"""Fills holes, from the journal, a case or the model.

The guarantee is kept here, for every engine and server: a script gets a value only from `_checked`.
"""

import asyncio
import inspect
import math
import time
from contextlib import aclosing
from dataclasses import fields, replace
from functools import partial
from itertools import groupby
from typing import Any

from tuichat.journal.records import Details, Failure, HoleRecord
from tuichat.language.errors import ConstraintError
from tuichat.language.events import HoleRetried, HoleWritten, Notice
from tuichat.language.generation import (
    Fill,
    FillStarted,
    Prompt,
    Sampling,
    Span,
    Token,
    said_in,
    thought_budget,
    thought_in,
)
from tuichat.language.options import HoleOptions, phrases
from tuichat.language.request import Request
from tuichat.language.shapes.calls import CallShape
from tuichat.language.steps import Distribution, Hole
from tuichat.models.adapter import Adapter
from tuichat.models.base import Model
from tuichat.runtime import trace
from tuichat.runtime.branch import Branch
from tuichat.runtime.config import Config, OpenHole, Trained
from tuichat.runtime.surplus import Surplus, waiting_call
from tuichat.runtime.transcript import Entry
from tuichat.runtime.turn import Misfit, Mode, Raised, Resolved, TurnRun
from tuichat.runtime.window import CannotSee, Window

ATTEMPTS = 4
USUAL_TOKENS = 1024  # the room that old turns make for a hole with no budget of its own
SHAPE_LABEL_LIMIT = 400


class HoleFiller:
    """Owns one hole while it is filled: its attempts, and how much of it the user has seen."""

    def __init__(
        self, config: Config, run: TurnRun, branch: Branch, window: Window, line: int | None
    ) -> None:
        self._config = config
        self._run = run
        self._branch = branch
        self._window = window
        self._line = line
        self._step: Resolved[HoleRecord]
        self._model: Any = None  # the hole's `model` option
        self._shown = ""
        # Of the latest attempt, finished or not.
        self._fill: Fill | None = None
        self._prompt: str | None = None
        self._tokens: list[Token] = []
        self._spans: list[Span] = []

    async def fill(self, hole: Hole) -> Any:
        self._model = hole.options.get("model")
        wanted = HoleRecord(hole.name, repr(hole.shape)[:SHAPE_LABEL_LIMIT], hole.visible)
        options = tuple(dict.fromkeys(hole.shape.options.values()))
        value = await self._resolve(hole, wanted, options)
        if hole.visible:
            text = hole.shape.normalize(self._run.record(self._step).text)
            self._run.show(text[len(self._shown) :], continues=bool(self._shown))
        return value

    async def score(self, hole: Distribution) -> dict[str, float]:
        wanted = HoleRecord(hole.name, f"distribution{hole.options!r}"[:SHAPE_LABEL_LIMIT], visible=False)
        return dict(await self._resolve(hole, wanted, hole.options))

    async def _resolve(self, hole: Hole | Distribution, wanted: HoleRecord, options: tuple[str, ...]) -> Any:
        """The hole's value: read from its record, or else generated."""
        run, branch = self._run, self._branch
        wanted = replace(wanted, branch=branch.path)

        async def read_or_fail(record: HoleRecord) -> Any:
            if branch.is_spare and record.was_stopped:
                return None  # it is never given to the script
            if record.failure and record.ending is None and record.shape == wanted.shape:
                return Raised(record.failure.error(run.script.namespace))
            try:
                return await _read(hole, record)
            except Misfit:
                raise
            except Exception as error:  # from the script's own `check`, as when the text was written
                return Raised(error)

        step = self._step = await run.resolve(wanted, read_or_fail, branch.is_spare)
        run.emit(trace.hole_started(step.id, wanted, self._line, branch.id, options))
        try:
            value = step.value if step.known else await self._recorded(hole)
            if branch.path:
                await self._take_turn()
        finally:
            record = run.record(step)
            run.emit(trace.hole_ended(step.id, record))
        if isinstance(value, Raised):
            raise value.error
        entry = Entry("assistant", (record.text,), thought=thought_in(record.spans), model=self._model)
        if isinstance(hole, Hole) and isinstance(hole.shape, CallShape):
            surplus = Surplus(record, hole.options, branch.places, None if value else self._fill)
            entry = replace(
                entry, parts=hole.shape.parts(record.text, said_in(record.spans)), surplus=surplus
            )
        self._window.transcript.add(entry)
        branch.outcome.holes[record.name] = value
        if branch.path:
            branch.holes.append(record)
            branch.has_varied |= record.ending != "scored"
        return value

    async def _take_turn(self) -> None:
        """Branches may share variables, so their holes end in the same order on replay."""
        run, step = self._run, self._step
        try:
            if step.known and step.record.was_stopped:
                await asyncio.Event().wait()
            await run.results.join(step.record.order if step.known else math.inf)
        finally:
            if run.mode is not Mode.REPLAY:
                run.update(step, order=next(run.results.endings))

    async def _recorded(self, hole: Hole | Distribution) -> Any:
        """Completes the record, however the generation ends."""
        run, self._started = self._run, time.perf_counter()
        try:
            if values := await self._preset(hole):
                return values[-1]
            return await (self._generate(hole) if isinstance(hole, Hole) else self._score(hole))
        except Exception as error:
            run.update(self._step, failure=Failure.of(error))
            return Raised(error)
        finally:
            details = None if self._prompt is None else Details(self._prompt, tuple(self._tokens))
            run.update(
                self._step,
                spans=_merged(self._spans),
                seconds=time.perf_counter() - self._started,
                details=details and run.journal.add_details(details),
            )

    async def _preset(self, hole: Hole | Distribution) -> list[Any]:
        """The value that the chat's case sets, if it sets one. It is checked like any other."""
        branch, values = self._branch, []

        async def set_to(text: str, source: str) -> None:
            values.append(await _read(hole, replace(self._step.record, text=text, ending="set")))
            self._spans = [Span(text, "forced")]
            self._run.update(self._step, text=text, ending="set", enforced_by=source)

        if preset := self._config.preset():
            prompt, request = partial(self._prompt_for, hole), partial(self._request_for, hole)
            await preset(OpenHole(hole, branch.path, branch.places, set_to, prompt, request))
        return values

    async def _loaded(self, hole: Hole | Distribution) -> tuple[Model, Any]:
        """The model that fills it, and what stands as its `model` option."""
        adapter, loaded = self._config.trained_for(self._run.script.path) if hole.is_trainable else Trained()
        is_trained = adapter and hole.name in adapter.training.holes
        option = adapter if is_trained else self._model
        model = loaded if loaded and is_trained else await self._config.models.get(option)
        self._started = time.perf_counter()  # a download or a load is no part of the hole's time
        return model, option

    async def _score(self, hole: Distribution) -> dict[str, float] | None:
        model, option = await self._loaded(hole)
        fill = await model.score(await self._prompt_for(hole, model, option), hole.name, hole.options)
        if fill.probabilities:
            fill = replace(fill, logprob=math.log(fill.probabilities[fill.text]), sampled=1)
        self._keep(model, fill)
        return fill.probabilities

    def _options(self, hole: Hole, model: Model) -> HoleOptions:
        return self._branch.options(self._config.defaults_for(model, hole.shape.is_free_text), hole.options)

    async def _prompt_for(self, hole: Hole | Distribution, model: Model, option: object) -> Prompt:
        """What `model` reads before the hole. `option` is what stands as the hole's `model` option."""
        if hole.is_trainable and (images := self._window.transcript.images(self._window.dropped)):
            raise CannotSee(
                f"The hole {hole.name!r} has train=True, and training takes no pictures yet, but its "
                f"prompt has {images[0].name}. Leave out train=True."
            )
        if isinstance(hole, Distribution):
            budget, think = max(map(len, hole.options)), self._config.defaults_for(model).get("think")
        else:
            options = self._options(hole, model)
            budget, think = options.get("max_tokens", USUAL_TOKENS), options.get("think")
        if hole.is_trainable and option is not None:
            think = False  # a trained model learns the value alone
        elif isinstance(hole, Hole) and (think or model.info.thinks):
            budget += thought_budget(think)
        shape = hole.shape if isinstance(hole, Hole) else None
        self._window.transcript.offered = shape.specs if isinstance(shape, CallShape) else ()
        prompt = await self._window.prompt(model, option, budget, think, self._run, self._line)
        message = self._run.turn.message or ""
        if isinstance(option, Adapter) and (warning := option.warning(hole, prompt, message)):
            self._run.notify(Notice(warning, warning=True, line=self._line))
        return prompt

    async def _request_for(self, hole: Hole | Distribution, model: Model, option: object) -> Request:
        if isinstance(hole, Distribution):
            raise TypeError("A distribution has a prompt and options, but no request")
        return replace(
            _request(hole, self._options(hole, model), await self._prompt_for(hole, model, option)),
            inspect=self._config.inspect,
            sample=self._branch.stream,
            places=self._branch.places,
            scored=self._branch.is_scored,
        )

    async def _generate(self, hole: Hole) -> Any:
        model, option = await self._loaded(hole)
        request = await self._request_for(hole, model, option)
        self._run.is_seeded |= request.sampling.seed is not None
        # What the user has seen cannot be taken back, so only text that is sure to stand may stream.
        streams = hole.visible and hole.shape.is_text and request.may_cut and "check" not in hole.options
        while True:
            fill = await self._attempt(model, request, hole.options, streams)
            try:
                if fill.misfit:
                    raise Misfit(fill.misfit)
                return await _checked(hole, fill.text)
            except Misfit as misfit:
                request = replace(request, rejected=(*request.rejected, fill.text))
                self._run.update(self._step, ending=None)
                if self._shown or len(request.rejected) == ATTEMPTS:
                    raise ConstraintError(
                        f"No value for {hole.name!r} passed in {len(request.rejected)} tries. The last, "
                        f"written by {model.info.name} and enforced by {fill.enforced_by}: {misfit}"
                    ) from None
                self._run.emit(HoleRetried(self._step.id, str(misfit)))

    async def _attempt(self, model: Model, request: Request, own: HoleOptions, streams: bool) -> Fill:
        if request.rejected and (waiting := waiting_call(self._run.record(self._step), request)):
            self._keep(model, waiting)  # the model made this call together with the one that was rejected
            return waiting
        self._tokens, self._spans = [], []
        surplus = self._window.transcript.surplus
        async with aclosing(surplus.fill(model, request, own) if surplus else model.fill(request)) as events:
            async for event in events:
                match event:
                    case FillStarted(prompt):
                        self._prompt = prompt
                    case Token():
                        self._tokens.append(event)
                    case Span(text, kind):
                        self._spans.append(event)
                        self._run.emit(HoleWritten(self._step.id, event))
                        if streams and kind != "thought":
                            self._run.show(text, continues=bool(self._shown), streaming=True)
                            self._shown += text
                    case Fill():
                        fill = event
        self._keep(model, fill)
        return fill

    def _keep(self, model: Model, fill: Fill) -> None:
        self._fill, self._prompt, self._tokens = fill, fill.prompt, list(fill.tokens)
        self._spans = list(fill.spans or [Span(fill.text)])
        self._run.add_fill(self._step, fill, model.info.name)
        self._branch.outcome.prompt = fill.prompt
        for note in fill.notes:
            self._run.notify(Notice(note, line=self._line))


async def _read(hole: Hole | Distribution, record: HoleRecord) -> Any:
    if isinstance(hole, Distribution):
        return _read_scores(hole, record)
    if record.ending is None:
        raise Misfit("it has no value")
    return await _checked(hole, record.text)


def _read_scores(hole: Distribution, record: HoleRecord) -> dict[str, float]:
    by_hand = {option: float(option == record.text) for option in hole.options}
    scores = by_hand if record.ending == "set" else record.probabilities or {}
    if record.text not in scores or set(scores) != set(hole.options):
        raise Misfit(f"the options are {', '.join(hole.options)}")
    return scores


async def _checked(hole: Hole, text: str) -> Any:
    stops = [phrase for phrase in phrases(hole.options.get("stop", ())) if phrase in text]
    stops += [phrase for phrase in phrases(hole.options.get("stop_at", ())) if phrase in text[:-1]]
    if stops:
        raise Misfit(f"it runs past the stop phrase {stops[0]!r}")
    try:
        value = hole.shape.parse(text)
    except ConstraintError as error:
        raise Misfit(str(error)) from None
    if check := hole.options.get("check"):
        passed = check(value)
        if not (await passed if inspect.isawaitable(passed) else passed):
            raise Misfit("it failed the hole's check")
    return value


def _request(hole: Hole, options: HoleOptions, prompt: Prompt) -> Request:
    given: dict[str, Any] = dict(options)
    sampling = {field.name: given[field.name] for field in fields(Sampling) if field.name in given}
    min_tokens = options.get("min_tokens", 0)
    # An ending is made up only where the hole itself asks for that, never by a conversation's default.
    may_close = hole.options.get("on_limit") == "cut"
    return Request(
        prompt,
        hole.name,
        hole.shape,
        Sampling(**sampling),
        phrases(options.get("stop", ())),
        phrases(options.get("stop_at", ())),
        max(options.get("max_tokens", Request.max_tokens), min_tokens),
        min_tokens,
        "close" if may_close else "raise" if options.get("on_limit") == "raise" else "keep",
        given=tuple(sampling),
        must_think=bool(hole.options.get("think") and prompt.think),
    )


def _merged(spans: list[Span]) -> tuple[Span, ...]:
    runs = groupby(spans, lambda span: span.kind)
    return tuple(Span("".join(span.text for span in run), kind) for kind, run in runs)
