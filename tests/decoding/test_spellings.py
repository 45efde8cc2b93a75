"""A model writes a fitting value in its own way, and the script gets that value or an error."""

import json
import re
from datetime import date
from decimal import Decimal
from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.toy_models import END, fill, last_read, table_model
from tuichat import (
    Chat,
    answer,
    assistant,
    call,
    choice,
    hole,
    integer,
    listen,
    number,
    quote,
    regex,
    schema,
    tool,
)
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Override
from tuichat.language.shapes import as_shape
from tuichat.testing import ScriptedModel


async def value_of(shape, written, opening="", after="", **options):
    async def bot():
        yield listen()
        yield assistant(opening, hole("x", shape, **options), after)

    async with Chat(bot, model=ScriptedModel({"x": written})) as chat:
        await chat.send("Hi")
        return chat.last.holes["x"]


def record(required=True, **properties):
    listed = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return schema({"type": "object", "properties": listed, "required": list(listed) * required})


class Dose(BaseModel):
    grams: float = Field(gt=0, le=1)
    price: Decimal
    name: str


@pytest.mark.parametrize(
    ("shape", "written", "value"),
    [
        (int, "48,500 people", 48500),
        (int, "48, I think", 48),
        (int, "48.", 48),
        (int, "660 / 15 = 44.", 44),
        (int, "(12 - 15) + 14 = -3 + 14 = 11", 11),
        (float, "$1,200 x 1.5 = $1,800", 1800.0),
        (int, "660 divided by 15 equals 44.", 44),
        (int, "12 - 15 = -3\n-3 + 14 = 11", 11),
        (int, "12 - 2 = 10\n2 were left", 10),
        (int, "3 times a day", 3),
        (float, "**-2.5** degrees", -2.5),
        (int, "12万", 120000),
        (int, "1.5 億人", 150000000),
        (int, [[b"1", b"2", *(bytes([byte]) for byte in "万".encode())]], 120000),
        (int, "12人", 12),
        (int, "１，２００", 1200),
        (float, "٣٫٥", 3.5),
        (int, "१२", 12),
        (int, "5 below the limit", 5),
        (int, "5 milliseconds", 5),
        (int, "10-20 people", 10),
        (int, "3 - a prime", 3),
        (int, "1 200 000", 1200000),
        (int, "12,34,567", 1234567),
        (int, "2.5 million people", 2500000),
        (int, "2 lakh", 200000),
        (int, "5-million", 5000000),
        (int, "minus 5 degrees", -5),
        (int, "Negative 5", -5),
        (int, "2^10 = 1024", 1024),
        (int, "3 and a dog", 3),
        (float, "1.8 m", 1.8),
        (int, "5 miles", 5),
        (int, "5km", 5),
        (int, " **+7**", 7),
        (int, "−3", -3),
        (int, "4.00", 4),
        (int, "1e3", 1000),
        (integer(1, 12), "05", 5),
        (integer(1, 5), "4/5", 4),
        (integer(0, 99_999), "48,500", 48500),
        (float, "$1,299.50", 1299.5),
        (float, "1.299,50 €", 1299.5),
        (float, ".5", 0.5),
        (float, "6.02 x 10^23", 6.02e23),
        (number(0, 1), "2.5e-7", 2.5e-7),
        (Literal[10, 1000], "1,000", 1000),
        (bool, "Yes, it is", True),
        (bool, "NO", False),
        (bool, " True", True),
        (int | None, "N/A", None),
        (int | None, "None.", None),
        (bool | None, "none", None),
        (bool | None, "N/A", None),
        (Literal["North"] | None, [["No", "ne"]], None),
        (choice("refund", "Return"), [["R", "efund"]], "refund"),
        (choice("Refund", "repair"), [["re", "fund"]], "Refund"),
        (Literal["north", "south"] | None, "n/a", None),
        (Literal["north", "south"] | None, "north", "north"),
        (bool | None, "no", False),
        (choice("yes", "no"), "No", "no"),
        (choice("card", "card_arrival"), '"Card arrival"', "card_arrival"),
        (choice("card", "card_arrival"), "card.", "card"),
        (choice("US", "us"), " us", "us"),
        (regex(r"\d{5}"), " 90210", "90210"),
        (regex(r"\d+"), "48 people", "48"),
        (quote("Maria lives in Lisbon now"), '"Lisbon"', "Lisbon"),
    ],
    ids=str,
)
async def test_a_bare_value(shape, written, value):
    got = await value_of(shape, written)
    assert (got, type(got)) == (value, type(value))


