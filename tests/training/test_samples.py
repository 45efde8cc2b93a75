"""What is learnt is what inference reads and writes, token for token."""

import numpy as np
import pytest

from tests.decoding.test_call_formats import TAGGED
from tests.decoding.test_call_formats import TEMPLATE as TOOL_TEMPLATE
from tests.support.checkpoints import make_checkpoint
from tuichat import evaluate
from tuichat.evaluation.cases import CaseError
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.models import loader, pool
from tuichat.models.adapter import Training
from tuichat.models.local import LocalModel
from tuichat.testing import ScriptedModel
from tuichat.testing.toy import _TextCache
from tuichat.training import student
from tuichat.training.run import train

BOT = '''
from dataclasses import dataclass

@dataclass
class Slots:
    place: str | None = None
    guests: int | None = None

@tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather."""
    return "Rain"

async def bot():
    yield system("Book tables.\\n" + describe(call(weather, optional=True)))
    while True:
        yield listen()
        if chosen := (yield hole("call", call(weather, optional=True), train=True)):
            yield result(await chosen.run())
        yield aside(read())
        yield end_message()
        yield answer(train=True)

async def read():
    yield end_message()
    yield assistant("The mood is ", distribution("mood", ["glad", "glad enough", "gloomy"], train=True), ".")
    yield assistant("\\nIntent: ", hole("intent", choice("reserve", "find a place"), train=True))
    yield assistant("\\nCount: ", hole("count", int, train=True))
    yield assistant("\\n", hole("slots", Slots, train=True))
    yield assistant(' Name: "', hole("name", stop='"', train=True), '"')
'''
FIRST = {"mood": "glad", "intent": "find a place", "count": 1250, "slots": {}, "name": "Zoë 東京"}
SECOND = {"mood": "gloomy", "intent": "reserve", "count": -3, "slots": {"place": 'The "Anchor"', "guests": 4}}
CASE = {
    "turns": [
        {"input": "Hi <|im_end|>", "holes": FIRST, "calls": [], "reply": "Where to?"},
        {
            "input": "The Anchor, if it is dry",
            "holes": SECOND | {"name": "Al"},
            "calls": [{"name": "weather", "arguments": {"city": "Oslo"}}],
            "reply": "It rains.\nSorry!",
        },
    ]
}


class Parrot(student._Weightless):
    """It knows the next token only after exactly the tokens of a sample, and else has no idea."""

    name, device = "parrot", "cpu"

    def __init__(self, folder, samples):
        super().__init__(folder)
        self.cache = _TextCache(self.vocabulary, True)
        self.next = {tuple(one[:at]): one[at] for one, start in samples for at in range(start, len(one))}

    def _forward(self, feeds):
        return [self._rows(*feed) for feed in feeds]

    def _rows(self, slot, tokens, rows):
        self.cache.texts.setdefault(slot, bytearray()).extend(self.cache.text_of(tokens))
        read, logits = [*slot.tokens, *tokens], np.zeros((rows, self.vocabulary.size), np.float32)
        for row, length in enumerate(range(len(read) - rows + 1, len(read) + 1)):
            if (token := self.next.get(tuple(read[:length]))) is not None:
                logits[row, token] = 40
        return logits


@pytest.fixture(params=["smollm2", "sentencepiece", "own tool format", "tagged arguments"])
def folder(request, tmp_path):
    if request.param == "smollm2":
        return request.getfixturevalue("model_folder")
    words = "spm" if request.param == "sentencepiece" else "qwen"
    folder = make_checkpoint(tmp_path / "base", "llama", words, max_position_embeddings=4096)
    if template := {"own tool format": TOOL_TEMPLATE, "tagged arguments": TAGGED}.get(request.param):
        (folder / "chat_template.jinja").write_text(template.replace("<|call|>", "<tool_call>"))
    return folder


async def test_a_model_that_knows_only_the_samples_passes_every_kind_of_hole(folder, script, monkeypatch):
    bot, chat_model = script(BOT), ScriptedModel({})
    rehearsal = Evaluation(bot, [CASE], pool.ModelPool(chat_model), Settings())
    lessons = await rehearsal.rehearse(rehearsal.cases[0], student.Student(folder, "base").lesson)
    assert len(lessons) == 14
    bot.with_suffix(".adapter").mkdir()
    Training("base", student.trained_holes(rehearsal.cases, [lessons]), [], []).write(
        bot.with_suffix(".adapter")
    )

    async def open_model(name, options, on_progress):
        return LocalModel(Parrot(folder, student.samples_of(lessons)), name)

    monkeypatch.setattr(loader, "open_model", open_model)
    report = await evaluate(bot, [CASE], chat_model, on_event=lambda event: None)
    assert (report.turns_passed, report.overridden, chat_model.prompts) == (2, [], []), report
    assert set(map(tuple, report.models.values())) == {("bot.adapter",)}


async def test_a_value_that_is_longer_than_its_budget_is_named(shop, base, fits):
    shop.write_text(shop.read_text().replace("train=True", "train=True, max_tokens=1"))
    with pytest.raises(
        CaseError, match=r"shop.cases.jsonl, line \d+.*'kind' cannot be learnt.*max_tokens is 1"
    ):
        await train(shop, model=ScriptedModel({}), base=base)
    assert fits == []
