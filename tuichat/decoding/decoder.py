"""Everything between a hole and an engine, on the engine's own thread: render, think, heal, then the loop."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from tuichat.language.generation import Fill, FillStarted, Prompt, Span
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.text import common_prefix

Emit = Callable[..., None]  # takes any number of `FillEvent`s

_READ_AHEAD_BATCH = 8  # Enter waits for at most this many tokens, which it would have had to read anyway
_MOST_THOUGHT = 1024  # tokens
_THOUGHT_MARKS = 16  # tokens of context kept for opening and closing a thought


class Decoder:
    def __init__(self, engine: Engine, *, drafts: bool = True) -> None:
        self.prompter = Prompter(engine)
        self._engine = engine
        self._drafts = drafts
        self._healer = Healer(engine.vocabulary)
        self._leaving = Leaving(engine.vocabulary)
        self._inspector = Inspector(engine)
        self._ends = frozenset(engine.vocabulary.end) | self.prompter.template.ends
        # The first mask indexes the vocabulary. That belongs to loading, not to the wait for a first token.
        Matcher(engine.vocabulary, as_shape(str).constraint)

    def count(self, prompt: Prompt) -> int:
        return self._size(prompt, None)

    def fill(self, request: Request, emit: Emit, cancelled: Cancel) -> Fill:
        try:
            return self._fill(request, emit, Reader(self._engine, cancelled))
        except MaskError as error:
            raise ConstraintError(f"The hole {request.name!r} cannot be filled: {error}") from error

    def score(self, prompt: Prompt, options: Sequence[str], cancelled: Cancel) -> Fill:
        reader, rendered = Reader(self._engine, cancelled), self.prompter.render(prompt)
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

    def _fill(self, request: Request, emit: Emit, reader: Reader) -> Fill:
        rendered = self.prompter.render(request.prompt)
        size = self.count(request.prompt)
        self._check_room(size)
        thought, thought_tokens = self._earlier_thought(request.prompt), 0
        if reasoning := self._think(request, rendered, reader, emit, self._engine.context - size):
            thought, thought_tokens = reasoning.writing.value.decode(), reasoning.writing.spent
        encoded = self.prompter.encode(rendered, thought)
        task = self._task(request, encoded, reader)
        emit(FillStarted(encoded.text))
        attempt = self._write(task, emit)
        writing = attempt.writing
        text = writing.value.decode()
        labels = tuple(stop.encode() for stop in self.prompter.template.stops)
        is_handed_over = attempt.ending == "stop" and writing.data.startswith(labels, len(writing.value))
        spans = ((Span(thought, "thought"),) if reasoning and thought else ()) + attempt.spans()
        return Fill(
            text,
            "model" if is_handed_over else attempt.ending,
            encoded.text,
            reader.usage(size, thought_tokens + writing.spent),
            "mask",
            spans,
            tuple(attempt.seen),
            rendered.notes,
            overrides=tuple(attempt.overrides),
            misfit=attempt.misfit,
            thought_cut=reasoning is not None and reasoning.ending == "cut",
        )

    def _task(self, request: Request, encoded: Encoded, reader: Reader) -> Task:
        tokens, healed = self._healer.heal(encoded.tokens, encoded.healable)
        if request.shape.takes_stops:
            request = replace(request, stop=request.stop + self.prompter.template.stops)
        inspector = self._inspector if request.inspect else None
        random = _random(request, encoded.text)
        prompt = self.prompter.reuse_tokens(tokens, request.prompt.chat)
        drafts = self._drafts and self._engine.rewinds
        return Task(request, reader, prompt, healed, self._ends, random, inspector, drafts, self._leaving)

    def _write(self, task: Task, emit: Emit) -> Attempt:
        if task.request.rejected:
            attempt = refill(task)
            emit(*attempt.spans())
        else:
            attempt = _run_streaming(task, emit)
        self.prompter.remember(task.prompt + attempt.tokens, task.request.prompt.chat)
        return attempt

    def _think(
        self, request: Request, rendered: Rendered, reader: Reader, emit: Emit, room: int
    ) -> Attempt | None:
        """Lets a thinking model think, unless the script has already begun its message for it."""
        thinking = self.prompter.thinking
        budget = min(_MOST_THOUGHT, room - min(request.max_tokens, room // 2) - _THOUGHT_MARKS)
        if not thinking or rendered.opening or budget < 1:
            return None
        if thinking.opener is not None:
            cued = self.prompter.reuse_tokens(self.prompter.encode_turn(rendered).tokens, request.prompt.chat)
            if reader.read(cued).argmax() != thinking.opener:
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
        task = self._task(free, self.prompter.encode_turn(rendered, thinking.opening), reader)
        task = replace(task, ends=task.ends | thinking.ends)
        return self._write(task, lambda *spans: emit(*(Span(span.text, "thought") for span in spans)))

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


def _run_streaming(task: Task, emit: Emit) -> Attempt:
    """The inspector's tokens go with the next span, so that they wake nobody by themselves."""
    sent = 0

    def send(*spans: Span) -> None:
        nonlocal sent
        tokens, sent = attempt.seen[sent:], len(attempt.seen)
        emit(*tokens, *spans)

    attempt = Attempt(task, send)
    try:
        attempt.run()
    except Exception:
        send()
        raise
    return attempt


def _random(request: Request, prompt: str) -> Random:
    """One seed serves a whole conversation, so each prompt gets its own stream of numbers from it."""
    sampling = request.sampling
    if sampling.seed is None and sampling.temperature > 0:
        return Random()
    stream = f"{sampling.seed} {len(request.rejected)} {zlib.crc32(prompt.encode(errors='replace'))}"
    return Random(f"{stream} {request.sample}" if request.sample else stream)
