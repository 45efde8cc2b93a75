"""Requests that small models get right, unless a mask gets in its way."""

from dataclasses import dataclass
from typing import Annotated

import pytest

from tuichat import Chat, assistant, choice, hole, listen, quote, schema
from tuichat.language.events import HoleEnded

pytestmark = pytest.mark.slow


@dataclass
class Person:
    name: str | None = None
    age: int | None = None
    city: str | None = None


@dataclass
class Pages:
    last: int | None = None
    first: int | None = None


@dataclass
class Venue:
    capacity: int
    city: str


async def value_of(model, shape, message, opening=""):
    async def bot():
        yield listen()
        yield assistant(opening, hole("x", shape))

    async with Chat(bot, model, temperature=0, max_tokens=200) as chat:
        await chat.send(message)
        return chat.last.holes["x"]


@pytest.mark.parametrize("size", ["360M", "1.7B"])
async def test_a_list_is_not_left_empty(larger, size):
    colours = await value_of(larger(size), list[str], "Give a JSON list of three colours.")
    assert len(set(colours)) == 3
    assert {colour.lower() for colour in colours} & {"red", "green", "blue"}


@pytest.mark.parametrize("size", ["360M", "1.7B"])
async def test_a_number_with_a_separator(larger, size):
    message = "The stadium holds 48,500 people. How many people does it hold?"
    assert await value_of(larger(size), int, message) == 48500


@pytest.mark.parametrize(
    ("shape", "message", "opening", "value"),
    [
        (
            Person,
            "Maria is 34 and lives in Lisbon. Give JSON with name, age and city.",
            "",
            Person("Maria", 34, "Lisbon"),
        ),
        (
            dict[str, int],
            "Ann is 30 and Bob is 25. Give JSON that maps each name to the age.",
            "",
            {"Ann": 30, "Bob": 25},
        ),
        (Pages, "Print pages 10 to 25.", "", Pages(first=10, last=25)),
        (float, "The laptop costs $1,299.50. How much does it cost?", "It costs $", 1299.5),
        (
            Venue,
            "The stadium in Porto holds 48,500 people. Give JSON with capacity and city.",
            "",
            Venue(48500, "Porto"),
        ),
    ],
    ids=["optional fields", "free keys", "key order", "price", "separator in a record"],
)
async def test_the_value_is_the_one_in_the_message(larger, shape, message, opening, value):
    assert await value_of(larger("360M"), shape, message, opening) == value
