import json

import pytest

from benchmarks.accuracy import scoring, sets
from benchmarks.accuracy.paired import compare, mcnemar, permutation
from benchmarks.accuracy.scoring import Score, f1
from benchmarks.peers.jobs import job

RIGHT, WRONG = Score(1), Score(0)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("48,500 people", 48500),
        ("48, I think", 48),
        ("It is $1,299.50.", 1299.5),
        ("-3", -3),
        ("9 - 2 is 7", 7),
    ],
)
def test_the_last_number_counts(text, answer):
    assert scoring.number(answer, text) == RIGHT
    assert scoring.number(answer + 1, text) == scoring.number(answer, "No idea") == WRONG


def test_the_first_whole_label_counts_in_any_spelling():
    labels = ["top up", "top up failed", "age limit"]
    assert scoring.intent("top up failed", labels, "It is **Top_Up_Failed**, not age limit.") == RIGHT
    assert scoring.intent("top up", labels, "top up failed") == WRONG
    assert scoring.intent("age limit", labels, "storage limit") == WRONG


def test_slots_are_counted_without_empty_or_unknown_fields():
    answer, names = {"city": "New York", "time": "noon", "state": "NY"}, ["city", "time", "state", "country"]
    text = (
        'Sure {so}:\n```json\n{"city": "new york", "time": "12", "state": null, "country": "", "x": "y"}\n```'
    )
    assert scoring.slots(answer, names, text) == Score(1, 2, 3)
    assert scoring.slots(answer, names, '{"city": "New Y') == Score(0, 0, 3)
    assert scoring.slots(answer, names, '{"slots": [{"city": "New York"}]}') == Score(1, 1, 3)
    assert f1([Score(1, 2, 3), Score(0, 0, 3)]) == 0.25


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ({"name": "new-york", "size": [{"low": 1.0}]}, RIGHT),
        ({"name": "NYC", "size": [{"low": 1}], "unit": "km"}, RIGHT),
        ({"name": "plan", "arguments": {"name": "NYC", "size": [{"low": 1}], "unit": None}}, RIGHT),
        ({"name": "NYC", "size": [{"low": 1}], "unit": "miles"}, WRONG),
        ({"name": "NYC", "size": [{"low": True}]}, WRONG),
        ({"name": "NYC", "size": [{"low": 1, "high": 2}]}, WRONG),
        ({"name": "NYC", "size": []}, WRONG),
        ({"name": "NYC"}, WRONG),
        ("no object", WRONG),
    ],
)
def test_every_argument_must_have_an_allowed_value(reply, score):
    answer = {"name": ["New York", "NYC"], "size": [[{"low": [1]}]], "unit": ["", "km"]}
    assert scoring.arguments(answer, list(answer), json.dumps(reply)) == score


def test_mcnemar_is_exact_and_two_sided():
    assert [mcnemar(*rows) for rows in [(0, 0), (3, 3), (5, 0), (0, 6), (9, 1)]] == [
        1,
        1,
        1 / 16,
        1 / 32,
        22 / 1024,
    ]
    assert compare([RIGHT] * 7 + [WRONG], [WRONG] * 6 + [RIGHT, WRONG]) == (6, 0, 1 / 32)


def test_the_permutation_test_agrees_with_exact_chances():
    nine_to_one = permutation([RIGHT] * 9 + [WRONG], [WRONG] * 9 + [RIGHT])
    assert nine_to_one == pytest.approx(mcnemar(9, 1), abs=0.004)
    full, half = [Score(2, 2, 2)] * 4, [Score(1, 1, 2)] * 4
    assert compare(half, full) == (0, 4, pytest.approx(2 / 2**4, abs=0.01))
    assert compare(half, half) == (0, 0, 1)


def test_the_split_is_fixed_disjoint_and_spread_over_groups():
    rows = [sets.Row(str(n), job("", "", 1), n, scoring.number, group=str(n // 8)) for n in range(40)]
    parts = sets.split(rows)
    assert parts == sets.split(reversed(rows))
    assert len(parts["tune"]) == 10
    assert sorted(row.answer for row in parts["tune"] + parts["test"]) == list(range(40))
    assert [len({row.group for row in part[:5]}) for part in parts.values()] == [5, 5]


def test_a_missing_set_names_its_file_and_the_option(tmp_path):
    with pytest.raises(SystemExit, match=r"svamp\.jsonl is missing.*--data"):
        sets.load("numbers", tmp_path, "test")
