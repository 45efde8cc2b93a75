import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from random import Random
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

from tests.support.masks import sample
from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.shapes import as_shape, describe, integer, number


class Colour(Enum):
    RED = "red"
    BLUE = "dark blue"


class Level(IntEnum):
    LOW = 1
    HIGH = 10


@dataclass
class Booking:
    name: str
    day: date
    colour: Colour | None = None
    guests: list[int] = field(default_factory=list)


class Tree(BaseModel):
    size: int = Field(ge=1, le=9, description="How large")
    children: list["Tree"] = []

    @field_validator("size")
    @classmethod
    def not_seven(cls, size):
        if size == 7:
            raise ValueError("seven is unlucky")
        return size


@pytest.mark.parametrize(
    ("kind", "text", "value", "bad"),
    [
        (int, "-12", -12, "1.5"),
        (int, "9" * 1_000, int("9" * 1_000), "9" * 5_000),
        (float, "3", 3.0, "1e999"),
        (float, "-1.5e-3", -0.0015, "nan"),
        (bool, "false", False, "maybe"),
        (date, "2024-02-29", date(2024, 2, 29), "2100-02-29"),
        (Literal["a b", 2, None], "a b", "a b", "a"),
        (Literal[1, "1"], '"1"', "1", "2"),
        (Colour, "dark blue", Colour.BLUE, "BLUE"),
        (Level, "10", Level.HIGH, "2"),
        (int | None, "null", None, ""),
        (date | None, "2000-02-29", date(2000, 2, 29), "0000-01-01"),
        (Colour | None, "red", Colour.RED, "green"),
        (Literal["null"] | None, '"null"', "null", "x"),
        (str | None, '"null"', "null", '"open'),
        (int | str, '"é"', "é", "true"),
        (list[Colour], '["red", "red"]', [Colour.RED] * 2, '["red", "rose"]'),
        (list[float], "[1, 2.5]", [1.0, 2.5], '["1"]'),
        (set[Literal["a", "b"]], '["b", "a"]', {"a", "b"}, '["a", "a"]'),
        (tuple[int, str], '[1, "a"]', (1, "a"), "[1]"),
        (dict[str, int], '{"a": 1}', {"a": 1}, '{"a": 1, "a": 2}'),
        (Annotated[int, Field(ge=3)], "3", 3, "2"),
        (list[datetime], '["2024-05-01T10:30"]', [datetime(2024, 5, 1, 10, 30)], '["2024-05-01T25:30"]'),
        (
            Booking,
            '{"name": "Zoë", "day": "2024-05-01"}',
            Booking("Zoë", date(2024, 5, 1)),
            '{"name": "Zoë"}',
        ),
        (Booking | None, "null", None, "{}"),
        (
            Tree,
            '{"size": 1, "children": [{"size": 2}]}',
            Tree(size=1, children=[Tree(size=2)]),
            '{"size": 7}',
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_type_gives_an_instance(kind, text, value, bad):
    shape = as_shape(kind)
    assert shape.accepts(text)
    assert shape.parse(text) == value
    assert type(shape.parse(text)) is type(value)
    assert not shape.accepts(bad)


@pytest.mark.parametrize(
    "kind", [Booking, list[time], list[datetime], list[UUID], list[Decimal], dict[int, bool]], ids=str
)
def test_what_the_mask_allows_pydantic_reads(kind):
    random, shape = Random(0), as_shape(kind)
    for _ in range(20):
        try:
            shape.parse(sample(shape, random, steps=40))
        except ConstraintError as error:
            assert "comes twice" in str(error)  # which only the final check can see


def test_a_validator_says_why():
    with pytest.raises(ConstraintError, match=r"size: .*seven is unlucky"):
        as_shape(Tree).parse('{"size": 7}')
    assert "How large" in describe(Tree)
    assert as_shape(list[timedelta]).parse('["PT90M"]') == [timedelta(minutes=90)]


def test_every_date_and_no_other():
    for year in (1900, 2000, 2023, 2024):
        real = {(date(year, 1, 1) + timedelta(days)).isoformat() for days in range(366)}
        for text in (
            f"{year}-{month:02}-{day:02}" for month in range(14) for day in (0, 1, 28, 29, 30, 31, 32)
        ):
            assert as_shape(date).accepts(text) == (text in real)


def test_integer_ranges():
    random = Random(0)
    for _ in range(60):
        low, high = sorted(random.randint(-size, size) for size in random.choices([9, 150, 12_000], k=2))
        low, high = random.choice([(low, high), (low, high), (None, high), (low, None)])
        near = [end + step for end in (low or 0, high or 0, 0) for step in (-100, -10, -1, 0, 1, 10, 100)]
        for value in near + [random.randint(-13_000, 13_000) for _ in range(20)]:
            fits = (low is None or low <= value) and (high is None or value <= high)
            assert integer(low, high).accepts(str(value)) == fits, (low, high, value)


def test_number_ranges():
    random = Random(0)

    def decimal():
        return f"{random.choice(['', '-'])}{random.choice([0, 0, 1, 9, 10, 25])}" + random.choice(
            ["", "." + "".join(random.choices("0159", k=random.randint(1, 3)))]
        )

    for _ in range(80):
        ends = sorted([decimal(), decimal()], key=float)
        low, high = random.choice([map(float, ends), (None, float(ends[1])), (float(ends[0]), None)])
        near = [end + more for end in ends for more in ("", "0", "1")] + [
            end[:-1].rstrip(".") for end in ends
        ]
        for text in near + [decimal() for _ in range(25)]:
            if (
                text.strip("-")
                and not text.lstrip("-").startswith(("00", "01"))
                and (float(text) or text[0] != "-")
            ):
                fits = (low is None or low <= float(text)) and (high is None or float(text) <= high)
                assert number(low, high).accepts(text) == fits, (low, high, text)


def test_extreme_bounds():
    assert number(1e-9, 2e-9).accepts("0.0000000015")
    assert number(-1e308, math.inf).accepts("-5")
    assert integer(0.5, 1.5).parse("1") == 1
    assert not number(0, None).accepts("1" + "0" * 400)


class Opaque:
    pass


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: integer(3, 2), "no text fits"),
        (lambda: integer(0.2, 0.8), "no text fits"),
        (lambda: number(1, 0.5), "no text fits"),
        (lambda: number(math.nan, 1), "finite"),
        (lambda: integer("1", 2), "finite"),
        (lambda: integer(0, 10**5_000), "limit"),
        (lambda: as_shape(Opaque), "Opaque cannot be a shape"),
        (lambda: as_shape({"type": "string"}), r"use schema\(...\)"),
        (lambda: as_shape(None), "not a shape"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ShapeError, match=message):
        build()


@dataclass(frozen=True)
class Party:
    tables: tuple[Iterable[Tree], ...]


def test_an_iterable_can_be_read_twice():
    """A hole's `check` reads it before the script does."""
    trees = as_shape(Iterable[Tree]).parse('[{"size": 1}, {"size": 2}]')
    assert list(trees) == list(trees) == [Tree(size=1), Tree(size=2)]
    parties = as_shape(dict[str, Party]).parse('{"a": {"tables": [[{"size": 1}]]}}')
    assert parties == {"a": Party(([Tree(size=1)],))}


def test_the_items_of_an_iterable_are_validated_at_once():
    def never(value):
        raise ValueError("never")

    with pytest.raises(ConstraintError, match="never"):
        as_shape(Iterable[Annotated[int, AfterValidator(never)]]).parse("[1]")
