import json

import pytest

from tests.support.toy_models import END, fill, prompt_of, random_model, table_model
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.shapes import choice, integer, schema
from tuichat.testing import ScriptedModel

FLAGS = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}},
    "required": ["a", "b"],
}


async def exhaust(model, shape, rounds, **options):
    rejected = ()
    for _ in range(rounds):
        rejected += ((await fill(model, shape, rejected=rejected, **options)).text,)
    return rejected


@pytest.mark.parametrize(
    ("shape", "text", "values"),
    [
        (choice("carpet", "carport", "car"), "carpet", 3),
        (choice("1", "10", "100"), "10", 3),
        (integer(7, 10), "10", 4),
        (schema(FLAGS), '{"a": true, "b": true}', 4),
    ],
)
async def test_a_model_that_is_sure_gives_every_value_once_and_then_raises(shape, text, values):
    model = ScriptedModel({"x": text})
    rejected = await exhaust(model, shape, values)
    assert len(set(map(shape.normalize, rejected))) == values
    assert all(map(shape.accepts, rejected))
    with pytest.raises(ConstraintError, match="no value but those that failed"):
        await fill(model, shape, rejected=rejected)


@pytest.mark.parametrize("options", [{}, {"stop": (".", "\n")}, {"max_tokens": 2}, {"inspect": True}])
async def test_free_text_differs_each_time_at_temperature_zero(options):
    for model in (
        ScriptedModel({"x": "I am sure.\nVery."}),
        random_model(["on", " and"], spread=30, end_bonus=50),
    ):
        assert len(set(await exhaust(model, str, 5, **options))) == 5


async def test_a_refill_changes_the_choice_of_which_the_model_was_least_sure():
    table = {
        "{": {'"': 1},
        '{"a":': {" true": 1 - 1e-9, " false": 1e-9},
        '{"a": true, "b":': {" true": 1 - 1e-4, " false": 1e-4},
    }
    _, second = await exhaust(table_model(table), schema(FLAGS), 2)
    assert json.loads(second) == {"a": True, "b": False}


@pytest.mark.parametrize(("odds", "is_marked"), [(1e-4, True), (0.03, False)])
async def test_a_second_choice_that_the_model_hardly_wanted_is_marked(odds, is_marked):
    model = table_model({"": {"red": 1 - odds, "blue": odds}})
    result = await fill(model, choice("red", "blue"), rejected=("red",))
    assert (result.text, bool(result.overrides)) == ("blue", is_marked)


async def test_a_scripted_refill_may_share_its_start_with_the_rejected_text():
    model = ScriptedModel({"x": ["code 12", "code 13", "code 1"]})
    assert await exhaust(model, str, 3) == ("code 12", "code 13", "code 1")


async def score(model, *options, opening=""):
    return await model.score(prompt_of("u:Hi", opening=opening), "x", options)


async def test_whole_options_are_compared():
    table = {"": {"car": 0.6, "vehicle": 0.3, END: 0.1}, "car": {"pet": 0.001, END: 0.999}}
    result = await score(table_model(table), "carpet", "vehicle")
    assert (result.text, result.ending) == ("vehicle", "scored")
    assert result.probabilities == pytest.approx(
        {"carpet": 0.0006 / 0.3006, "vehicle": 0.3 / 0.3006}, rel=1e-4
    )


async def test_an_option_gets_none_of_the_probability_of_a_longer_one():
    table = {"": {"1": 0.9, "2": 0.1}, "1": {"0": 0.8, ".": 0.2}, "10": {"0": 0.25, END: 0.75}}
    result = await score(table_model(table), "1", "10", "100", "2")
    assert result.probabilities == pytest.approx({"1": 0.18, "10": 0.54, "100": 0.18, "2": 0.1}, rel=1e-4)


async def test_a_token_that_runs_past_a_longer_option_or_stops_short_of_it_leads_on():
    table = {"": {"car": 0.8, "bus": 0.2}, "car": {"p": 0.125, "pets": 0.125, "pa": 0.25, END: 0.5}}
    result = await score(table_model(table), "car", "carpet", "carpets", "bus")
    assert result.probabilities["car"] / result.probabilities["bus"] == pytest.approx(3, rel=1e-4)


async def test_thousands_of_options_are_not_compared_with_each_other():
    compared = 0

    class Option(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            nonlocal compared
            compared += 1
            return str.__eq__(self, other)

        def __ne__(self, other):
            return not self == other

    result = await score(random_model(), *map(Option, range(8_000)))
    assert len(result.probabilities) == 8_000 and sum(result.probabilities.values()) == pytest.approx(1)
    assert compared < 8_000 and result.usage.evaluated_tokens < result.usage.prompt_tokens + 1_000


async def test_options_are_scored_with_the_space_before_them():
    table = {"Colour:": {" blue": 0.75, " red": 0.25}, "Colour: ": {"red": 1}}
    result = await score(table_model(table), "red", "blue", opening="Colour: ")
    assert result.probabilities == pytest.approx({"red": 0.25, "blue": 0.75})


async def test_the_prompt_and_shared_starts_are_read_once():
    result = await score(random_model(), "abcx", "abcy", "abd", "z")
    assert result.usage.evaluated_tokens == result.usage.prompt_tokens + len("abc")
    assert sum(result.probabilities.values()) == pytest.approx(1)


async def test_long_options_score_the_same_in_any_order():
    options = ["ab" * 40, "ab" * 39 + "c", "b" * 79]
    forwards, backwards = [
        await score(random_model(spread=0.1), *order) for order in (options, options[::-1])
    ]
    assert forwards.probabilities == pytest.approx(backwards.probabilities)


async def test_an_option_that_does_not_fit_is_refused():
    with pytest.raises(ContextError):
        await score(random_model(context=64), "a", "b" * 64)
