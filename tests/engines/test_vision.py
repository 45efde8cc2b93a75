"""Tiny random models that see. The judge is transformers' own pass over a whole chat, with no cache."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from tests.support.llama_source import convert
from tests.support.seeing import FAMILIES, noise, own_logits, processed, seeing_checkpoint
from tests.support.toy_models import fill
from tuichat.decoding.sequence import Read
from tuichat.engines.base import Feed
from tuichat.engines.vision import Cell, feed_size
from tuichat.language.errors import ContextError, ModelError
from tuichat.language.generation import Message, ModelOptions, Prompt, Sampling
from tuichat.language.shapes import regex
from tuichat.models.loader import open_model

KEEPER = "The keeper climbed the stairs at dusk and lit the lamp. " * 4


class Seer:
    def __init__(self, model, checkpoint, family):
        self.model, self.engine, self.checkpoint, self.family = model, model.engine, checkpoint, family
        self.first, self.second = (noise(seed, FAMILIES[family].size) for seed in (1, 2))

    def tokens(self, prompt):
        prompter = self.model._decoder.prompter
        return prompter.encode(prompter.render(prompt), None).tokens

    async def logits(self, prompt):
        def routine(sequence):
            return (yield Read(self.tokens(prompt), 1))[0]

        return await self.model._result(routine)

    async def check(self, *prompts):
        """All at once, so that they share passes."""
        for prompt, ours in zip(prompts, await asyncio.gather(*map(self.logits, prompts)), strict=True):
            own = own_logits(self.checkpoint, prompt)
            # llama.cpp keeps keys, values and the encoder's activations in half precision.
            assert np.abs(ours - own).max() < (0.08 if self.engine.name == "llama.cpp" else 1e-4)


def chat(*messages):
    """The user and the model in turn. A message is a text or a list of parts."""
    return Prompt(tuple(Message(("user", "assistant")[n % 2], parts) for n, parts in enumerate(messages)))


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    return seeing_checkpoint(tmp_path_factory.mktemp("seeing"), request.param), request.param


@pytest.fixture(scope="module", params=["transformers", pytest.param("llama", marks=pytest.mark.slow)])
def folder(request, checkpoint, tmp_path_factory):
    if request.param == "transformers":
        return checkpoint[0]
    ggufs = tmp_path_factory.mktemp("ggufs")
    convert(request.getfixturevalue("llama_source"), checkpoint[0], ggufs, "f32", "qwen2")
    return ggufs


@pytest.fixture
async def seer(folder, checkpoint):
    model = await open_model(str(folder), ModelOptions(device="cpu"), lambda progress: None)
    yield Seer(model, *checkpoint)
    await model.close()


async def test_a_prompt_has_the_processors_tokens_and_counting_it_encodes_nothing(seer):
    prompt = chat([seer.first, "What?"], "A lamp.", ["And\n", seer.second, seer.first])
    inputs, ours = processed(seer.checkpoint, prompt), seer.tokens(prompt)
    own = inputs["input_ids"][0].tolist()
    assert seer.model.info.sees and await seer.model.count(prompt) == len(own)
    assert [theirs if isinstance(one, Cell) else one for one, theirs in zip(ours, own, strict=True)] == own
    assert (seer.engine.vision.encoded_tiles, seer.engine.forward_passes) == (0, 0)


async def test_the_logits_are_right_after_a_picture_and_on_later_turns(seer):
    turns = [[KEEPER, seer.first, "What?"], "A lamp.", "Where?", KEEPER, [seer.second], "Stairs.", "When?"]
    for count in (1, 3, 5, 7):
        await seer.check(chat(*turns[:count]))
    assert seer.engine.vision.encoded_tiles == 2
    assert seer.engine.evaluated_tokens == await seer.model.count(chat(*turns))


async def test_a_second_question_does_not_read_the_picture_again(seer):
    await seer.check(chat([seer.first, f"What? {KEEPER}"]))
    before = seer.engine.evaluated_tokens
    await seer.check(again := chat([seer.first, "How many?"]))
    after_picture = next(count for count, token in enumerate(seer.tokens(again)[::-1]) if token < 0)
    assert seer.engine.evaluated_tokens - before <= after_picture


async def test_a_picture_after_other_text_is_read_again_but_not_encoded_again(seer):
    for words in ("Hello. ", KEEPER):
        await seer.check(chat([words, seer.first, "What?"]))
    assert seer.engine.vision.encoded_tiles == 1


async def test_two_pictures_of_one_size_and_name_are_not_taken_for_each_other(seer):
    prompts = [chat([replace(one, name="photo.png"), "What?"]) for one in (seer.first, seer.second)]
    for prompt in prompts:
        await seer.check(prompt)
    first, second = (own_logits(seer.checkpoint, prompt) for prompt in prompts)
    assert np.abs(first - second).max() > 0.2


async def test_a_batch_of_forks_other_pictures_and_plain_text_gets_the_right_logits(seer):
    await seer.check(
        chat([seer.first, "What?"]),
        chat(KEEPER),
        chat([seer.first, KEEPER]),
        chat([KEEPER, seer.second, seer.first, "Which?"]),
        chat([seer.second, "What?"], "A lamp.", KEEPER),
    )
    assert seer.engine.vision.encoded_tiles == 2


async def test_a_slot_is_never_cut_inside_a_picture_and_goes_on_rightly_from_any_cut(seer):
    engine, prompt = seer.engine, chat([seer.first, "Hello", seer.second, "What?"])
    whole = await seer.logits(prompt)
    tokens = seer.tokens(prompt)
    cells = [place for place, token in enumerate(tokens) if token < 0]
    for length in (cells[-1] + 2, cells[-3], cells[3]):
        await seer.logits(prompt)
        for slot in engine.slots:
            engine.truncate(slot, length)
            assert len(slot.tokens) not in cells or tokens[len(slot.tokens)].index == 0
        assert np.abs(await seer.logits(prompt) - whole).max() < 0.01


async def test_typed_signs_of_a_picture_stay_text(seer):
    typed = f"{FAMILIES[seer.family].placeholder} <image> <__media__> \ue000\ue003"
    tokens, vocabulary = seer.tokens(chat([typed, seer.first, typed])), seer.engine.vocabulary
    plain = b"".join(vocabulary.tokens[one] for one in tokens if one >= 0 and one not in vocabulary.special)
    assert plain.decode().count(typed) == 2
    assert len({one.tile for one in tokens if one < 0}) == 1


async def test_holes_work_right_after_a_picture(seer):
    """The repeat penalty and the search for a draft both look back as far as the cells."""
    prompt, sampling = chat([seer.first]), Sampling(temperature=0, repeat_penalty=1.3)
    text = await fill(seer.model, prompt=prompt, sampling=sampling, max_tokens=12, inspect=True)
    assert seer.first.digest[:8] in text.prompt and text.usage.generated_tokens
    assert (await fill(seer.model, regex("[xy]z"), prompt=prompt)).text in ("xz", "yz")
    scored = await seer.model.score(prompt, "x", ["a", "b"])
    own, (a, b) = (
        own_logits(seer.checkpoint, prompt),
        seer.engine.tokenize(["a"]) + seer.engine.tokenize(["b"]),
    )
    assert scored.probabilities["a"] == pytest.approx(1 / (1 + np.exp(own[b] - own[a])), abs=0.01)
    assert seer.engine.vision.encoded_tiles == 1


async def test_a_picture_is_read_while_its_question_is_typed(seer):
    await seer.model.read_ahead(chat([seer.first, "What i"]))
    assert seer.engine.vision.encoded_tiles == 1
    assert (
        await fill(seer.model, prompt=chat([seer.first, "What is it?"]), max_tokens=1)
    ).usage.evaluated_tokens < 25


async def test_pictures_past_the_context_are_refused_before_any_is_encoded(seer):
    with pytest.raises(ContextError):
        await fill(seer.model, prompt=chat([seer.first] * 30))
    assert seer.engine.vision.encoded_tiles == 0


async def test_a_dot_and_a_strip_are_read_and_a_thread_is_refused(seer):
    assert np.isfinite(await seer.logits(chat([noise(0, (1, 1)), noise(0, (400, 2))]))).all()
    with pytest.raises(ModelError, match="over 200 times as long"):
        await seer.model.count(chat([noise(0, (1, 60_000))]))


async def test_a_read_that_was_stopped_within_a_picture_is_taken_up_or_dropped(seer):
    engine, prompt = seer.engine, chat([seer.first, "What?"])
    tokens = seer.tokens(prompt)
    for later in (prompt, chat([seer.second, "What?"])):
        slot = engine.new()
        while not any(token < 0 for token in slot.tokens):
            start = len(slot.tokens)
            engine.step([Feed(slot, tokens[start : start + feed_size(tokens, start, 9)], 0)])
        await seer.check(later)


async def test_chats_that_do_not_fit_together_take_turns(seer):
    prompts = [chat([f"{n} {KEEPER * 4}", seer.first, KEEPER, seer.second, "What?"]) for n in range(4)]
    assert sum(map(len, map(seer.tokens, prompts))) > seer.engine.context
    await seer.check(*prompts)
    await seer.check(
        *(replace(one, messages=one.messages + chat("", "A", "B").messages[1:]) for one in prompts)
    )
