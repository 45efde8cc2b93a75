"""Counts of passes and of evaluated tokens. What saves work never changes the text."""

import itertools
from random import Random

import numpy as np
import pytest

from tests.support.templates import TEMPLATES
from tests.support.toy_models import END, fill, last_read, prompt_of, random_model, table_model, turn_of
from tuichat.decoding.prompt.encoding import reuse_tokens
from tuichat.language.generation import Sampling, Span
from tuichat.language.shapes import regex, schema
from tuichat.models.local import LocalModel
from tuichat.testing import ScriptedModel
from tuichat.testing.toy import ToyEngine

WORDS = [" the", " cat", " sat", "ing", '{"', '":', '",', '"}', ' "', ". "]
ROWS = {
    "type": "array",
    "items": {"type": "object", "properties": {"kind": {"enum": ["cat", "dog"]}}, "required": ["kind"]},
    "minItems": 6,
}
PASSAGE = "".join(Random(0).choices("abcdefghijklmnopqrstuvwxyz ", k=200))


def reciting(text, **options):
    def predict(read):
        logits = np.zeros(engine.vocabulary.size, np.float32)
        following = text.encode()[len(turn_of(read)) :]
        logits[following[0] if following else engine.control_tokens[END]] = 30
        return logits

    engine = ToyEngine(predict, **options)
    return LocalModel(engine, "reciting")


@pytest.mark.parametrize(
    "shape", [str, regex("([a-z ]{1,4}, and then )+"), schema(ROWS)], ids=["text", "regex", "json"]
)
async def test_drafts_change_nothing_but_the_number_of_passes(shape):
    drafting, plain = (
        random_model(WORDS, memory=2, spread=6, speculates=speculates) for speculates in (True, False)
    )
    for seed, temperature in itertools.product(range(6), [0, 1]):
        options = {
            "prompt": prompt_of(f"u:{seed}", opening="ab"[: seed % 3] + str(seed)),
            "sampling": Sampling(temperature, seed=seed, repeat_penalty=1 + seed % 2 / 10),
            "max_tokens": 120,
            "inspect": True,
            "on_limit": "close",
        }
        fast, slow = await fill(drafting, shape, **options), await fill(plain, shape, **options)
        assert (fast.spans, fast.ending, fast.tokens) == (slow.spans, slow.ending, slow.tokens)
    assert drafting.engine.forward_passes < 0.9 * plain.engine.forward_passes


async def test_an_answer_that_copies_takes_several_tokens_a_pass():
    result = await fill(reciting(PASSAGE), prompt=prompt_of(f"u:Repeat: {PASSAGE}"))
    assert result.text == PASSAGE
    assert result.usage.forward_passes < len(PASSAGE) / 4


async def test_the_quote_that_opens_a_string_shares_a_pass_with_the_forced_text_before_it():
    table = {'{"a":': {' "': 0.9, ' "(': 0.05, ' "-': 0.05}, '{"a": "': {"x": 1}, '{"a": "x': {'"}': 1}}
    shape = schema({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]})
    result = await fill(table_model(table), shape)
    assert result.spans == (Span('{"a":', "forced"), Span(' "x"}'))
    assert result.usage.forward_passes == 2


