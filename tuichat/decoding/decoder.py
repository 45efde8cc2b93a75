"""Everything between a hole and an engine, on the engine's own thread: render, think, heal, then the loop."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from random import Random

from tuichat.decoding.inspector import Inspector
from tuichat.decoding.loop import FillPlan, TokenLoop
from tuichat.decoding.peek import begins_with
from tuichat.decoding.prompt.healing import Healer
from tuichat.decoding.prompt.prompter import Encoded, Marked, Prompter
from tuichat.decoding.prompt.tool_format import CALL_SIGNS, CALL_START
from tuichat.decoding.resample import resample
from tuichat.decoding.sampler import best, sample
from tuichat.decoding.scoring import score
from tuichat.decoding.sequence import Read, Reads, Sequence
from tuichat.decoding.stop_rule import StopRule
from tuichat.decoding.thought import Thinker, Thought
from tuichat.engines.base import Engine
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import NO_CALL, Fill, FillStarted, Prompt, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.language.shapes.calls import CallShape
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.text import common_prefix

Emit = Callable[..., None]  # takes any number of `FillEvent`s


class Decoder:
    def __init__(self, engine: Engine, *, speculates: bool = True) -> None:
        self.prompter = Prompter(engine)
        self._engine = engine
        self._speculates = speculates and engine.can_truncate
        self._healer = Healer(engine.vocabulary)
        self._stop_rule = StopRule(engine.vocabulary)
        self._inspector = Inspector(engine)
        self.ends = frozenset(engine.vocabulary.end) | self.prompter.template.ends
        # The first mask indexes the vocabulary. That belongs to loading, not to the wait for a first token.
        Matcher(engine.vocabulary, as_shape(str).constraint)

    def count(self, prompt: Prompt) -> int:
        return self._size(prompt, None)

    def fill(self, request: Request, sequence: Sequence) -> Reads[Fill]:
        sequence.chat = request.prompt.chat
        try:
            return (yield from self._fill(request, sequence))
        except MaskError as error:
            raise ConstraintError(f"The hole {request.name!r} cannot be filled: {error}") from error

    def score(self, prompt: Prompt, options: Collection[str], sequence: Sequence) -> Reads[Fill]:
        sequence.chat = prompt.chat
        rendered = self.prompter.render(prompt)
        thought = self._earlier_thought(prompt)
        encoded = self.prompter.encode(rendered, thought)
        # Tokenizing each option with the prompt heals the seam between them.
        tails = {}
        for option in options:
            whole = self.prompter.encode(replace(rendered, opening=rendered.opening + option), thought).tokens
            kept = common_prefix(encoded.tokens, whole)
            tails[option] = kept, whole[kept:]
        shared = min(kept for kept, _ in tails.values())
        paths = {option: (*encoded.tokens[shared:kept], *tail) for option, (kept, tail) in tails.items()}
        start = self.prompter.reuse_tokens(encoded.tokens[:shared], prompt.chat)
        self._check_room(len(start) + max(map(len, paths.values())) - 1)
        probabilities = yield from score(sequence, self._engine, start, paths)
        text = max(probabilities, key=probabilities.__getitem__)
        usage = sequence.usage(len(start) + len(encoded.tokens) - shared, len(paths[text]))
        return Fill(
            text, "scored", encoded.text, usage, "mask", (Span(text),), (), rendered.notes, probabilities
        )

    def read_ahead(self, prompt: Prompt, sequence: Sequence) -> Reads[None]:
        tokens = self.prompter.settled(prompt)
        if 0 < len(tokens) < self._engine.context:
            yield Read(tokens, 0)

    def _fill(self, request: Request, sequence: Sequence) -> Reads[Fill]:
        if isinstance(request.shape, CallShape) and not self._suits_own_format(request, request.shape):
            request = replace(request, prompt=replace(request.prompt, tools=()))
        rendered, size = self.prompter.render(request.prompt), self.count(request.prompt)
        self._check_room(size)
        earlier = self._earlier_thought(request.prompt)
        thought = (
            (yield from self._think(request, rendered, sequence, size)) if earlier is None else Thought()
        )
        seen = earlier or thought.text
        shape = request.shape
        if isinstance(shape, CallShape) and (rendered.tools or (shape.may_talk and _begins_freely(request))):
            fill = yield from self._call(request, shape, rendered, seen, sequence)
        else:
            fill = yield from self._value(request, rendered, seen, sequence)
        return replace(
            fill,
            usage=sequence.usage(size, thought.tokens + fill.usage.generated_tokens),
            spans=((Span(thought.text, "thought"),) if thought.text else ()) + fill.spans,
            notes=rendered.notes + thought.notes,
            thought_cut=thought.is_cut,
        )

    def _suits_own_format(self, request: Request, shape: CallShape) -> bool:
        return _begins_freely(request) and set(shape.specs) <= set(self.prompter.render(request.prompt).tools)

    def _call(
        self, request: Request, shape: CallShape, rendered: Marked, thought: str | None, sequence: Sequence
    ) -> Reads[Fill]:
        """A call that the model declines by beginning with anything else, as in its own tool format."""
        own = self.prompter.tool_format if rendered.tools else None
        encoded = self.prompter.encode(rendered, thought)
        plan = self._plan(request, encoded, sequence, ())
        signs = own.signs if own else CALL_SIGNS
        choose = partial(sample, sampling=request.sampling, random=plan.random)
        if shape.optional and not (
            yield from begins_with(signs, plan.prompt, sequence, self._engine, choose)
        ):
            sequence.job.report(FillStarted(encoded.text), span := Span(NO_CALL, "forced"))
            return Fill(NO_CALL, "model", encoded.text, Usage(), "mask", (span,))
        if not own:
            return (yield from self._value(request, rendered, thought, sequence))
        keyed = replace(request, shape=shape.keyed("name", own.arguments))
        fill = yield from self._value(keyed, replace(rendered, opener=own.opener), thought, sequence)
        return replace(fill, text=own.ours(fill.text))

    def _value(
        self, request: Request, rendered: Marked, thought: str | None, sequence: Sequence
    ) -> Reads[Fill]:
        encoded, marks, emit = self.prompter.encode(rendered, thought), rendered.marks, sequence.job.report
        stops = self.prompter.template.stops + marks.stops
        plan = self._plan(request, encoded, sequence, stops)
        if rendered.tools and request.prompt.calls and not rendered.opening and request.shape.is_free_text:
            # It has just chosen not to call. The mask bars an opener's tag, but Llama 3 begins with the JSON.
            plan = replace(plan, not_first=self._engine.vocabulary.tokenize(CALL_START.encode())[0])
        emit(FillStarted(encoded.text))
        follows_thought = not encoded.healable and encoded.text.rstrip().endswith(marks.closer)
        if encoded.is_spaced or (follows_thought and request.shape.is_free_text):
            plan = yield from self._skip_gap(plan)
        loop = yield from self._write(plan, emit)
        writing = loop.writing
        text = writing.value.decode()
        labels = tuple(stop.encode() for stop in stops)
        is_handed_over = loop.ending == "stop" and writing.data.startswith(labels, len(writing.value))
        return Fill(
            text,
            "model" if is_handed_over else loop.ending,
            encoded.text,
            Usage(generated_tokens=writing.spent),
            "mask",
            loop.spans(),
            tuple(loop.seen),
            overrides=tuple(loop.overrides),
            misfit=loop.misfit,
            logprob=sum(loop.logprobs.values(), 0.0) if request.scored else None,
            sampled=len(loop.logprobs),
        )

    def _plan(
        self, request: Request, encoded: Encoded, sequence: Sequence, stops: tuple[str, ...]
    ) -> FillPlan:
        tokens, healed = self._healer.heal(encoded.tokens, encoded.healable)
        if request.shape.takes_stops:
            request = replace(request, stop=request.stop + stops)
        inspector = self._inspector if request.inspect else None
        random = _random(request, encoded.text)
        prompt = self.prompter.reuse_tokens(tokens, request.prompt.chat)
        return FillPlan(
            request,
            self._engine,
            sequence,
            prompt,
            healed,
            self.ends,
            random,
            inspector,
            self._speculates,
            self._stop_rule,
        )

    def _write(self, plan: FillPlan, emit: Emit) -> Reads[TokenLoop]:
        if plan.request.rejected:
            loop = yield from resample(plan)
            emit(*loop.spans())
        else:
            loop = yield from _run_streaming(plan, emit)
        self.prompter.remember(plan.prompt + loop.tokens, plan.request.prompt.chat)
        return loop

    def _think(self, hole: Request, marked: Marked, sequence: Sequence, size: int) -> Reads[Thought]:
        def write(request: Request, encoded: Encoded, ends: set[int]) -> Reads[TokenLoop]:
            plan = self._plan(
                request, encoded, sequence, (marked.marks.closer, *self.prompter.template.stops)
            )
            return self._write(
                replace(plan, ends=plan.ends | ends),
                lambda *spans: sequence.job.report(*(Span(one.text, "thought") for one in spans)),
            )

        return Thinker(self.prompter, self._engine, hole, marked, sequence, size).think(write)

    def _skip_gap(self, plan: FillPlan) -> Reads[FillPlan]:
        """Keeps whitespace before the message out of the value: a tokenizer's, or that after a thought."""
        wanted = self._engine.vocabulary.tokens[best((yield from plan.sequence.logits(plan.prompt)))]
        return replace(plan, healed=wanted[: len(wanted) - len(wanted.lstrip())])

    def _earlier_thought(self, prompt: Prompt) -> str | None:
        """The thought that began the open message, if it fits. Later holes see it, and keep the KV cache."""
        fits = prompt.thought and self._size(prompt, prompt.thought) < self._engine.context
        return prompt.thought if fits else None

    def _size(self, prompt: Prompt, thought: str | None) -> int:
        encoded = self.prompter.encode(self.prompter.render(prompt), thought)
        return len(self.prompter.reuse_tokens(encoded.tokens, prompt.chat))

    def _check_room(self, size: int) -> None:
        if size >= self._engine.context:
            raise ContextError(
                f"The prompt has {size:,} tokens, which leaves no room in the model's context of "
                f"{self._engine.context:,}. Shorten it, or raise --context."
            )


def _run_streaming(plan: FillPlan, emit: Emit) -> Reads[TokenLoop]:
    """The inspector's tokens go with the next span, so that they wake nobody by themselves."""
    sent = 0

    def send(*spans: Span) -> None:
        nonlocal sent
        tokens, sent = loop.seen[sent:], len(loop.seen)
        emit(*tokens, *spans)

    loop = TokenLoop(plan, send)
    try:
        yield from loop.run()
    except Exception:
        send()
        raise
    return loop


def _random(request: Request, prompt: str) -> Random:
    """One seed serves a whole conversation, so each prompt gets its own stream of numbers from it."""
    sampling = request.sampling
    if sampling.seed is None and sampling.temperature > 0:
        return Random()
    stream = f"{sampling.seed} {len(request.rejected)} {zlib.crc32(prompt.encode(errors='replace'))}"
    return Random(f"{stream} {request.sample}" if request.sample else stream)


def _begins_freely(request: Request) -> bool:
    """Does the hole begin its message? Resampling and ranking need `null` among the texts of one mask."""
    return not (request.prompt.opening or request.rejected or request.scored)
