"""From a hole's request to its fill, on the engine's own thread: render, think, heal, then the token loop."""

import zlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from random import Random

from tuichat.decoding.context import Context
from tuichat.decoding.dictation import dictated
from tuichat.decoding.inspector import Inspector
from tuichat.decoding.loop import TokenLoop
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.prompt.encoding import heal
from tuichat.decoding.prompt.prompter import Encoded, Prompter
from tuichat.decoding.resample import Resampler
from tuichat.decoding.sampler import sample
from tuichat.decoding.scoring import TokenPath, score
from tuichat.decoding.sequence import Read, Reads, Sequence
from tuichat.decoding.thought import Thinker
from tuichat.decoding.tool_calls import Posed, pose
from tuichat.engines.base import Engine
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import MOST_OVERRIDES, NO_CALL, Fill, FillStarted, Prompt, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.text import common_prefix


class Decoder:
    def __init__(self, engine: Engine, *, speculates: bool = True) -> None:
        self.prompter = Prompter(engine)
        self._engine = engine
        self._speculates = speculates and engine.can_truncate
        self._inspector = Inspector(engine)
        self.ends = frozenset(engine.vocabulary.end) | self.prompter.template.ends
        # These two index the vocabulary. That belongs to loading, not to the wait for a first token.
        Matcher(engine.vocabulary, as_shape(str).constraint)
        engine.vocabulary.starting_with(b"")

    def count(self, prompt: Prompt) -> int:
        return self.prompter.size(prompt, None)

    def fill(self, request: Request, sequence: Sequence) -> Reads[Fill]:
        sequence.chat = request.prompt.chat
        try:
            posed = pose(request, self.prompter, self._engine.vocabulary)
            request, rendered, emit = posed.request, posed.rendered, sequence.job.report
            self._check_room(size := self.count(request.prompt))
            thinker = Thinker(self.prompter, self._engine, request, rendered, sequence, size)
            earlier = self._earlier_thought(request.prompt)
            thought = yield from thinker.think(self._plan, has_thought=earlier is not None)
            seen = earlier or thought.text
            if not (fill := (yield from self._declined(posed, seen, sequence))):
                encoded = self.prompter.encode(rendered, seen, posed.opener)
                stops = self.prompter.template.stops + rendered.marks.stops
                plan = self._plan(request, encoded, sequence, stops)
                emit(FillStarted(encoded.text))
                if encoded.is_spaced or (encoded.follows_thought and request.shape.is_free_text):
                    plan = yield from self._past_gap(plan)
                if request.rejected:
                    loop = yield from Resampler(plan).run()
                    emit(*loop.spans())
                else:
                    yield from (loop := TokenLoop(plan, emit)).run()
                self.prompter.remember(loop.context.tokens, request.prompt.chat)
                fill = _filled(loop, posed, encoded.text, stops)
        except MaskError as error:
            raise ConstraintError(f"The hole {request.name!r} cannot be filled: {error}") from error
        return replace(
            fill,
            usage=sequence.usage(size, thought.tokens + fill.usage.generated_tokens),
            spans=((Span(thought.text, "thought"),) if thought.text else ()) + fill.spans,
            notes=rendered.notes + thought.notes,
            thought_cut=thought.is_cut,
        )

    def score(self, prompt: Prompt, options: Collection[str], sequence: Sequence) -> Reads[Fill]:
        sequence.chat = prompt.chat
        start, paths, encoded = self._option_paths(prompt, options)
        probabilities = yield from score(sequence, self._engine, start, paths)
        text = max(probabilities, key=probabilities.__getitem__)
        usage, notes = (
            sequence.usage(self.count(prompt), len(paths[text])),
            self.prompter.render(prompt).notes,
        )
        return Fill(text, "scored", encoded.text, usage, "mask", (Span(text),), (), notes, probabilities)

    def dictate(self, request: Request, text: str) -> tuple[list[int], int]:
        """The tokens of a fill in which the model writes `text` and ends, and where its own begin."""
        posed = pose(request, self.prompter, self._engine.vocabulary)
        asked, _ = self._start(self.prompter.encode(posed.rendered, None), request.prompt.chat)
        if posed.signs and text == NO_CALL:  # it declines by beginning with anything else
            return [*asked, *self._ending()], len(asked)
        encoded = self.prompter.encode(posed.rendered, None, posed.opener)
        prompt, healed = self._start(encoded, request.prompt.chat)
        healed = b" " if encoded.is_spaced else healed
        value = dictated(self._engine.vocabulary, posed.request, healed, posed.theirs(text))
        self._check_room(len(prompt) + len(value))
        self.prompter.remember(prompt + value, request.prompt.chat)
        return [*prompt, *value, *self._ending()], common_prefix(asked, prompt)

    def dictate_option(self, prompt: Prompt, options: Collection[str], text: str) -> tuple[list[int], int]:
        """The same for the tokens by which `score` weighs the option `text`."""
        start, paths, _ = self._option_paths(prompt, options)
        return [*start, *paths[text], *self._ending()], len(start)

    def _ending(self) -> list[int]:
        """How the template ends a reply."""
        template, vocabulary = self.prompter.template, self._engine.vocabulary
        return (
            vocabulary.tokenize(template.stops[0].encode())
            if template.stops
            else [min(template.ends or vocabulary.end)]
        )

    def _option_paths(
        self, prompt: Prompt, options: Collection[str]
    ) -> tuple[list[int], dict[str, TokenPath], Encoded]:
        """The tokens that all options start with, each one's own after those, and the prompt."""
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
        return start, paths, encoded

    def read_ahead(self, prompt: Prompt, sequence: Sequence) -> Reads[None]:
        tokens = self.prompter.settled(prompt)
        if 0 < len(tokens) < self._engine.context:
            yield Read(tokens, 0)

    def _declined(self, posed: Posed, thought: str | None, sequence: Sequence) -> Reads[Fill | None]:
        """The fill of an optional call, if the model begins with anything else."""
        if not posed.signs:
            return None
        encoded = self.prompter.encode(posed.rendered, thought)
        plan = self._plan(posed.request, encoded, sequence, ())
        pick = partial(sample, sampling=posed.request.sampling, random=plan.random)
        if (yield from Context(self._engine, sequence, plan.prompt).begins_with(posed.signs, pick)):
            return None
        sequence.job.report(FillStarted(encoded.text), span := Span(NO_CALL, "forced"))
        return Fill(NO_CALL, "model", encoded.text, Usage(), "mask", (span,))

    def _plan(
        self, request: Request, encoded: Encoded, sequence: Sequence, stops: tuple[str, ...]
    ) -> FillPlan:
        prompt, healed = self._start(encoded, request.prompt.chat)
        if request.shape.takes_stops:
            request = replace(request, stop=request.stop + stops)
        inspector = self._inspector if request.inspect else None
        random = _random(request, encoded.text)
        return FillPlan(
            request, self._engine, sequence, prompt, healed, self.ends, random, inspector, self._speculates
        )

    def _start(self, encoded: Encoded, chat: str) -> tuple[list[int], bytes]:
        """The tokens that the model reads before the hole, and the text that it must write again."""
        tokens, healed = heal(encoded.tokens, encoded.healable, self._engine.vocabulary)
        return self.prompter.reuse_tokens(tokens, chat), healed

    def _past_gap(self, plan: FillPlan) -> Reads[FillPlan]:
        """Keeps whitespace before the message out of the value: a tokenizer's, or that after a thought."""
        context = Context(self._engine, plan.sequence, plan.prompt)
        wanted = (yield from context.look_ahead(lambda text, is_final: None, limit=1)).text
        return replace(plan, healed=wanted[: len(wanted) - len(wanted.lstrip())])

    def _earlier_thought(self, prompt: Prompt) -> str | None:
        """The thought that began the open message, if it fits. Later holes see it, and keep the KV cache."""
        fits = prompt.thought and self.prompter.size(prompt, prompt.thought) < self._engine.context
        return prompt.thought if fits else None

    def _check_room(self, size: int) -> None:
        if size >= self._engine.context:
            raise ContextError(
                f"The prompt has {size:,} tokens, which leaves no room in the model's context of "
                f"{self._engine.context:,}. Shorten it, or raise --context."
            )


