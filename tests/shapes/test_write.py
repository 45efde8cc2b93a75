import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, RootModel, SecretStr, computed_field

from tuichat import ConstraintError, call, choice, grammar, integer, quote, schema, tool, words
from tuichat.language.shapes import as_shape


class Size(Enum):
    SMALL = 1
    LARGE = 2


class Colour(Enum):
    RED = "r"
    BLUE = "b"


PAYMENT = choice({"card payment": "CARD", "by size": Size.LARGE, "unsaid": None})
ID = "123e4567-e89b-12d3-a456-426614174000"


@dataclass
class Slots:
    guests: int | None
    place: str | None = None
    hour: time | None = None
    stars: int = 3
    tags: list[str] = field(default_factory=list)


class Order(BaseModel):
    item_name: str = Field(alias="itemName", serialization_alias="item")
    price: Decimal = Decimal(0)
    sides: list[str] = Field(default_factory=lambda: ["rice"])

    @computed_field
    def loud(self) -> str:
        return self.item_name.upper()


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list[Annotated["Cat | Dog", Field(discriminator="kind")]] = []


class Point(NamedTuple):
    x: float
    y: float


Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]
ORDER = Order(itemName="Té", price=Decimal("19.90"))

# A shape, its standard text, and the ways to give that value beside the value itself.
WRITTEN = [
    (str, " a\nb ", []),
    (int, "48500", [48500.0, "48500"]),
    (float, "0.0000001", [1e-7]),
    (float, "3", [3, "3.0"]),
    (Decimal, "19.90", ["19.90"]),
    (bool, "false", []),
    (int | None, "null", []),
    (date, "2027-01-31", ["2027-01-31"]),
    (Size, "2", ["LARGE", 2]),
    (Colour, "b", ["BLUE", "b"]),
    (Colour | None, "r", ["RED"]),
    (Literal[1, "1"], '"1"', []),
    (words(1, 2), "à bientôt", []),
    (grammar('root ::= "a"+'), "aa", []),
    (PAYMENT, "card payment", ["card payment"]),
    (PAYMENT, "by size", ["LARGE", 2]),
    (PAYMENT, "unsaid", []),
    (choice({"a": "b", "b": "a"}), "a", ["b"]),
    (choice({"one": 1, "yes": True}), "yes", []),
    (str | None, "Zürich", []),
    (str | None, "null", []),
    (str | None, '"None"', []),
    (str | None, '" padded"', []),
    (str | None, '""', []),
    (Annotated[str, PAYMENT], "card payment", ["card payment"]),
    (datetime, "2027-01-05T15:00", ["2027-01-05 15:00:00"]),
    (list[datetime], '["2027-01-05T15:00:01+00:00"]', [[datetime(2027, 1, 5, 15, 0, 1, tzinfo=UTC)]]),
    (list[timedelta], '["PT1H30M"]', [["PT90M"]]),
    (tuple[UUID, HttpUrl, SecretStr], f'["{ID}", "https://a.org/", "x"]', [[ID, "https://a.org/", "x"]]),
    (Slots, '{"guests": null}', [{}, {"place": None, "stars": 3, "tags": []}, {"stars": None}]),
    (
        Slots,
        '{"guests": 2, "place": "東京", "hour": "12:00"}',
        [{"hour": "12:00:00", "place": "東京", "guests": 2}],
    ),
    (Order, '{"itemName": "Té", "price": 19.90, "sides": ["rice"]}', [ORDER.model_dump(mode="json")]),
    (Order, '{"itemName": "Té", "sides": []}', [{"item": "Té", "sides": []}]),
    (Dog, '{"kind": "dog", "friends": [{"kind": "cat", "lives": 1}]}', [{"friends": [{"lives": 1}]}]),
    (list[Size | Colour], '[1, "b"]', [["SMALL", "BLUE"]]),
    (list[Annotated[str, PAYMENT]], '["unsaid", "card payment"]', [["unsaid", "CARD"]]),
    (set[int], "[2, 10]", [[10, 2, 2]]),
    (set[Colour], '["b", "r"]', [["RED", "BLUE"]]),
    (dict[int, Point], '{"1": [0.5, 2]}', [{"1": [0.5, 2.0]}]),
    (dict[Size, bool], '{"2": true}', [{"LARGE": True}]),
    (list[Decimal | str], '[1.50, "2.50"]', []),
    (RootModel[list[int]], "[1]", [[1]]),
    (Iterable[int], "[1, 2]", []),
    (dict[str, Any], '{"a": {"b": [null, 1.5]}}', []),
    (schema({"allOf": [{"required": ["b"]}, {"required": ["a"]}]}), '{"b": 1, "a": 2}', [{"a": 2, "b": 1}]),
    (schema({"enum": [{"b": 1, "a": 2}]}), '{"b": 1, "a": 2}', [{"a": 2, "b": 1}]),
    (schema({"properties": {"a": {"default": 1}}}), '{"a": 1}', []),
]


@pytest.mark.parametrize(("kind", "text", "forms"), WRITTEN)
def test_each_form_of_a_value_gives_the_one_text(kind, text, forms):
    shape = as_shape(kind)
    assert shape.constraint.matches(text)
    assert {shape.write(value) for value in [shape.parse(text), *forms]} == {text}


@tool
def book(party: Slots, table: Annotated[int, Field(alias="tableNo")] = 1):
    """Books."""


@tool
def cancel():
    """Cancels."""


def test_a_call():
    shape = call(book, cancel, optional=True)
    text = '{"function": "book", "arguments": {"party": {"guests": 2}, "tableNo": 4}}'
    assert shape.write({"arguments": {"table": 4, "party": {"guests": 2}}, "name": "book"}) == text
    assert shape.write(shape.parse(text)) == shape.write(json.loads(text)) == text
    assert shape.write({"name": "cancel"}) == '{"function": "cancel", "arguments": {}}'
    assert shape.write(None) == "null"


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (integer(1, 5), 6, "does not fit"),
        (int, True, "does not fit"),
        (int, 4.5, "does not fit"),
        (float, float("nan"), "does not fit"),
        (list[float], [float("inf")], "finite"),
        (Size, "HUGE", "does not fit"),
        (str, None, "not text"),
        (quote("in Lisbon"), "Porto", "does not fit"),
        (PAYMENT, "CASH", "does not fit"),
        (Slots, {"gusts": 2}, "no field 'gusts'"),
        (Slots | None, {"gusts": 2}, "no field 'gusts'"),
        (Slots, {"hour": "noon"}, "hour"),
        (list[bytes], [b"\xff"], "does not fit"),
        (Order, {}, "'itemName' is a required"),
        (Cents, 300, "read as 30000"),
        (list[Cents], [300], r"read as \[30000\]"),
        (call(book), None, "does not fit"),
        (call(book, cancel), {"name": "pay"}, "book or cancel"),
        (call(cancel, book), {"name": "book", "arguments": {"party": {"guests": "x"}}}, "guests"),
    ],
)
def test_a_value_that_no_text_stands_for_is_refused(kind, value, reason):
    with pytest.raises(ConstraintError, match=reason):
        as_shape(kind).write(value)