async def test_drafts_back_off_when_they_miss():
    # After each "abc" comes a letter that it never had before.
    teasing = "".join(
        f"abc{letter}" for letter in "defghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    )
    for text, most_wasted in ((PASSAGE, 5), (teasing, teasing.count("abc") / 3)):
        usage = (await fill(reciting(text))).usage
        assert usage.evaluated_tokens - usage.prompt_tokens - len(text) <= most_wasted


async def test_an_engine_that_cannot_truncate_gets_no_drafts():
    result = await fill(reciting(PASSAGE, can_truncate=False), prompt=prompt_of(f"u:{PASSAGE[:50]}!"))
    assert result.usage.evaluated_tokens == result.usage.prompt_tokens + len(PASSAGE)


async def test_drafts_stay_inside_the_context():
    prompt = prompt_of(f"u:{PASSAGE}")
    size = await reciting("").count(prompt)
    for room in range(20, 30):
        model = reciting(PASSAGE, context=size + room)
        assert (await fill(model, prompt=prompt)).text == PASSAGE[:room]
        assert len(last_read(model)) == size + room


@pytest.mark.parametrize("template", ["plain", "alternates", "has no cue", "none"])
async def test_turn_fifty_evaluates_only_its_new_tokens_though_the_model_splits_its_text_oddly(template):
    odd = ["Wh", "at", " a", " ", "fine", " day", *", and so on."]
    script = {"thought": [odd], "answer": [odd], "words": "What a fine day and so on"}
    model, messages, size = ScriptedModel(script, template=TEMPLATES[template]), ["s:Be kind."], 0
    for turn in range(50):
        messages.append(f"u:Question {turn}")
        thought = await fill(model, name="thought", prompt=prompt_of(*messages, opening="I think: "))
        opening = f"I think: {thought.text}\nI say: "
        answer = await fill(model, name="answer", prompt=prompt_of(*messages, opening=opening))
        messages.append(f"a:{opening}{answer.text}")
        usage, before, size = thought.usage.then(answer.usage), size, len(last_read(model))
        assert usage.evaluated_tokens <= size - before + 8
        assert usage.prompt_tokens + answer.usage.generated_tokens == pytest.approx(size, abs=2)


@pytest.mark.parametrize("can_truncate", [True, False])
async def test_a_template_that_rewrites_history_never_costs_more_than_the_last_reply(can_truncate):
    model = random_model(template=TEMPLATES["rewrites history"], can_truncate=can_truncate)
    messages, size = [], 0
    for turn in range(5):
        messages.append(f"u:Question {turn}")
        result = await fill(model, regex("[a-z]{30}"), prompt=prompt_of(*messages))
        messages.append(f"a:{result.text}")
        before, size = size, result.usage.prompt_tokens
    assert result.usage.evaluated_tokens <= size - before + 30 + (8 if can_truncate else 20)  # and the cue
    assert result.prompt.count("<think>") == 1


def test_reusing_tokens_keeps_the_text_and_as_much_as_it_can_of_the_earlier_tokens():
    random, engine = Random(3), ToyEngine(None, [b"aa", b"ab", b"ba", b"aba", b"bbb"])
    vocabulary, control = engine.vocabulary, engine.control_tokens[END]

    def spell(tokens):
        return b"".join(b"|" if token == control else vocabulary.tokens[token] for token in tokens)

    for _ in range(300):
        earlier = random.choices([97, 98, *range(256, 261), control], k=random.randrange(80))
        kept = random.randint(0, len(earlier))
        text = spell(earlier[:kept]).decode() + random.choice(["!", "|", "!ab", "!</s>"])
        tokens = engine.tokenize(
            [control if part == "|" else part for part in text.replace("|", "\0|\0").split("\0")]
        )
        respelled = reuse_tokens(tokens, earlier, vocabulary)
        assert spell(respelled) == spell(tokens)
        assert respelled[:kept] == earlier[:kept]
    assert reuse_tokens(engine.tokenize([END]), [control], vocabulary) == list(END.encode())


async def test_a_chat_is_tokenized_once(monkeypatch):
    model, seen = ScriptedModel({"x": "Hi"}), []
    tokenize = model.engine.tokenize
    monkeypatch.setattr(model.engine, "tokenize", lambda pieces: seen.extend(pieces) or tokenize(pieces))
    for prompt in (prompt_of("u:First"), prompt_of("u:First", "a:Hi", "u:Second")):
        assert await model.count(prompt) == (await fill(model, prompt=prompt)).usage.prompt_tokens
    assert (seen.count("user\nFirst"), seen.count("user\nSecond")) == (1, 1)


@pytest.mark.parametrize("template", ["plain", "alternates", "trims", "none"])
async def test_reading_ahead_leaves_only_the_last_word_and_the_cue_and_reads_nothing_twice(template):
    message = "Is the cat sitting on the mat, or  is it not sitting"
    model, fresh = (random_model(WORDS, template=TEMPLATES[template]) for _ in range(2))
    for size in range(len(message) + 1):
        await model.read_ahead(prompt_of("s:Be kind.", f"u:{message[:size]}"))
    ahead, prompt = model.engine.evaluated_tokens, prompt_of("s:Be kind.", f"u:{message}")
    result, expected = [await fill(one, prompt=prompt, max_tokens=3) for one in (model, fresh)]
    assert result.text == expected.text
    assert ahead + result.usage.evaluated_tokens == expected.usage.evaluated_tokens
    assert ahead >= len(model.engine.tokenize(["Be kind. Is the cat sitting on the mat, or  is it not"]))


async def test_reading_ahead_skips_a_message_that_is_too_long():
    model = random_model(context=64)
    await model.read_ahead(prompt_of("u:" + "long " * 20))
    assert model.engine.forward_passes == 0


async def test_the_way_that_one_chat_split_its_text_reaches_no_other_chat():
    model = ScriptedModel({"odd": [["f", "i", "ne"]], "whole": "fine", "x": "."})

    async def tokens_of_second_turn(chat):
        await fill(model, prompt=prompt_of("u:Hi", "a:fine", "u:And?", chat=chat))
        return [model.engine.vocabulary.tokens[token] for token in last_read(model)]

    await fill(model, name="whole", prompt=prompt_of("u:Hi", chat="second"))
    await fill(model, name="odd", prompt=prompt_of("u:Hi", chat="first"))
    assert b"fine" in await tokens_of_second_turn("second")
    assert b"fine" in await tokens_of_second_turn("new")
    assert b"fine" not in await tokens_of_second_turn("first")


async def test_side_questions_do_not_make_a_chat_forget_how_it_split_its_text():
    model = ScriptedModel({"odd": [["f", "i", "ne", *" and so on" * 5]], "x": "fine"})
    first = await fill(model, name="odd", prompt=prompt_of("u:Hi"))
    for number in range(20):
        await fill(model, prompt=prompt_of(f"s:{number} is the number"))
    later = await fill(model, prompt=prompt_of("u:Hi", f"a:{first.text}", "u:And?"))
    assert later.usage.evaluated_tokens < 30