async def test_a_number_ends_at_an_operator_that_the_script_goes_on_with():
    assert await value_of(int, "2 + 3 = 5", after=" + ") == 2
    assert await value_of(int, "12/25", after="/") == 12
    assert await value_of(int, "2^10", after="^") == 2


@pytest.mark.parametrize(
    "written",
    [
        "First take the 20 pounds. Then subtract.",
        "Take 17 from 20.",
        "It holds 900. Its record is 870.",
        "It is not 5.",
        "The text does not say how many came in 2019.",
        "The result of 24 - 21 is 3.",
    ],
)
async def test_no_number_is_picked_from_a_sentence(written):
    result = await fill(ScriptedModel({"x": written}), int)
    assert result.overrides and result.text not in re.findall("[0-9]+", written)


async def test_a_value_after_healed_text():
    assert await value_of(float, "1,299.50", "It costs $") == 1299.5
    assert await value_of(choice("red", "blue"), "Blue", "Colour: ") == "blue"
    assert await value_of(float, "4. Next", max_tokens=1) == 4


@pytest.mark.parametrize(
    ("shape", "written"),
    [
        (int, "4.5"),
        (int, "1,5"),
        (int, "1.000"),
        (float, "1/2"),
        (float, "3½"),
        (float, "3 and a half"),
        (int, "10^6"),
        (int, "0x1F"),
        (int, "3 dozen"),
        (int, "$5m"),
        (int, "2B"),
        (int, "5m"),
        (float, "2.5m users"),
        (int, "5 below zero"),
        (int, "5 degrees below zero"),
        (int, "5 millions"),
        (float, "3 hundredths"),
        (int, "3 Millionen"),
        (int, "12 mil"),
        (int, "12 тыс. человек"),
        (int, "3千"),
        (int, "1万2000"),
        (int, "1万五"),
        (int, "12만"),
        (float, "2⅛"),
        (int, "2⁴"),
        (list[int], "[100 200]"),
        (int, "5 hundred thousand"),
        (int, "2 million 500 thousand"),
        (list[int], "[2**10]"),
        (int, "24 / 4 ="),
        (integer(1, 5), "45"),
        (integer(10, 99), "7"),
        (integer(0, None), "-3"),
        (Literal[1, 2], "12"),
        (record(n="integer", m="integer"), '{"n": 4.5, "m": 1}'),
        (record(n="number", m="integer"), '{"n": 4,5, "m": 1}'),
        (record(n={"type": "integer", "minimum": 1, "maximum": 5}, m="integer"), '{"n": 10, "m": 1}'),
        (list[int], "[1, 2.5]"),
        (list[int], "[1,000, 2,500]"),
    ],
    ids=str,
)
async def test_a_number_that_cannot_fit_is_an_error(shape, written):
    with pytest.raises(ConstraintError, match=r"4 tries.*wrote the number"):
        await value_of(shape, written)


async def test_a_number_that_cannot_fit_is_refilled_first():
    assert await value_of(int, ["4.5", "5"]) == 5


