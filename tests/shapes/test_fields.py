"""Text shapes on fields and parameters, `choice` from a mapping, and schemas as people paste them."""

import json
from dataclasses import make_dataclass
from random import Random
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.support.masks import sample
from tuichat import Chat, assistant, hole, listen, say
from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.shapes import (
    as_shape,
    call,
    choice,
    contains,
    describe,
    integer,
    quote,
    regex,
    schema,
    words,
)
from tuichat.language.tools import tool
from tuichat.testing import ScriptedModel

MESSAGE = 'Fly me to São Paulo, on "Air\\Blue"\nnext week.'
INTENT = choice({"card payment": "CARD", "cash": ["CASH"], "none": None})


class Trip(BaseModel):
    title: Annotated[str, words(1, 3), Field(max_length=20)]
    city: Annotated[str, quote(MESSAGE)] | None = None
    when: Annotated[str | None, quote(MESSAGE)] = None
    others: list[Annotated[str, quote(MESSAGE) & ~contains("Fly")]] = []
    pays: Annotated[str, INTENT] = "CARD"


def test_a_text_shape_holds_on_a_field():
    given = {"title": "A trip", "city": "São Paulo", "when": None, "others": ['on "Air\\Blue"\nnext week']}
    shape = as_shape(Trip)
    for text in (json.dumps(given), json.dumps(given, ensure_ascii=False)):
        assert shape.parse(text) == Trip(**given)
    assert shape.accepts(text)
    assert shape.parse('{"title": "x", "pays": "cash"}').pays == ["CASH"]
    random = Random(0)
    for _ in range(10):
        trip = shape.parse(sample(shape, random, steps=60))
        assert all(quoted in MESSAGE for quoted in (trip.city or "", trip.when or "", *trip.others))


@pytest.mark.parametrize(
    "wrong",
    [
        {"title": "a b c d"},
        {"title": "a" * 21},
        {"city": "Rio"},
        {"when": "eek"},
        {"others": ["Fly me"]},
        {"pays": "CARD"},
    ],
)
def test_mask_and_check_both_hold_it(wrong):
    text = json.dumps({"title": "x"} | wrong)
    assert not as_shape(Trip).constraint.matches(text)
    with pytest.raises(ConstraintError, match=next(iter(wrong))):
        as_shape(Trip).parse(text)


def test_it_is_described_and_leaves_pydantics_own_schema_alone():
    assert '"title": <string, at most 20 characters, has 1 to 3 words>' in describe(Trip)
    assert "word for word" in describe(Trip)
    assert "tuichat" not in json.dumps(
        [Trip.model_json_schema(), json.loads(as_shape(Trip).constraint.json_schema)]
    )


def test_each_message_has_its_own_quote():
    for message, other in [("to Oslo", "Rome"), ("to Rome", "Oslo")]:
        record = make_dataclass("Slots", [("city", Annotated[str, quote(message)])])
        assert as_shape(record).accepts(f'{{"city": "{message[3:]}"}}')
        assert not as_shape(record).accepts(f'{{"city": "{other}"}}')


def test_a_text_shape_holds_on_a_parameter():
    @tool
    def search(query: Annotated[str, words(1, 2)]) -> None: ...

    @tool
    def pay(query: Annotated[str, INTENT] = "CARD") -> None: ...

    def text(name, query):
        return json.dumps({"function": name, "arguments": {"query": query}})

    shape = call(search, pay)
    assert shape.parse(text("search", "cash")).arguments == {"query": "cash"}
    assert shape.parse(text("pay", "card payment")).arguments == {"query": "CARD"}
    assert not shape.constraint.matches(text("search", "a b c"))
    assert not shape.constraint.matches(text("pay", "a"))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (list[Annotated[int, integer(1, 5)]], "only text shapes"),
        (Annotated[list[str], words(1)], "on the items"),
    ],
)
def test_a_shape_that_cannot_hold_is_refused(kind, message):
    with pytest.raises(ShapeError, match=message):
        as_shape(kind)


async def test_the_model_writes_a_key_and_the_script_gets_its_value():
    async def bot():
        yield listen()
        yield say(repr((yield assistant("It is ", hole("intent", INTENT, stop=".")))))
        yield listen()

    async with Chat(bot, model=ScriptedModel({"intent": "card payment"})) as chat:
        assert await chat.send("hi") == "'CARD'"
    assert "CARD" not in describe(INTENT)
    assert not INTENT.accepts("CARD")
    assert [choice({"a": value}).parse("a") for value in (1, True, 1.0)] == [1, True, 1.0]


def test_a_key_keeps_its_value_through_the_operators():
    narrowed, digits = ~contains("cash") & INTENT, regex("[0-9]+")
    assert (narrowed.parse("card payment"), narrowed.accepts("cash")) == ("CARD", False)
    assert [(INTENT | digits).parse(text) for text in ("none", "12")] == [None, "12"]
    assert (narrowed | contains("a")).parse("cash") == "cash"
    assert (~INTENT).parse("cheque") == "cheque"
    assert [(choice({"a": value}) | digits).parse("a") for value in (1, 2)] == [1, 2]
    with pytest.raises(ShapeError, match="two different values"):
        INTENT | choice({"cash": 1})
    for options in ({}, {1: "a"}):
        with pytest.raises(ShapeError, match="choice"):
            choice(options)


INNER = {
    "type": "object",
    "properties": {"id": {"$ref": "#/$defs/id"}},
    "required": ["id"],
    "$defs": {"id": {"type": "integer"}},
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "x", "strict": True, "schema": INNER},
        {"name": "x", "description": "y", "parameters": INNER},
        {"type": "function", "function": {"name": "x", "parameters": INNER}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": INNER}}},
        {"text": {"format": {"type": "json_schema", "schema": INNER}}},
        {"name": "x", "input_schema": INNER},
        {"name": "x", "inputSchema": INNER, "outputSchema": {}},
    ],
)
def test_the_schema_inside_a_wrapper_holds(wrapped, exact):
    shape = schema(wrapped, exact)
    assert [shape.accepts(text) for text in ('{"id": 1}', '"junk"', '{"id": "1"}')] == [True, False, False]
    assert shape.describe() == schema(INNER, exact).describe()


def test_what_is_no_wrapper():
    assert schema({"type": "string", "schema": INNER}).accepts('"text"')
    assert not schema({"type": "json_object"}).accepts('"junk"')
    with pytest.raises(ShapeError, match="'text' is no keyword"):
        schema({"text": {"type": "string"}})


@pytest.mark.parametrize(
    "part", [{"type": "integer"}, {"type": "integer", "enum": [1]}, {"$ref": "#/$defs/id"}]
)
def test_nullable(part):
    source = INNER | {"properties": {"id": part | {"nullable": True}}}
    for shape in (schema(source), schema(source, exact=True)):
        assert [shape.accepts(f'{{"id": {text}}}') for text in ("null", "1", '"a"')] == [True, True, False]
    assert not schema(INNER | {"properties": {"id": part | {"nullable": False}}}).accepts('{"id": null}')