def _filled(loop: TokenLoop, posed: Posed, prompt: str, stops: tuple[str, ...]) -> Fill:
    """With one of the template's `stops`, such as a base model's next label, the model ends its turn."""
    writing, decisions = loop.writing, loop.decisions
    labels = tuple(stop.encode() for stop in stops)
    is_handed_over = loop.ending == "stop" and writing.data.startswith(labels, len(writing.value))
    logprobs = [logprob for decision in decisions for logprob in decision.logprobs]
    return Fill(
        posed.ours(writing.value.decode()),
        "model" if is_handed_over else loop.ending,
        prompt,
        Usage(generated_tokens=writing.spent),
        "mask",
        loop.spans(),
        tuple(token for decision in decisions for token in decision.seen),
        overrides=tuple(decision.override for decision in decisions if decision.override)[:MOST_OVERRIDES],
        misfit=loop.misfit,
        logprob=sum(logprobs, 0.0) if posed.request.scored else None,
        sampled=len(logprobs),
    )


def _random(request: Request, prompt: str) -> Random:
    """One seed serves a whole conversation, so each prompt gets its own stream of numbers from it."""
    sampling = request.sampling
    if sampling.seed is None and sampling.temperature > 0:
        return Random()
    stream = f"{sampling.seed} {len(request.rejected)} {zlib.crc32(prompt.encode(errors='replace'))}"
    return Random(f"{stream} {request.sample}" if request.sample else stream)