@pytest.mark.parametrize(
    ("shape", "written", "value"),
    [
        (record(n="integer", s="string"), '{"n": 48,500, "s": "x"}', {"n": 48500, "s": "x"}),
        (record(s="string", n="number"), '{"s": "x", "n": 1,299.50}', {"s": "x", "n": 1299.5}),
        (record(n="number", s="string"), '{"n": "$1,299.50", "s": "x"}', {"n": 1299.5, "s": "x"}),
        (record(n="integer", m="integer"), '{"n":4.0,"m":1e3}', {"n": 4, "m": 1000}),
        (list[int], "[48,500]", [48, 500]),
        (record(n="integer", m="integer"), '{"n": 12万, "m": 1}', {"n": 120000, "m": 1}),
        (list[int | None], '["N/A", 1, "", "unknown"]', [None, 1, None, None]),
        (list[bool], '["yes", "False"]', [True, False]),
        (list[Literal["new", "old"] | None], '["none", "old", "Not specified"]', [None, "old", None]),
        (
            list[Annotated[str, quote("No trip to Oslo")] | None],
            '["N/A", "", "No trip"]',
            [None, None, "No trip"],
        ),
        (list[str | None], '["None", None]', ["None", None]),
        (dict[str, int], '{\n  "Ann": 30,\n  "Bob": 25,\n}', {"Ann": 30, "Bob": 25}),
        (record(False, a="integer", b="string"), '{"a": 1,}', {"a": 1}),
        (list[list[str]], '[["a", ], ["b"],]', [["a"], ["b"]]),
        (
            record(a="boolean", b={"type": ["null", "string"]}, c="string"),
            '{"a": True, "b": None, "c": "x"}',
            {"a": True, "b": None, "c": "x"},
        ),
        (
            record(False, last="integer", first="integer"),
            '{"first": 10, "last": 25}',
            {"first": 10, "last": 25},
        ),
        (record(False, a="string", b="string"), '{"a": null, "b": "x"}', {"b": "x"}),
        (
            record(False, first_name="string", firsts="string"),
            '{"first Name": "Al"}',
            {"first_name": "Al"},
        ),
        (record(a={"enum": ["high", "low"]}, b="string"), '{"a": "High", "b": "x"}', {"a": "high", "b": "x"}),
        (
            record(a={"enum": ["Josh", "José"]}, b="string"),
            r'{"a": "Jos\u00e9", "b": "x"}',
            {"a": "José", "b": "x"},
        ),
        (
            record(a={"enum": ["x", "🦉"]}, b="string"),
            r'{"a": "\ud83e\udd89", "b": "y"}',
            {"a": "🦉", "b": "y"},
        ),
        (list[str], r'["Jos\u00e9", "\ud83e\udd89\/\u0041"]', ["José", "🦉/A"]),
        (list[str], ' ["one\ntwo"]', ["one\ntwo"]),
        (Dose, '{"grams": 2.5e-7, "price": 19.90, "name": "x"}', Dose(grams=2.5e-7, price="19.90", name="x")),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_json(shape, written, value):
    assert repr(await value_of(shape, written)) == repr(value)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"indent": 2},
        {"indent": 4},
        {"indent": "\t"},
        {"separators": (",", ":")},
        {"separators": (" , ", " : ")},
    ],
    ids=str,
)
async def test_any_layout_and_order_of_optional_keys(layout):
    inner = {
        "properties": {"n": {"type": "integer"}, "tags": {"items": {"type": "string"}}},
        "required": ["n"],
    }
    listed = {
        "a": {"type": "string"},
        "b": inner,
        "c": {"type": "array", "items": inner},
        "d": {"type": "number"},
    }
    shape, random = schema({"properties": listed, "required": ["b"]}), Random(1)
    parts = {
        "a": 'é "x"',
        "b": {"tags": [], "n": 12},
        "c": [{"n": 1}, {"n": 2, "tags": ["p", "q"]}],
        "d": -0.5,
    }
    for _ in range(4):
        value = {key: parts[key] for key in [*random.sample("abcd", 3), "b"]}
        assert shape.accepts(text := json.dumps(value, **layout))
        assert await value_of(shape, text) == value


