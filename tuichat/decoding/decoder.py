"""Everything between a hole and an engine, on the engine's own thread: render, think, heal, then the loop."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from random import Random

from tuichat.decoding.inspector import Inspector
from tuichat.decoding.loop import FillPlan, TokenLoop
from tuichat.decoding.prompt.healing import Healer
from tuichat.decoding.prompt.prompter import Encoded, Prompter
from tuichat.decoding.prompt.template import Rendered
from tuichat.decoding.resample import resample
from tuichat.decoding.scoring import score
from tuichat.decoding.sequence import Read, Reads, Sequence
from tuichat.decoding.stop_rule import StopRule
from tuichat.engines.base import Engine
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import Fill, FillStarted, Prompt, Span
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.text import common_prefix

Emit = Callable[..., None]  # takes any number of `FillEvent`s

_MOST_THOUGHT = 1024  # tokens
_THOUGHT_MARKS = 16  # tokens of context kept for opening and closing a thought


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
        best = max(probabilities, key=probabilities.__getitem__)
        usage = sequence.usage(len(start) + len(encoded.tokens) - shared, len(paths[best]))
        return Fill(
            best, "scored", encoded.text, usage, "mask", (Span(best),), (), rendered.notes, probabilities
        )

    def read_ahead(self, prompt: Prompt, sequence: Sequence) -> Reads[None]:
        tokens = self.prompter.settled(prompt)
        if 0 < len(tokens) < self._engine.context:
            yield Read(tokens, 0)

    def _fill(self, request: Request, sequence: Sequence) -> Reads[Fill]:
        rendered, emit = self.prompter.render(request.prompt), sequence.job.report
        size = self.count(request.prompt)
        self._check_room(size)
        thought, thought_tokens = self._earlier_thought(request.prompt), 0
        if reasoning := (yield from self._think(request, rendered, sequence, self._engine.context - size)):
            thought, thought_tokens = reasoning.writing.value.decode(), reasoning.writing.spent
        encoded = self.prompter.encode(rendered, thought)
        plan = self._plan(request, encoded, sequence)
        emit(FillStarted(encoded.text))
        loop = yield from self._write(plan, emit)
        writing = loop.writing
        text = writing.value.decode()
        labels = tuple(stop.encode() for stop in self.prompter.template.stops)
        is_handed_over = loop.ending == "stop" and writing.data.startswith(labels, len(writing.value))
        spans = ((Span(thought, "thought"),) if reasoning and thought else ()) + loop.spans()
        return Fill(
            text,
            "model" if is_handed_over else loop.ending,
            encoded.text,
            sequence.usage(size, thought_tokens + writing.spent),
            "mask",
            spans,
            tuple(loop.seen),
            rendered.notes,
            overrides=tuple(loop.overrides),
            misfit=loop.misfit,
            thought_cut=reasoning is not None and reasoning.ending == "cut",
            logprob=sum(loop.logprobs.values(), 0.0) if request.scored else None,
            sampled=len(loop.logprobs),
        )

    def _plan(self, request: Request, encoded: Encoded, sequence: Sequence) -> FillPlan:
        tokens, healed = self._healer.heal(encoded.tokens, encoded.healable)
        if request.shape.takes_stops:
            request = replace(request, stop=request.stop + self.prompter.template.stops)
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

    def _think(
        self, request: Request, rendered: Rendered, sequence: Sequence, room: int
    ) -> Reads[TokenLoop | None]:
        """Lets a thinking model think, unless the script has already begun its message for it."""
        thinking = self.prompter.thinking
        budget = min(_MOST_THOUGHT, room - min(request.max_tokens, room // 2) - _THOUGHT_MARKS)
        if not thinking or rendered.opening or budget < 1:
            return None
        if thinking.opener is not None:
            cued = self.prompter.reuse_tokens(self.prompter.encode_turn(rendered).tokens, request.prompt.chat)
            if (yield from sequence.logits(cued)).argmax() != thinking.opener:
                return None
        free = Request(
            request.prompt,
            request.name,
            as_shape(str),
            request.sampling,
            (thinking.closer,),
            max_tokens=budget,
            sample=request.sample,
        )
        plan = self._plan(free, self.prompter.encode_turn(rendered, thinking.opening), sequence)
        plan = replace(plan, ends=plan.ends | thinking.ends)
        emit = sequence.job.report
        return (
            yield from self._write(plan, lambda *spans: emit(*(Span(one.text, "thought") for one in spans)))
        )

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
