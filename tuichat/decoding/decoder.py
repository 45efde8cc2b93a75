"""From a hole's request to its fill, on the engine's own thread: render, think, heal, then the token loop."""

import zlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from random import Random

from tuichat.decoding.dictation import dictated
from tuichat.decoding.inspector import Inspector
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.prompt.encoding import heal
from tuichat.decoding.prompt.prompter import Encoded, Marked, Prompter
from tuichat.decoding.scoring import TokenPath, score
from tuichat.decoding.sequence import Read, Reads, Sequence
from tuichat.decoding.thought import Thinker
from tuichat.decoding.tool_calls import CallWriter, formatted, may_talk
from tuichat.decoding.value import ValueWriter
from tuichat.engines.base import Engine
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import NO_CALL, Fill, Prompt, Span
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.language.shapes.calls import CallShape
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
            rendered = self.prompter.render(request.prompt)
            self._check_room(size := self.count(request.prompt))
            # What a model writes in place of a call is free text, so a thought could pass for it.
            first = replace(request, shape=as_shape(str)) if may_talk(request, rendered) else request
            thinker = Thinker(self.prompter, self._engine, first, rendered, sequence, size)
            earlier = self._earlier_thought(request.prompt)
            thought = yield from thinker.think(self._plan, has_thought=earlier is not None)
            fill = yield from self._written(request, rendered, earlier or thought.text, sequence)
        except MaskError as error:
            raise ConstraintError(f"The hole {request.name!r} cannot be filled: {error}") from error
        return replace(
            fill,
            usage=sequence.usage(size, thought.tokens + fill.usage.generated_tokens),
            spans=((Span(thought.text, "thought"),) if thought.text else ()) + fill.spans,
            notes=rendered.notes + thought.notes + fill.notes,
            thought_cut=thought.is_cut,
        )

    def _written(
        self, request: Request, rendered: Marked, thought: str | None, sequence: Sequence
    ) -> Reads[Fill]:
        stops = self.prompter.template.stops + rendered.marks.stops
        writer = ValueWriter(partial(self._plan, sequence=sequence, stops=stops), self.prompter, stops)
        if isinstance(request.shape, CallShape):
            calls = CallWriter(writer, self.prompter, request, rendered, thought, sequence.job.report)
            return replace((yield from calls.write()), format=rendered.format.name)
        encoded = self.prompter.encode(rendered, thought)
        fill, _ = yield from writer.write(writer.plan(request, encoded), encoded)
        return fill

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
        rendered, chat = self.prompter.render(request.prompt), request.prompt.chat
        own = rendered.format if isinstance(request.shape, CallShape) and rendered.format.syntax else None
        encoded = self.prompter.encode(rendered, thought := rendered.least_thought if own else None)
        asked, _ = self._start(encoded, chat)
        # The model first chooses between a call and words, which is before any tag that begins an answer.
        undecided = self.prompter.encode(rendered, thought, "").tokens if own and own.answer_tag else asked
        if text == NO_CALL and may_talk(request, rendered):  # it declines by saying nothing
            return [*asked, *self._ending()], common_prefix(undecided, asked)
        encoded = self.prompter.encode(rendered, thought, own.opener) if own else encoded
        prompt, healed = self._start(encoded, chat)
        healed = b" " if encoded.is_spaced else healed
        request, written = formatted(request, rendered)
        value = dictated(self._engine.vocabulary, request, healed, written(text))
        value += self.prompter.continuation(own.closer if own else "")
        self._check_room(len(prompt) + len(value))
        self.prompter.remember(prompt + value, chat)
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


def _random(request: Request, prompt: str) -> Random:
    """One seed serves a whole conversation, so each prompt gets its own stream of numbers from it."""
    sampling = request.sampling
    if sampling.seed is None and sampling.temperature > 0:
        return Random()
    stream = f"{sampling.seed} {len(request.rejected)} {zlib.crc32(prompt.encode(errors='replace'))}"
    return Random(f"{stream} {request.sample}" if request.sample else stream)