def test_required_keys_keep_their_order_and_no_key_comes_twice():
    shape = schema({"properties": {"why": {}, "verdict": {}, "note": {}}, "required": ["why", "verdict"]})
    assert shape.accepts('{"why": 1, "note": 2, "verdict": 3}')
    assert not shape.accepts('{"verdict": 3, "why": 1}')
    assert not shape.constraint.matches('{"note": 1, "why": 1, "note": 2, "verdict": 3}')


async def test_keys_and_punctuation_are_forced_in_the_models_layout():
    text = json.dumps({"outer": {"first": True, "second": False}, "last": True}, indent=4)
    inner = {
        "properties": {key: {"type": "boolean"} for key in ["first", "second"]},
        "required": ["first", "second"],
    }
    shape = schema({"properties": {"outer": inner, "last": {"type": "boolean"}}})
    result = await fill(ScriptedModel({"x": text}), shape)
    assert result.text == text
    forced = "".join(span.text for span in result.spans if span.kind == "forced")
    assert '\n        "first":' in forced and ',\n        "second":' in forced
    assert (await fill(ScriptedModel({"x": text}), record(outer=inner))).text.startswith(
        '{"outer": {"first": true'
    )


async def test_a_model_that_would_close_too_soon_is_given_the_next_key_at_once():
    model = ScriptedModel({"x": '{\n  "a": 3\n}'})
    assert (await fill(model, record(a="integer", b="null"))).text == '{"a": 3, "b": null}'


@pytest.mark.parametrize(
    ("kind", "so_far", "wanted", "next_best", "value"),
    [
        ("string", '"US', '"}\n', "A", {"a": "US"}),
        ("string", '"US', '"}}\n', "A", {"a": "US"}),
        ("string", '"US', '."}\n', "A", {"a": "US."}),
        ("string", '"US', '"]', "A", {"a": "US"}),
        ("integer", "5", "}\n", ",", {"a": 5}),
        ("boolean", "true", "}}", ",", {"a": True}),
        ("array", '["x', '"]}\n', "A", {"a": ["x"]}),
    ],
)
async def test_a_token_that_closes_a_value_and_runs_on_still_closes_it(
    kind, so_far, wanted, next_best, value
):
    start = f'{{"a": {so_far}'
    table = {start[:length]: {start[length]: 1} for length in range(len(start))}
    model = table_model(table | {start: {wanted: 0.99, next_best: 0.01}}, default={"}": 0.9, '"': 0.1})
    result = await fill(model, record(required=False, a=kind, b="string"), max_tokens=40)
    assert json.loads(result.text) == value


async def test_null_for_a_parameter_with_a_default_leaves_it_out():
    @tool(read_only=True)
    def forecast(city: str, days: int = 3) -> str:
        return city

    @tool(read_only=True)
    def history(days: int | None) -> str:
        return ""

    shape = call(forecast, history)
    chosen = await value_of(shape, '{"function": "forecast", "arguments": {"days": null, "city": "Oslo"}}')
    assert chosen.arguments == {"city": "Oslo"}
    assert (await value_of(shape, '{"function": "history", "arguments": {"days": null}}')).arguments == {
        "days": None
    }


@pytest.mark.parametrize(
    ("shape", "written", "shown"),
    [(int, "48,500", "48500"), (bool, "Yes", "true"), (list[float], "[\n  1.50,\n  2\n]", "[1.50, 2]")],
)
async def test_the_user_sees_the_standard_spelling(shape, written, shown):
    async def bot():
        yield listen()
        yield answer(shape)

    async with Chat(bot, model=ScriptedModel({"answer": written})) as chat:
        assert await chat.send("Hi") == shown


def test_a_value_set_by_hand_is_read_the_same_way():
    assert as_shape(int).parse("48,500") == 48500
    assert not any(map(as_shape(int).accepts, ["48, I think", "4.5", "", "1,5"]))


