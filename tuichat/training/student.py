"""Turns the holes that a case sets into samples, through the decoder that will later fill them."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuichat.decoding.decoder import Decoder
from tuichat.engines.base import Feed, Logits
from tuichat.engines.transformers_loading import load_config
from tuichat.engines.transformers_tokenizer import CheckpointEngine, CheckpointVocabulary
from tuichat.evaluation.cases import Case
from tuichat.evaluation.presets import SetHole
from tuichat.language.generation import Fill, FillEvent, ModelInfo, Prompt
from tuichat.language.request import Request
from tuichat.language.steps import Distribution
from tuichat.models.adapter import (
    CONTEXT,
    Frame,
    TrainedHole,
    common_end,
    common_start,
    described,
    prompt_text,
)
from tuichat.models.base import Model
from tuichat.training.packing import Sample


@dataclass(frozen=True)
class Lesson:
    """A sample, and what it was made from."""

    sample: Sample
    hole: str
    shape: str  # its description
    prompt: str
    turn: int


class Student(Model):
    """The base model with no weights. It only measures and tokenizes prompts."""

    def __init__(self, folder: Path, name: str) -> None:
        engine = _Weightless(folder)
        self.vocabulary_size = engine.vocabulary.size
        self._decoder = Decoder(engine)
        self.info = ModelInfo(
            name, "transformers", "cpu", engine.context, thinks=self._decoder.prompter.thinks
        )

    async def lesson(self, hole: SetHole) -> Lesson:
        step = hole.step
        if isinstance(step, Distribution):
            prompt = await hole.prompt(self, self)
            sample = self._decoder.dictate_option(prompt, step.options, hole.text)
        else:
            request = await hole.request(self, self)
            prompt, sample = request.prompt, self._decoder.dictate(request, hole.text)
        return Lesson(Sample(*sample), step.name, described(step), prompt_text(prompt), hole.turn)

    async def count(self, prompt: Prompt) -> int:
        return self._decoder.count(prompt)

    def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        raise TypeError("A student has no weights")

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        raise TypeError("A student has no weights")

    async def close(self) -> None:
        """It holds nothing to free."""


def samples_of(lessons: Sequence[Lesson]) -> list[Sample]:
    """A model that declines a call goes on to answer. Where that answer is learnt, it is how to decline."""
    samples = [lesson.sample for lesson in lessons]
    spoken = [tokens[:start] for tokens, start in samples if len(tokens) > start + 1]
    return [one for one in samples if len(one.tokens) > one.start + 1 or one.tokens[:-1] not in spoken]


def trained_holes(cases: Sequence[Case], lessons: Sequence[Sequence[Lesson]]) -> dict[str, TrainedHole]:
    """What the script fixed for each hole. What the users' messages have in common is no part of that."""
    taught: dict[str, list[tuple[Case, Lesson]]] = {}
    for case, own in zip(cases, lessons, strict=True):
        for lesson in own:
            taught.setdefault(lesson.hole, []).append((case, lesson))
    holes = {}
    for name, pairs in taught.items():
        prompt = Frame.of([lesson.prompt for _, lesson in pairs])
        first = common_start([next(iter(case.messages), "") for case, _ in pairs]).strip()
        last = common_end([case.turns[lesson.turn].input or "" for case, lesson in pairs]).strip()
        start = prompt.start.rsplit(first, 1)[0] if first else prompt.start
        end = prompt.end.split(last, 1)[-1] if last else prompt.end
        holes[name] = TrainedHole(Frame.of([lesson.shape for _, lesson in pairs]), Frame(start, end))
    return holes


class _Weightless(CheckpointEngine):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = load_config(folder)
        self.take_vocabulary(CheckpointVocabulary(folder, config))
        self.context = min(CONTEXT, getattr(config.get_text_config(), "max_position_embeddings", CONTEXT))

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        raise TypeError("A student has no weights")
