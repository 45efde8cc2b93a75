"""Turns the holes that a case sets into samples, through the decoder that will later fill them."""

import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuichat.decoding.decoder import Decoder
from tuichat.engines.base import Feed, Logits
from tuichat.engines.transformers_loading import load_config
from tuichat.engines.transformers_tokenizer import CheckpointEngine, CheckpointVocabulary
from tuichat.evaluation.cases import Case
from tuichat.evaluation.presets import PresetHole
from tuichat.language.generation import Fill, FillEvent, ModelInfo, Prompt
from tuichat.language.request import Request
from tuichat.language.steps import Distribution
from tuichat.models.adapter import ASSISTANT, CONTEXT, TrainedHole, prompt_text, shape_parts
from tuichat.models.base import Model
from tuichat.text import common_prefix
from tuichat.training.packing import Sample

_ABSENT = "\0"  # stands for the message of a turn that has none


@dataclass(frozen=True)
class Lesson:
    """A sample, and what it was made from."""

    sample: Sample
    hole: str
    shape: list[str]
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

    async def lesson(self, hole: PresetHole) -> Lesson:
        step = hole.step
        if isinstance(step, Distribution):
            prompt = await hole.prompt(self, self)
            sample = self._decoder.dictate_option(prompt, step.options, hole.text)
        else:
            request = await hole.request(self, self)
            prompt, sample = request.prompt, self._decoder.dictate(request, hole.text)
        return Lesson(Sample(*sample), step.name, shape_parts(step), prompt_text(prompt), hole.turn)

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
    return {name: _trained_hole(pairs) for name, pairs in taught.items()}


def _trained_hole(taught: Sequence[tuple[Case, Lesson]]) -> TrainedHole:
    prompts = [lesson.prompt for _, lesson in taught]
    # A short message may occur in the fixed text too, so the longest text beside a message is the true one.
    before = max((one.prompt.split((*case.messages, _ABSENT)[0])[0] for case, one in taught), key=len)
    cuts = [one.prompt.split(case.turns[one.turn].input or _ABSENT) for case, one in taught]
    after = max((cut[-1] for cut in cuts), key=len)
    lead = tail = ""
    if min(map(len, cuts)) > 1 and (once := [cut for cut in cuts if len(cut) == 2]):
        lead, tail = _common_end([cut[0] for cut in once]), _common_start([cut[1] for cut in once])
    return TrainedHole(
        _fixed_parts([lesson.shape for _, lesson in taught]),
        _common_start([*prompts, before]),
        _common_end([*prompts, after]),
        lead[max(lead.rfind("\n"), 0) :].rstrip("\n"),  # earlier lines may be earlier turns
        "".join(tail.partition(ASSISTANT)[:2]),  # what follows is other holes' values
    )


def _fixed_parts(shapes: Sequence[list[str]]) -> list[str | None]:
    """Of a shape that is built for each message, only fields' names and options count. Those are quoted."""
    if len(set(map(len, shapes))) > 1:
        return []
    parts = [one[0] if len(set(one)) == 1 else None for one in zip(*shapes, strict=True)]
    return [part if None not in parts or '"' in (part or "") else None for part in parts]


def _common_start(texts: Sequence[str]) -> str:
    """In whole words."""
    start = min(texts)[: common_prefix(min(texts), max(texts))]
    return start.removesuffix(re.split(r"\s", start)[-1])


def _common_end(texts: Sequence[str]) -> str:
    return _common_start([text[::-1] for text in texts])[::-1]


class _Weightless(CheckpointEngine):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = load_config(folder)
        self.take_vocabulary(CheckpointVocabulary(folder, config))
        self.context = min(CONTEXT, getattr(config.get_text_config(), "max_position_embeddings", CONTEXT))

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        raise TypeError("A student has no weights")