async def test_the_first_word_of_a_preamble_does_not_pass_for_an_option():
    table = {"": {"I": 0.9, "praise": 0.06, "insult": 0.04}, "I": {" think": 1}}
    assert (await fill(table_model(table), choice("insult", "praise"))).text == "praise"


@pytest.mark.parametrize(("goes_on", "value"), [(0.01, "happy"), (0.3, "angry"), (0.9, "angry")])
async def test_a_word_that_only_begins_an_option_keeps_the_odds_that_it_goes_on(goes_on, value):
    table = {"Is": {" a": 0.9, " happy": 0.1}, "Is a": {" friend": 1 - goes_on, "ngry": goes_on}}
    result = await fill(table_model(table), choice("happy", "angry"), opening="Is ", inspect=True)
    assert result.text == value
    assert max(result.tokens[0].shares, key=lambda share: share.probability).options == (value,)


@pytest.mark.timeout(20)
async def test_a_token_with_no_text_does_not_go_on_with_a_word():
    model = table_model({"Is": {" a": 0.9, " happy": 0.1}, "Is a": {"<|im_start|>": 0.99, "ngry": 0.01}})
    model.engine.vocabulary.tokens[model.engine.control_tokens["<|im_start|>"]] = b""
    assert (await fill(model, choice("happy", "angry"), opening="Is ")).text == "happy"


async def test_a_lone_space_does_not_outbid_the_options():
    table = {"Is:": {" The": 0.9, " ": 0.05, " status": 0.02, " refund": 0.01}, "Is: ": {"refund": 1, "7": 9}}
    assert (await fill(table_model(table), choice("status", "refund"), opening="Is: ")).text == "status"
    assert (await fill(table_model(table), choice("status", "7"), opening="Is: ")).text == "7"


async def test_a_hole_is_marked_where_the_mask_kept_almost_nothing():
    table = {"": {"maybe": 0.999, "yes": 0.001}}
    result = await fill(table_model(table), choice("yes", "no"))
    assert result.overrides == (Override("", "maybe", pytest.approx(0.001, rel=0.01)),)
    for kept in ({"": {"maybe": 0.7, "yes": 0.3}}, {"": {"Yes": 1}, "Yes": {END: 1}}):
        assert (await fill(table_model(kept), choice("yes", "no"))).overrides == ()
    assert (await fill(table_model({"": {"7": 0.6, "5": 0.4}}), integer(1, 5))).overrides[0].wanted == "7"


@pytest.mark.parametrize(("odds", "is_marked"), [(0.001, True), (0.3, False)])
async def test_a_spelling_that_the_model_hardly_wanted_is_marked(odds, is_marked):
    result = await fill(table_model({"": {"Nobody": 1 - odds, "Red": odds}}), choice("red", "blue"))
    assert (result.text, bool(result.overrides)) == ("red", is_marked)


@pytest.mark.parametrize("second", ["5", "$5"])
async def test_a_number_in_place_of_a_sentence_is_marked_whatever_its_odds(second):
    result = await fill(table_model({"": {"Nobody": 0.6, second: 0.4}}), int)
    assert (result.text, len(result.overrides)) == ("5", 1)
    assert not (await fill(table_model({"": {"Nobody": 0.4, second: 0.6}}), int)).overrides


@pytest.mark.parametrize(
    ("shape", "written", "dropped"),
    [
        (int, "12 grand", " grand"),
        (int, "**12** elfu", " elfu"),
        (int, "12\u00a0Mio", "\u00a0Mio"),
        (int, "12-20", "-"),
        (int, "12, 500", ", 5"),
        (int, "12\tgrand", "\tgrand"),
        (float, "12:30", ":"),
        (int, "3 x 4 = 12 score", " score"),
        (record(n="integer"), '{"n": 12 grand}', " grand"),
        (record(n="integer"), '{"n": "12 grand"}', " grand"),
    ],
    ids=str,
)
async def test_a_number_is_marked_if_what_followed_it_was_dropped(shape, written, dropped):
    result = await fill(ScriptedModel({"x": written}), shape)
    assert re.search(r"\b12\b", result.text) and result.overrides[0].wanted == dropped


