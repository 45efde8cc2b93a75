"""Whether a model thinks before a hole, for how long, and how a thought that runs out is closed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tuichat.decoding.context import Context
from tuichat.decoding.loop import TokenLoop
from tuichat.decoding.plan import FillPlan
from tuichat.decoding.prompt.prompter import Encoded, Marked, Prompter
from tuichat.decoding.sequence import Reads, Sequence
from tuichat.engines.base import Engine
from tuichat.language.generation import THOUGHT_BUDGET, Span, thought_budget
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.masks.matcher import Matcher

# A model whose thought just stops goes on with it in the answer.
WRAP_UP = "...\n\nMy time to think is up, so I will answer now.\n"
_NO_SWITCH = "The model did not think, and its template has no switch for that"
_NO_ROOM = "The context has no room for a thought: raise --context"

Planner = Callable[[Request, Encoded, Sequence, tuple[str, ...]], FillPlan]  # the last are stop phrases


@dataclass(frozen=True)
class Thought:
    text: str | None = None  # None for no thought, which a template may write otherwise than an empty one
    tokens: int = 0
    is_cut: bool = False
    notes: tuple[str, ...] = ()


class Thinker:
    """For one hole, whose prompt has `size` tokens without a thought."""

    def __init__(
        self, prompter: Prompter, engine: Engine, hole: Request, marked: Marked, sequence: Sequence, size: int
    ) -> None:
        self._prompter, self._engine, self._hole = prompter, engine, hole
        self._marked, self._sequence, self._size = marked, sequence, size
        self._ends = {
            piece for piece in prompter.template.pieces(marked.marks.closer) if isinstance(piece, int)
        }

    def think(self, planner: Planner, has_thought: bool) -> Reads[Thought]:
        """A message that `has_thought` from an earlier hole gets no other."""
        hole, marks, switches = self._hole, self._marked.marks, self._prompter.switches
        if has_thought or marks.state == "closed" or (self._marked.opening and not hole.must_think):
            return Thought()
        if hole.think is False and marks.direct.strip():
            return Thought()
        # Without a switch, nothing says that this model was trained to think, so it is never made to.
        is_choice = marks.state == "free" and not (hole.think and marks.is_shown and switches.exist)
        if is_choice and not (yield from self._wants_to()):
            return Thought(notes=(_NO_SWITCH,) if hole.think else ())
        is_kept_short = hole.think == "low" and switches.takes("low")  # by the model itself
        allowed = THOUGHT_BUDGET if is_kept_short else thought_budget(hole.think)
        room = self._engine.context - self._size
        # The answer keeps half of the room, or a quarter where the user has named the thought's size.
        room -= min(hole.max_tokens, room // (4 if type(hole.think) is int else 2))
        budget = min(allowed, room - self._cost(WRAP_UP))
        if budget < 1:
            # A template with no form for no thought gets an empty one, or its model would start one anyway.
            text = None if marks.direct.strip() or self._cost("") > room else ""
            return Thought(text, is_cut=bool(allowed), notes=(_NO_ROOM,) if allowed else ())
        free = Request(
            hole.prompt, hole.name, as_shape(str), hole.sampling, max_tokens=budget, sample=hole.sample
        )
        encoded = self._prompter.encode_thought_start(self._marked, is_choice)
        plan = planner(free, encoded, self._sequence, (marks.closer, *self._prompter.template.stops))
        yield from (loop := TokenLoop(replace(plan, ends=plan.ends | self._ends), self._report)).run()
        self._prompter.remember(loop.context.tokens, hole.prompt.chat)
        text, spent = loop.writing.value.decode(), loop.writing.spent
        if loop.ending != "cut":
            return Thought(text, spent)
        self._report(Span(WRAP_UP))
        cure = "Raise think" if budget == allowed else "The context is full: raise --context"
        return Thought(text + WRAP_UP, spent, True, (f"A thought was cut at {budget:,} tokens. {cure}",))

    def _report(self, *spans: Span) -> None:
        self._sequence.job.report(*(Span(span.text, "thought") for span in spans))

    def _cost(self, thought: str) -> int:
        """What a thought adds to the prompt, with its marks."""
        return self._prompter.size(self._hole.prompt, thought) - self._size

    def _wants_to(self) -> Reads[bool]:
        """Do the model's likeliest tokens spell the start of a thought?"""
        hole, marks = self._hole, self._marked.marks
        if not (marks.is_shown or self._ends or hole.think or self._could_pass_for_the_value()):
            return False  # nothing suggests a thought, and to ask could cost a pass
        cued = self._prompter.reuse_tokens(self._prompter.encode_cue(self._marked).tokens, hole.prompt.chat)
        signs = {marks.start.rstrip(), marks.start.strip()}
        return (yield from Context(self._engine, self._sequence, cued).begins_with(signs))

    def _could_pass_for_the_value(self) -> bool:
        shape, vocabulary = self._hole.shape, self._engine.vocabulary
        first = vocabulary.tokenize(self._marked.marks.start[:1].encode())[0]
        return shape.is_free_text or Matcher(vocabulary, shape.constraint).allows(first)
