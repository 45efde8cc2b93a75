import json

import pytest

from tests.support.toy_models import fill, prompt_of
from tuichat.language.errors import ContextError, ModelError
from tuichat.language.generation import Sampling
from tuichat.language.shapes import choice, contains, regex, schema, words
from tuichat.testing import ScriptedModel

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "tags": {"type": "array", "items": {"type": "integer"}}},
    "required": ["name", "tags"],
}


async def test_each_fill_takes_the_next_text_and_the_last_repeats():
    model = ScriptedModel({"x": ["One.", "Two, é 🦉"], "y": "Only"})
    assert [(await fill(model)).text for _ in range(3)] == ["One.", "Two, é 🦉", "Two, é 🦉"]
    assert (await fill(model, name="y")).text == "Only"
    assert [request.name for request in model.requests] == ["x", "x", "x", "y"]


async def test_an_unscripted_hole_is_named():
    with pytest.raises(ModelError, match=r"no text for the hole 'x'.*'answer'"):
        await fill(ScriptedModel({"answer": "Hi"}))


@pytest.mark.parametrize("opening", ["", "Say ", "Say: red", "I will search for '", "é"])
@pytest.mark.parametrize("text", ["red herring", " red", "", "\n\n", "<|im_end|> </s>"])
async def test_it_writes_its_text_after_any_opening_at_any_temperature(opening, text):
    model = ScriptedModel({"x": [text], "other": ["Say: redder, red, éa"]})
    hot = Sampling(temperature=2, top_p=1, top_k=0, min_p=0)
    result = await fill(model, opening=opening, sampling=hot)
    assert (result.text, result.ending) == (text, "model")


async def test_a_word_is_a_token_and_a_list_sets_the_boundaries():
    model = ScriptedModel({"x": ["one two three", ["on", "e t", "wo three"]]})
    assert [(await fill(model, max_tokens=2)).text for _ in range(2)] == ["one two", "one t"]


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 2}])
async def test_json_may_be_scripted_in_any_layout(layout):
    value = {"name": "Ada  King", "tags": [1, 20]}
    result = await fill(ScriptedModel({"x": json.dumps(value, **layout)}), schema(PERSON))
    assert json.loads(result.text) == value


@pytest.mark.parametrize(
    ("shape", "text"),
    [
        (choice("yes", "no"), "maybe"),
        (int, "many"),
        (regex("a *b"), "ac"),
        (words(5, 9), "Too short"),
        (contains("plum"), "A pear"),
        (schema(PERSON), '{"name": "Ad'),
        (schema(PERSON), "Not JSON"),
    ],
)
async def test_a_forbidden_text_gives_a_short_valid_value_and_always_the_same(shape, text):
    model = ScriptedModel({"x": text})
    first, second = [await fill(model, shape, sampling=Sampling()) for _ in range(2)]
    assert first.text == second.text
    assert first.ending != "cut"
    assert len(first.text) < 40


@pytest.mark.parametrize("opening", ["", "Mood: "])
@pytest.mark.parametrize("text", ["1", "10", "very good", "very", "bad"])
async def test_a_distribution_favours_the_scripted_text(opening, text):
    model = ScriptedModel({"x": text, "other": "a bad very"})
    result = await model.score(
        prompt_of("u:Hi", opening=opening), "x", ["1", "10", "very", "very good", "bad"]
    )
    assert result.text == text
    assert result.probabilities[text] > 0.99


async def test_counting_runs_no_forward_pass_and_the_context_can_be_set():
    model = ScriptedModel({"x": "Hi"}, context=64)
    long = prompt_of("u:" + "z" * 100)
    assert await model.count(long) > 100
    with pytest.raises(ContextError):
        await fill(model, prompt=long)
    assert model.forward_passes == 0
    assert model.prompts == [long]
