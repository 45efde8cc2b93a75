"""Single values need no JSON around them."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, Field, HttpUrl, PositiveInt, StrictBool

from tuichat import Chat, assistant, choice, describe, hole, listen, words
from tuichat.language.errors import ConstraintError
from tuichat.language.shapes import as_shape
from tuichat.testing import ScriptedModel


class Colour(Enum):
    RED = auto()
    DARK_BLUE = auto()
    NONE = auto()


Short = Annotated[str, Field(max_length=30)]
Price = Annotated[Decimal, Field(gt=0, decimal_places=2)]


async def value_of(kind, model, message="Hi", opening="", **options):
    async def bot():
        yield listen()
        yield assistant(opening, hole("x", kind, **options))

    async with Chat(bot, model=model, temperature=0) as chat:
        await chat.send(message)
        return chat.last.holes["x"]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Decimal, "19.90", Decimal("19.90")),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (Price, "1,299.50", Decimal("1299.50")),
        (Price | None, "N/A", None),
        (PositiveInt, "48,500", 48500),
        (Annotated[float, Field(gt=0)], "2.5e-7", 2.5e-7),
        (Annotated[int | None, AfterValidator(str)], "none", "None"),
        (StrictBool, "Yes", True),
        (Colour, "RED", Colour.RED),
        (Colour, "dark blue", Colour.DARK_BLUE),
        (Colour, "2", Colour.DARK_BLUE),
        (Colour | None, "NONE", Colour.NONE),
        (Annotated[Literal[Colour.RED], Field(description="x")] | None, "red", Colour.RED),
        (Short, "Lisbon", "Lisbon"),
        (Short, '"Lis\\"bon"', 'Lis"bon'),
        (Short, "None", "None"),
        (str | None, "Lisbon\n", "Lisbon"),
        (str | None, "Two\n\nlines", "Two\n\nlines"),
        (str | None, "None of them", "None of them"),
        (str | None, "null hypothesis", "null hypothesis"),
        (str | None, '"None"', "None"),
        *((str | None, word, None) for word in ("null", "None", "none", "N/A", "None.", "")),
        (Annotated[str, words(1, 2)] | None, "two words", "two words"),
        (Annotated[str, choice({"a b": 1})], "a b", 1),
        (Annotated[date, Field(gt=date(2020, 1, 1))], "2020-01-02", date(2020, 1, 2)),
        (datetime | None, "2024-05-01 10:30", datetime(2024, 5, 1, 10, 30)),
        (timedelta, '"PT5M"', timedelta(minutes=5)),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_value_is_taken_as_written(kind, text, value):
    assert as_shape(kind).accepts(text)
    assert repr(await value_of(kind, ScriptedModel({"x": text}))) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (Price, "0"),
        (Price, "1.005"),
        (PositiveInt, "4.5"),
        (Short, "a" * 31),
        (HttpUrl, "None"),
        (Colour, "GREEN"),
    ],
)
def test_mask_and_check_refuse_the_rest(kind, text):
    assert not as_shape(kind).constraint.matches(text)
    with pytest.raises(ConstraintError):
        as_shape(kind).parse(text)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str | None, ' "Lisbon", "age": 3}', "Lisbon"),
        (str | None, "null}", None),
        (Short, " Lisbon", "Lisbon"),
        (str | None, " Lisbon\nAge: 34", "Lisbon"),
        (Short, " São Paulo\n\nShe is 34", "São Paulo"),
        (str | None, " None\n\nNo city is named.", None),
        (str | None, " It rained.\n\nThen it\nsnowed.", "It rained.\n\nThen it\nsnowed."),
        (HttpUrl, " https://a.org/b. Go there.", HttpUrl("https://a.org/b")),
        (HttpUrl, "https://a.org/b and so on", HttpUrl("https://a.org/b")),
    ],
)
async def test_it_ends_where_the_model_moves_on(kind, text, value):
    assert await value_of(kind, ScriptedModel({"x": text}), opening="It is:") == value


async def test_a_text_takes_stops():
    assert await value_of(str | None, ScriptedModel({"x": "Lisbon\nAge: 3"}), stop="\n") == "Lisbon"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Short, str | None], ids=["short", "optional"])
@pytest.mark.parametrize("question", ["", " Which city does she live in?", " Give her city and age."])
async def test_a_city_after_its_label(larger, kind, question):
    message = f"Maria is 34 and lives in Lisbon.{question}"
    assert await value_of(kind, larger("360M"), message, "City: ") == "Lisbon"


def test_describe():
    assert describe(Colour) == "One of: RED (1), DARK_BLUE (2), NONE (3)."
    assert describe(Literal[Colour.RED]) == "One of: RED (1)."
    assert describe(Price) == "Number, above 0, at most 2 decimal places, in digits."
    assert describe(Short | None) == "String, at most 30 characters, or null."