@pytest.mark.parametrize("written", ["12", "12.", "12, I think", "**12**", '"12"', "12 \nSo", "12 apples"])
async def test_a_number_that_ends_plainly_or_as_the_script_goes_on_is_not_marked(written):
    result = await fill(ScriptedModel({"x": written}), integer().before(" apples a day"))
    assert (result.text, result.overrides) == ("12", ())


CODE = {"type": "string", "pattern": "^[A-Z]{2}[0-9]{2}$"}


@pytest.mark.parametrize(
    ("shape", "whole", "more"),
    [
        (regex(r"\d{3}"), "123", "45"),
        (regex("[а-я]{3}"), "при", "вет"),
        (record(code=CODE), '{"code": "AB12', "34"),
        (record(name={"type": "string", "maxLength": 4}), '{"name": "Alex', "ander"),
    ],
    ids=str,
)
async def test_a_text_is_marked_if_its_pattern_or_length_cut_it_short(shape, whole, more):
    close = '"}' * whole.startswith("{")
    cut = await fill(ScriptedModel({"x": [[*whole, *more, *close]]}), shape)
    assert cut.text == whole + close and cut.overrides[0].wanted == more[0]
    for end in [close] if close else ["", ".", " is the one"]:
        ended = await fill(ScriptedModel({"x": [[*whole, *end]]}), shape)
        assert (ended.text, ended.overrides) == (whole + close, ())


async def test_the_next_number_of_a_list_is_not_dropped():
    result = await fill(ScriptedModel({"x": "[12万, 05]"}), list[int])
    assert (json.loads(result.text), result.overrides) == ([120000, 5], ())


async def test_the_mask_is_watched_before_min_tokens_too():
    table = {"": {"Nobody": 0.999, "5": 0.001}}
    assert (await fill(table_model(table), regex("[0-9]"), min_tokens=1)).overrides


ADDRESSES = [
    ("https://a.org/München", "https://a.org/M%C3%BCnchen"),
    ("https://a.org/M\\u00fcnchen", "https://a.org/M%C3%BCnchen"),
    ("https://a.org/?filter[status]=open", "https://a.org/?filter%5Bstatus%5D=open"),
    ("https://a.org/東京/my file.pdf?q=a|b", "https://a.org/%E6%9D%B1%E4%BA%AC/my%20file.pdf?q=a%7Cb"),
    ("https://a.org/50%off/%C3%A9?p=9%", "https://a.org/50%25off/%C3%A9?p=9%25"),
]
LINK = record(url={"type": "string", "format": "uri"})


@pytest.mark.parametrize(("written", "address"), ADDRESSES)
async def test_an_address_is_percent_encoded(written, address):
    text = f'{{"url": "{written}"}}'
    for tokens in (text, [bytes([byte]) for byte in text.encode()]):
        assert await value_of(LINK, [tokens]) == {"url": address}


async def test_text_that_merely_allows_a_percent_sign_is_not_encoded():
    shape = record(s={"type": "string", "pattern": "^[!-~]*$"})
    result = await fill(ScriptedModel({"x": '{"s": "München"}'}), shape)
    assert result.overrides and "%" not in result.text


