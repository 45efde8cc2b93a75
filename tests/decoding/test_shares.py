"""The inspector's bars for a choice, against odds that are known."""

from typing import Literal

import pytest

from tests.support.toy_models import END, fill, table_model
from tuichat import choice
from tuichat.language.shapes import as_shape
from tuichat.ui.layout.options import option_odds

LABEL = "It is "


async def odds_of(shape, table, opening=""):
    result = await fill(table_model(table), shape, opening=opening, inspect=True)
    odds = option_odds(list(dict.fromkeys(as_shape(shape).options.values())), result.tokens)
    return result.text, {option: (round(own.least, 3), round(own.most, 3)) for option, own in odds.items()}


@pytest.mark.parametrize("shape", [choice("yes", "no", "theft"), Literal["yes", "no", "theft"]])
async def test_spellings_of_an_option_add_up_and_other_words_count_for_none(shape):
    table = {LABEL.strip(): {" Well": 0.5, " yes": 0.3, " Yes": 0.1, " no": 0.1}}
    assert await odds_of(shape, table, LABEL) == (
        "yes",
        {"yes": (0.8, 0.8), "no": (0.2, 0.2), "theft": (0, 0)},
    )


async def test_options_that_share_a_token_divide_it_if_it_was_taken_and_else_get_a_range():
    table = {"": {"card": 0.6, "top": 0.4}, "card": {" lost": 0.75, " fee": 0.25}}
    _, odds = await odds_of(choice("card lost", "card fee", "top up", "top off"), table)
    assert odds == {
        "card lost": (0.45, 0.45),
        "card fee": (0.15, 0.15),
        "top up": (0, 0.4),
        "top off": (0, 0.4),
    }


async def test_an_option_that_begins_another_gets_the_odds_of_ending():
    table = {"": {"tea": 1}, "tea": {END: 0.5, ".": 0.2, " cake": 0.3}}
    assert await odds_of(choice("tea", "tea cake"), table) == (
        "tea",
        {"tea": (0.7, 0.7), "tea cake": (0.3, 0.3)},
    )


async def test_the_words_for_a_truth_count_for_it():
    _, odds = await odds_of(bool, {"": {"Yes": 0.5, "true": 0.2, "No": 0.3}})
    assert odds == {"true": (0.7, 0.7), "false": (0.3, 0.3)}


async def test_other_shapes_have_no_bars():
    assert await odds_of(int, {"": {"7": 1}}) == ("7", {})


async def test_part_of_a_word_in_another_case_gives_a_range():
    _, odds = await odds_of(choice("status", "refund"), {"": {"status": 0.6, "Ref": 0.4}})
    assert odds == {"status": (0.6, 0.6), "refund": (0, 0.4)}
