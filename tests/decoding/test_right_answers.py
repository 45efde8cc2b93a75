"""Requests that small models get right, unless a mask gets in its way."""

import json
from dataclasses import dataclass
from typing import Annotated

import pytest

from tests.support.toy_models import fill, prompt_of
from tests.support.weights import _converted, _downloaded
from tuichat import Chat, assistant, choice, hole, listen, quote, schema
from tuichat.language.events import HoleEnded
from tuichat.models.local import LocalModel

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


async def value_of(model, shape, message, opening="", **options):
    async def bot():
        yield listen()
        yield assistant(opening, hole("x", shape))

    async with Chat(bot, model, temperature=0, max_tokens=200, **options) as chat:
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


@pytest.fixture(scope="module")
def granite(cache):
    pytest.importorskip("llama_cpp")
    return _converted(_downloaded("ibm-granite/granite-4.0-350m"), "granite-350m")


LINK = schema({"properties": {"url": {"type": "string", "format": "uri"}}, "required": ["url"]})
SKY = "¿Es azul el cielo? Responde sí o no."


@pytest.mark.parametrize(
    ("shape", "message", "value"),
    [
        (int, "请重复：12万", 120000),
        (bool, SKY, True),
        (bool | None, SKY, True),
        (choice("yes", "no"), SKY, "yes"),
        (
            LINK,
            "Give JSON with the key url for https://de.wikipedia.org/wiki/München",
            {"url": "https://de.wikipedia.org/wiki/M%C3%BCnchen"},
        ),
        (
            LINK,
            "Give JSON with the key url for https://api.example.com/issues?filter[status]=open",
            {"url": "https://api.example.com/issues?filter%5Bstatus%5D=open"},
        ),
    ],
    ids=["myriad", "sí", "sí or null", "sí in a choice", "umlaut", "brackets"],
)
async def test_granite_s_own_spelling_gives_the_value_that_it_meant(granite, shape, message, value):
    assert await value_of(granite, shape, message) == value


async def test_a_number_that_the_model_would_not_give_is_marked(granite, events):
    message = "The fair had many visitors in 2018. How many came in 2019?"
    await value_of(granite, int, message, on_event=events.append)
    assert events.of(HoleEnded)[0].overrides


async def test_the_inspector_shows_one_comma_after_a_word_for_null(granite):
    message = 'A table for two. Give JSON with name and people. If there is no name, write "Not specified".'

    @dataclass
    class Booking:
        name: Annotated[str, quote("A table for two.")] | None
        people: int

    from tuichat.engines.llama import LlamaEngine

    model = LocalModel(LlamaEngine(granite, "cpu"), "granite")
    result = await fill(model, Booking, prompt=prompt_of(f"u:{message}"), inspect=True)
    await model.close()
    seen = "".join(token.text for token in result.tokens)
    assert json.loads(result.text) == {"name": None, "people": 2}
    assert '"Not specified",' in seen and ",," not in seen
    assert [token.read_as for token in result.tokens if token.read_as] == ["null"]