@pytest.mark.parametrize(
    ("tokens", "text", "read", "read_as"),
    [
        (
            '{"a":| "|Not| specified|",| "b":| 1|}',
            '{"a": null, "b": 1}',
            '"Not specified", "b": 1}',
            ["null"],
        ),
        ('{"a":| "|4|8|",| "b":| 1|}', '{"a": 48, "b": 1}', '"48", "b": 1}', ["48"]),
        ('{"a":| 1|,| "b":| "|N/A|",|}', '{"a": 1, "b": null}', '1, "b": "N/A"}', ["null"]),
    ],
)
async def test_the_model_reads_no_doubled_comma_and_the_inspector_tells_what_was_read(
    tokens, text, read, read_as
):
    model, maybe = ScriptedModel({"x": [tokens.split("|")]}), {"type": ["integer", "null"]}
    result = await fill(model, record(a=maybe, b=maybe), inspect=True)
    seen = "".join(token.text for token in result.tokens)
    assert (result.text, seen) == (text, '{"a": ' + read)
    assert ",," not in "".join(model.engine.vocabulary.tokens[one].decode() for one in last_read(model))
    assert [token.read_as for token in result.tokens if token.read_as] == read_as


async def test_a_comma_that_turns_out_to_end_a_number_is_not_written_again():
    model = ScriptedModel({"x": [['{"a":', " 4", "8", ",", "x"]]})
    result = await fill(model, record(a="integer", b="null"), inspect=True)
    assert "".join(token.text for token in result.tokens) == result.text == '{"a": 48, "b": null}'


def bilingual(word, meaning, question="yes or no"):
    """It answers `word`, with `No` as its second thought, and knows what `word` means."""
    table = {word[:at]: {word[at]: 1} for at in range(len(word))} | {"": {word[0]: 0.7, "No": 0.3}}
    return table_model(
        table
        | {f"{word}\n\nIn one English word, {question}, my answer is:": {" The": 0.6, f" {meaning}": 0.4}}
    )


@pytest.mark.parametrize(
    ("word", "meaning", "text"), [("Sí", "Yes", "true"), ("是的。", "yes", "true"), ("tidak", "No", "false")]
)
async def test_a_yes_or_no_in_other_words_is_restated_and_marked(word, meaning, text):
    result = await fill(bilingual(word, meaning), bool, inspect=True)
    assert (result.text, result.tokens[-1].read_as, len(result.overrides)) == (text, text, 1)
    assert (await fill(bilingual(word, meaning), choice("yes", "no"))).text == meaning.lower()
    assert (await fill(bilingual(word, meaning, "yes, no or null"), bool | None)).text == text


@pytest.mark.parametrize("written", ["Sí", "Oui, bien sûr.", "Да", "Es verdad"])
async def test_a_yes_that_the_model_does_not_restate_is_an_error(written):
    with pytest.raises(ConstraintError, match="did not say if that is yes or no"):
        await value_of(bool, written)


class Visit(BaseModel):
    day: date
    next: date | None
    note: str


PRINTED_DATES = [
    ("June 12, 2026", date(2026, 6, 12)),
    ("Friday, June 12th 2026", date(2026, 6, 12)),
    ("12 Jun 2026", date(2026, 6, 12)),
    ("1st of Sept. 2026", date(2026, 9, 1)),
    ("12-JUN-2026", date(2026, 6, 12)),
    ("25/06/2026", date(2026, 6, 25)),
    ("6/25/2026", date(2026, 6, 25)),
    ("05.05.2026", date(2026, 5, 5)),
    ("2026-06-12", date(2026, 6, 12)),
    ("2026-6-2", date(2026, 6, 2)),
]


@pytest.mark.parametrize(("written", "day"), PRINTED_DATES)
async def test_a_date_is_read_as_it_is_printed(written, day):
    assert await value_of(date, written) == day
    assert await value_of(date | None, f"{written}. That is all") == day
    visit = await value_of(Visit, json.dumps({"day": written, "next": written, "note": written}))
    assert visit == Visit(day=day, next=day, note=written)


@pytest.mark.parametrize("written", ["06/12/2026", "1.2.2026", "February 30, 2026"])
async def test_a_date_that_is_not_one_day_is_no_value(written):
    for shape, text in ((date, written), (Visit, json.dumps({"day": written, "next": None, "note": ""}))):
        with pytest.raises(ConstraintError, match=f'wrote the date "?{written}'):
            await value_of(shape, text)
