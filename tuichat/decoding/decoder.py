"""Everything between a hole and an engine, on the engine's own thread: render, think, heal, then the loop."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from tuichat.decoding.healing import Healer
from tuichat.decoding.inspector import Inspector
from tuichat.decoding.leaving import Leaving
from tuichat.decoding.loop import Attempt, Task
from tuichat.decoding.prompts import Encoded, Prompter
from tuichat.decoding.reader import Reader
from tuichat.decoding.refill import refill
from tuichat.decoding.scoring import score
from tuichat.decoding.template import Rendered
from tuichat.decoding.worker import Cancel
from tuichat.engines.base import Engine
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import Fill, Prompt, Span, Token
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.text import common_prefix

OnSpan = Callable[[Span], None]

_READ_AHEAD_BATCH = 8  # Enter waits for at most this many tokens, which it would have had to read anyway
_MOST_THOUGHT = 1024  # tokens
_THOUGHT_MARKS = 16  # tokens of context kept for opening and closing a thought
_THOUGHTS_KEPT = 64


class Decoder:
    def __init__(self, engine: Engine, *, drafts: bool = True) -> None:
        self.prompter = Prompter(engine)
        self._engine = engine
        self._drafts = drafts
        self._healer = Healer(engine.vocabulary)
        self._leaving = Leaving(engine.vocabulary)
        self._inspector = Inspector(engine)
        self._ends = frozenset(engine.vocabulary.end) | self.prompter.template.ends
        # By closed messages: the thought, and the value after it.
        self._thoughts: dict[int, tuple[str, str]] = {}
        # The first mask indexes the vocabulary. That belongs to loading, not to the wait for a first token.
        Matcher(engine.vocabulary, as_shape(str).constraint)

    def count(self, prompt: Prompt) -> int:
        return len(self.prompter.respell(self.prompter.encode(self.prompter.render(prompt), None).tokens))

    def fill(self, request: Request, on_span: OnSpan, cancelled: Cancel) -> Fill:
        try:
            return self._fill(request, on_span, Reader(self._engine, cancelled))
        except MaskError as error:
            raise ConstraintError(f"The hole {request.name!r} cannot be filled: {error}") from error

    def score(self, prompt: Prompt, options: Sequence[str], cancelled: Cancel) -> Fill:
        reader, rendered = Reader(self._engine, cancelled), self.prompter.render(prompt)
        thought = self._earlier_thought(rendered)
        encoded = self.prompter.encode(rendered, thought)
        # Tokenizing each option with the prompt heals the seam between them.
        whole = {
            option: self.prompter.encode(replace(rendered, opening=rendered.opening + option), thought).tokens
            for option in options
        }
        shared = min(common_prefix(encoded.tokens, tokens) for tokens in whole.values())
        paths = {option: tuple(tokens[shared:]) for option, tokens in whole.items()}
        start = self.prompter.respell(encoded.tokens[:shared])
        self._check_room(len(start) + max(map(len, paths.values())) - 1)
        probabilities = score(reader, start, paths)
        best = max(probabilities, key=probabilities.__getitem__)
        usage = reader.usage(len(start) + len(encoded.tokens) - shared, len(paths[best]))
        return Fill(
            best, "scored", encoded.text, usage, "mask", (Span(best),), (), rendered.notes, probabilities
        )

    def read_ahead(self, prompt: Prompt, cancelled: Cancel) -> None:
        # A draft may be edited, and an engine that cannot rewind would then read everything again.
        tokens = self.prompter.settled(prompt, with_draft=self._engine.rewinds)
        if len(tokens) >= self._engine.context:
            return
        for start in range(common_prefix(self._engine.cached, tokens), len(tokens), _READ_AHEAD_BATCH):
            self._engine.logits(tokens[: start + _READ_AHEAD_BATCH], 0, cancelled)

    def _fill(self, request: Request, on_span: OnSpan, reader: Reader) -> Fill:
        rendered = self.prompter.render(request.prompt)
        size = self.count(request.prompt)
        self._check_room(size)
        thought, thought_tokens = self._earlier_thought(rendered), 0
        if musing := self._think(request, rendered, reader, on_span, self._engine.context - size):
            thought, thought_tokens = musing.writing.value.decode(), musing.writing.spent
        encoded = self.prompter.encode(rendered, thought)
        task = self._task(request, encoded, reader)
        attempt = self._write(task, on_span, partial(request.on_start, encoded.text))
        writing = attempt.writing
        text = writing.value.decode()
        if musing and thought is not None:
            self._keep_thought(rendered, thought, text)
        labels = tuple(stop.encode() for stop in self.prompter.template.stops)
        is_handed_over = attempt.ending == "stop" and writing.data.startswith(labels, len(writing.value))
        spans = ((Span(thought, "thought"),) if musing and thought else ()) + attempt.spans()
        return Fill(
            text,
            "model" if is_handed_over else attempt.ending,
            encoded.text,
            reader.usage(size, thought_tokens + writing.spent),
            "mask",
            spans,
            tuple(attempt.seen),
            rendered.notes,
            thought_cut=musing is not None and musing.ending == "cut",
        )

    def _task(self, request: Request, encoded: Encoded, reader: Reader) -> Task:
        tokens, healed = self._healer.heal(encoded.tokens, encoded.healable)
        if request.shape.takes_stops:
            request = replace(request, stop=request.stop + self.prompter.template.stops)
        inspector = self._inspector if request.inspect else None
        random = _random(request, encoded.text)
        prompt = self.prompter.respell(tokens)
        drafts = self._drafts and self._engine.rewinds
        return Task(request, reader, prompt, healed, self._ends, random, inspector, drafts, self._leaving)

    def _write(self, task: Task, on_span: OnSpan, on_start: Callable[[Sequence[Token]], None]) -> Attempt:
        if task.request.rejected:
            on_start(())
            attempt = refill(task)
            for span in attempt.spans():
                on_span(span)
        else:
            attempt = Attempt(task, on_span)
            on_start(attempt.seen)
            attempt.run()
        self.prompter.remember(task.prompt + attempt.writing.tokens)
        return attempt

    def _think(
        self, request: Request, rendered: Rendered, reader: Reader, on_span: OnSpan, room: int
    ) -> Attempt | None:
        """Lets a thinking model think, unless the script has already begun its message for it."""
        thinking = self.prompter.thinking
        budget = min(_MOST_THOUGHT, room - min(request.max_tokens, room // 2) - _THOUGHT_MARKS)
        if not thinking or rendered.opening or budget < 1:
            return None
        if thinking.opener is not None:
            cued = self.prompter.respell(self.prompter.encode_turn(rendered).tokens)
            if reader.read(cued).argmax() != thinking.opener:
                return None
        free = Request(
            request.prompt,
            request.name,
            as_shape(str),
            request.sampling,
            (thinking.closer,),
            max_tokens=budget,
        )
        task = self._task(free, self.prompter.encode_turn(rendered, thinking.opening), reader)
        task = replace(task, ends=task.ends | thinking.ends)
        return self._write(task, lambda span: on_span(Span(span.text, "thought")), lambda tokens: None)

    def _keep_thought(self, rendered: Rendered, thought: str, value: str) -> None:
        self._thoughts[hash(rendered.head)] = thought, value
        if len(self._thoughts) > _THOUGHTS_KEPT:
            del self._thoughts[next(iter(self._thoughts))]

    def _earlier_thought(self, rendered: Rendered) -> str | None:
        """The thought that began the open message: its later holes keep the reasoning, and the cache."""
        if not self._thoughts or not rendered.opening or hash(rendered.head) not in self._thoughts:
            return None
        thought, value = self._thoughts[hash(rendered.head)]
        size = len(self.prompter.respell(self.prompter.encode(rendered, thought).tokens))
        return thought if rendered.opening.startswith(value) and size < self._engine.context else None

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
    return Random(f"{sampling.seed} {len(request.rejected)} {zlib.crc32(prompt.encode(errors='replace'))}")
