"""Pydantic's stock types and its reading of patterns: the mask takes what Pydantic does, and little else."""

import json
import re
from collections import Counter, OrderedDict, deque
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, auto
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface
from math import inf
from random import Random
from typing import Annotated, Literal, NamedTuple, NewType, NotRequired, TypedDict
from zoneinfo import ZoneInfo

import pydantic as p
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter
from typing_extensions import TypeAliasType

from tests.support.masks import sample
from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.shapes import as_shape, call, describe
from tuichat.language.shapes.typed import shape as typed_shape
from tuichat.language.shapes.typed import value_writer
from tuichat.language.tools import tool


def masks(kind, value):
    return as_shape(tuple[kind]).constraint.matches(json.dumps([value], ensure_ascii=False))


def read(kind, text):
    shape = as_shape(tuple[kind])
    assert shape.constraint.matches(f"[{text}]")
    return shape.parse(f"[{text}]")[0]


def reads(kind, value):
    try:
        TypeAdapter(kind).validate_json(json.dumps(value))
    except p.ValidationError:
        return False
    return True


def bounded(kind, **rules):
    return Annotated[kind, Field(**rules)]


V4 = "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"
NOON = datetime(2024, 5, 10, 12)
STOCK = [
    (p.UUID4, [V4, V4.upper()], [V4.replace("-4", "-1"), "x"]),
    (p.UUID7, [V4.replace("-4", "-7")], [V4]),
    (p.HttpUrl, ["https://é.org:80/a/ü?q=[1]#x", "http://10.0.0.1"], ["ftp://a.b", "a.b", "http://a:70000"]),
    (p.AnyUrl, ["mailto:a@b.c", "file:///etc", "s3://bucket/key"], ["word", "http://"]),
    (p.FileUrl, ["file:///a/b"], ["http://a"]),
    (p.PostgresDsn, ["postgresql://u:p@a:5432,b/db"], ["mysql://a"]),
    (p.IPvAnyAddress, ["10.0.0.1", "::1"], ["10.0.0.256", "host"]),
    (p.IPvAnyInterface, ["10.0.0.1/8", "::1/128"], ["10.0.0.1/33"]),
    (IPv4Network, ["192.168.16.0/20", "0.0.0.0/0", "1.2.3.4"], ["192.168.16.0/33"]),
    (IPv4Address | IPv6Address | IPv4Interface | IPv6Interface, ["1.2.3.4/5", "a::b"], ["1.2.3"]),
    (p.Base64Bytes, ["aGk=", ""], ["a"]),
    (p.ByteSize, ["1.5 MB", "2KiB", 7], ["3 apples"]),
    (Fraction, ["3/4", 0.5], ["x"]),
    (ZoneInfo, ["Europe/Paris"], ["Paris"]),
    (bounded(date, gt=date(2020, 1, 10), le=date(2030, 1, 1)), ["2020-01-11", "2030-01-01"], ["2020-01-10"]),
    (Annotated[date, AfterValidator(copy), Field(gt=date(2020, 1, 1))], ["2020-01-02"], ["2020-01-01"]),
    (bounded(datetime, gt=date(2020, 1, 1), lt="2021-01-01T00:00"), ["2020-01-01T00:01"], ["2021-01-01"]),
    (Annotated[Decimal, AfterValidator(copy), Field(decimal_places=1)], [0.5], [0.25]),
    (p.PastDate, ["2001-01-01"], ["2999-01-01"]),
    (p.FutureDate, ["2999-01-01"], ["2001-01-01"]),
    (p.FutureDatetime, ["2999-01-01T10:00Z"], ["2001-01-01T10:00"]),
    (p.NaiveDatetime, ["2024-05-01 10:00", "2024-05-01"], ["2024-05-01T10:00Z"]),
    (p.AwareDatetime, ["2024-05-01T10:00+02:00"], ["2024-05-01T10:00"]),
    (Annotated[datetime, p.Strict()], ["2024-05-01T10:00"], ["2024-05-01"]),
    (bounded(time, ge=time(9), lt=time(17, 30)), ["09:00", "17:29:59.5"], ["08:59:59", "17:30:00"]),
    (timedelta, ["PT1H30S", "PT1.5H", "-P1W2D"], ["P", "P1.5DT1H"]),
    (bounded(timedelta, ge=timedelta(minutes=5)), ["PT5M", "P1D"], ["PT299S", "-PT1H", "PT0H0M"]),
    (p.PositiveInt | p.NegativeFloat, [1, -0.5], [0]),
    (Annotated[int, AfterValidator(int), Field(gt=3)], [4], [3]),
    (Annotated[str, AfterValidator(str), Field(pattern=r"^\d+$")], ["12"], ["a"]),
    (tuple[p.StrictInt, p.StrictBool, p.StrictFloat], [[1, True, 2]], [[1.5, True, 2], [1, "true", 2]]),
    (set[int], [[1, 1]], [["a"]]),
    (deque[bool], [[True]], [[3]]),
    (bounded(Decimal, max_digits=5, decimal_places=2), [999.99, -1], [1000, 0.001]),
    (bounded(Decimal, max_digits=3), [999, 0.125, 12.5], [1000, 12.25]),
    (bounded(Decimal, gt=Decimal("0.1"), le=5, multiple_of=Decimal("0.05")), [0.15, 5], [0.1, 0.16]),
    (dict[bounded(int, ge=1, lt=4), bool], [{"3": True}], [{"4": True}, {"a": True}]),
    (dict[bounded(str, pattern="^[a-c]+$"), int], [{"ab": 1}], [{"d": 1}]),
    (dict[p.UUID4 | date, int], [{V4: 1, "2024-01-01": 2}], [{"x": 1}]),
    (OrderedDict[float, int] | Counter[bool], [{"1.5": 1}, {"true": 1}], [{"x": 1}]),
]


@pytest.mark.parametrize(("kind", "good", "bad"), STOCK, ids=range(len(STOCK)))
def test_a_stock_type_is_masked(kind, good, bad):
    for value in good + bad:
        assert masks(kind, value) == reads(kind, value) == (value in good), value
    for value in good:
        assert read(kind, json.dumps(value, ensure_ascii=False)) == TypeAdapter(kind).validate_json(
            json.dumps(value)
        )
    shape, random = as_shape(tuple[kind]), Random(0)
    texts = [sample(shape, random, steps=25) for _ in range(3)]
    assert sum(map(shape.accepts, texts)) >= 2, texts


@pytest.mark.parametrize("side", ["gt", "ge", "lt", "le"])
@pytest.mark.parametrize("bound", [NOON, NOON.replace(hour=0), NOON.replace(second=30, tzinfo=UTC)])
def test_bounds_on_a_datetime(side, bound):
    kind = bounded(datetime, **{side: bound})
    for seconds in (-864_000, -60, -30, -0.5, 0, 0.5, 30, 60, 864_000):
        moment = bound + timedelta(seconds=seconds)
        whole = moment.isoformat()
        for text in (whole, moment.isoformat(" ", "minutes"), whole[:10], whole[:19] + "Z"):
            is_across_zones = bound.tzinfo and text.endswith(("Z", "+00:00"))
            assert masks(kind, text) == reads(kind, text) or (is_across_zones and masks(kind, text)), text
        elsewhere = moment.astimezone(timezone(timedelta(hours=-9))).isoformat()
        assert masks(kind, elsewhere) >= reads(kind, elsewhere)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (IPv4Network, "192.168.16.0/20", "192.168.1.0/20"),
        (complex, "1+2j", "x"),
        (bounded(datetime, gt=NOON.replace(tzinfo=UTC)), "2024-05-10T12:01Z", "2024-05-10T11:59Z"),
    ],
)
def test_what_only_the_final_check_holds(kind, good, bad):
    assert as_shape(kind).accepts(good) and not as_shape(kind).accepts(bad)


def test_the_past_grows_while_a_shape_is_kept(monkeypatch):
    class Later(date):
        @classmethod
        def today(cls):
            return date(2999, 1, 2)

    shape = as_shape(list[p.PastDate])
    assert not shape.constraint.matches('["2999-01-01"]')
    for module in (typed_shape, value_writer):
        monkeypatch.setattr(module, "date", Later)
    assert shape.constraint.matches('["2999-01-01"]')


TEXTS = ["José Müller", "हिन्दी", "αβγ", "ABC", "abc", "a\nb", "١٢٣", "12", "a-b", "a b", "]", "", "K", "xaay"]


@pytest.mark.parametrize(
    "pattern",
    [
        r"^[\w ]+$",
        r"^\d{2,}\z",
        r"^\p{Greek}+$|^\pN$",
        r"^\p{Lu}\P{Lu}*",
        r"(?i)^[a-k]+$",
        r"^a(?i)BC|^(?-i:k)",
        r"(?s)^a.b$",
        r"(?m)^b$",
        r"(?x) ^ a \  b $  # spaced",
        r"^[[:alpha:]&&[^b]]+?$",
        r"^[]\-]$|\x{61}{2}",
        r"^(?<first>\S)(?P<rest>\W\w)?$",
        r"\bb\b",
        re.compile(r"^[\w ]+$"),
        re.compile("^abc$", re.IGNORECASE),
        re.compile(r"^(?=.*b)\w+$", re.ASCII),
    ],
)
def test_a_pattern_means_what_it_means_to_pydantic(pattern):
    kind = bounded(str, pattern=pattern)
    fitting = [text for text in TEXTS if reads(kind, text)]
    assert [text for text in TEXTS if masks(kind, text)] == fitting != []
    assert [read(kind, json.dumps(text, ensure_ascii=False)) for text in fitting] == fitting


def test_a_server_gets_only_a_pattern_that_it_reads_alike():
    class Person(BaseModel):
        model_config = ConfigDict(regex_engine="python-re")
        name: str = Field(pattern=r"^(?!admin)[\w ]+$")
        code: str = Field(pattern=r"^\d{5}$")

    shape = as_shape(Person)
    assert shape.parse('{"name": "José Müller", "code": "12345"}').name == "José Müller"
    assert not shape.constraint.matches('{"name": "admin", "code": "12345"}')
    assert json.loads(shape.constraint.json_schema)["properties"] == {
        "name": {"type": "string"},
        "code": {"type": "string", "pattern": r"^\d{5}$"},
    }


class Line(BaseModel):
    model_config = ConfigDict(strict=True)
    price: Decimal
    due: date | str = ""
    parts: dict[str, list["Line"]] | None = None


@pytest.mark.parametrize(
    "digits", ["19.90", "12345678901234567.89", "0.10", "123456789012345678901234567890"]
)
def test_a_decimal_keeps_its_digits(digits):
    @tool
    def pay(amount: Decimal, tip: Decimal | None = None) -> None: ...

    line = read(Line, f'{{"price": 19.9, "due": "2024-01-01", "parts": {{"a": [{{"price": {digits}}}]}}}}')
    assert (str(line.price), line.due) == ("19.9", date(2024, 1, 1))
    assert str(line.parts["a"][0].price) == digits
    found = call(pay).parse(f'{{"function": "pay", "arguments": {{"amount": {digits}, "tip": {digits}}}}}')
    assert found.arguments == {"amount": Decimal(digits), "tip": Decimal(digits)}
    assert str(found.arguments["tip"]) == digits
    assert repr(read(str | Decimal, digits)) == repr(Decimal(digits))


def test_a_validator_that_sees_the_input_gets_a_number():
    assert str(read(Annotated[Decimal, p.BeforeValidator(abs)], "-19.90")) == "19.90"


def test_a_decimal_is_bounded_past_the_digits_of_a_float():
    assert str(read(bounded(Decimal, max_digits=20, decimal_places=2), "9" * 18 + ".99")) == "9" * 18 + ".99"
    shape = as_shape(list[bounded(Decimal, gt=Decimal("12345678901234567.88"))])
    assert shape.accepts("[12345678901234567.89]")
    assert not shape.accepts("[12345678901234567.88]")


class Colour(Enum):
    RED = auto()
    BLUE = auto()


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Level(IntEnum):
    LOW = 1
    HIGH = 10


class Cat(BaseModel):
    kind: Literal["cat", "kitten"] = "cat"


class Dog(BaseModel):
    kind: Literal[Colour.RED] = Colour.RED
    age: int = 0
    friend: "Annotated[Cat | Dog, Field(discriminator='kind')] | None" = None


class Point(NamedTuple):
    x: int
    y: int = 0


class Folder(TypedDict):
    name: str
    inside: NotRequired[list["Folder"]]


class Aliased(BaseModel):
    first: str = Field(alias="First Name")
    city: str = Field(validation_alias=p.AliasPath("address", "city"))
    age: int = Field(0, validation_alias=p.AliasChoices("years", "age"))


@dataclass
class Range:
    high: float = inf
    ends: tuple[float, float] = (-inf, inf)
    width: float = field(init=False, default=0)


Marker = Enum("Marker", {"START": object(), "END": object()})
UserId = NewType("UserId", int)
Tree = TypeAliasType("Tree", "list[Tree] | Decimal")
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "text", "value", "bad"),
    [
        (list[Colour], '["RED", 2]', [Colour.RED, Colour.BLUE], '["GREEN"]'),
        (list[int | Level], '["HIGH", 3]', [Level.HIGH, 3], '["10"]'),
        (list[Literal[Colour.RED, Size.SMALL]], '["RED", "s"]', [Colour.RED, Size.SMALL], '["BLUE"]'),
        (dict[Literal[1, 2], int], '{"1": 5, "2": 6}', {1: 5, 2: 6}, '{"3": 5}'),
        (
            dict[Colour, Size],
            '{"BLUE": "s", "1": "l"}',
            {Colour.BLUE: Size.SMALL, Colour.RED: Size.LARGE},
            '{"3": "s"}',
        ),
        (dict[Size, int], '{"s": 1}', {Size.SMALL: 1}, '{"s": 1, "s": 2}'),
        (list[Pet], '[{"kind": "kitten"}, {"kind": "RED"}]', [Cat(kind="kitten"), Dog()], "[{}]"),
        (list[Marker], '["END"]', [Marker.END], "[1]"),
        (Point, "[1]", Point(1, 0), "[1, 2, 3]"),
        (
            list[Folder],
            '[{"name": "a", "inside": [{"name": "b"}]}]',
            [{"name": "a", "inside": [{"name": "b"}]}],
            "[{}]",
        ),
        (
            Aliased,
            '{"First Name": "A", "city": "B", "years": 3}',
            Aliased(**{"First Name": "A", "address": {"city": "B"}, "age": 3}),
            '{"first": "A", "city": "B"}',
        ),
        (Range, "{}", Range(), '{"high": "x"}'),
        (UserId, "7", 7, "x"),
        (TypeAliasType("Maybe", UserId | None), "null", None, "x"),
        (TypeAliasType("Mood", Literal["calm"]), "calm", "calm", "x"),
        (list[UserId], "[7]", [7], '["7"]'),
        (Tree, "[1.10, [2]]", [Decimal("1.10"), [Decimal(2)]], '["a"]'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_python_as_people_write_it(kind, text, value, bad):
    shape = as_shape(kind)
    assert shape.accepts(text)
    assert repr(shape.parse(text)) == repr(value)
    assert not shape.constraint.matches(bad)
    with pytest.raises(ConstraintError):
        shape.parse(bad)


def test_a_field_that_init_does_not_take_is_not_offered():
    assert not as_shape(Range).constraint.matches('{"width": 1}')


def test_an_alias_of_str_is_free_text():
    assert as_shape(NewType("Name", str)).is_free_text


async def test_a_tool_takes_the_same_types():
    @tool
    def plan(folder: Folder, colour: Colour, until: float = inf, who: UserId = 1) -> Folder: ...

    found = call(plan).parse('{"function": "plan", "arguments": {"folder": {"name": "a"}, "colour": "RED"}}')
    assert found.arguments == {"folder": {"name": "a"}, "colour": Colour.RED}
    assert plan.returns.validate_python({"name": "a"}) == {"name": "a"}


def test_keys_that_cannot_be_text_are_refused():
    with pytest.raises(ShapeError, match="keys are text"):
        as_shape(dict[tuple[int, int], str])


class Order(BaseModel):
    """What was bought."""

    colour: Colour
    kind: Literal["order"] = "order"
    price: Decimal = Field(gt=0, max_digits=6, decimal_places=2)
    at: Point
    note: str | None = Field(None, max_length=30, description="Any wish")
    tags: set[Size] = set()


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (
            Order,
            '{"colour": <"RED" (1) or "BLUE" (2)>, "kind": "order", '
            '"price": <number, above 0, at most 4 digits before the point, at most 2 decimal places>, '
            '"at": [<integer, x>, <integer, y, optional>], '
            '"note": <string, at most 30 characters, or null, Any wish, optional>, '
            '"tags": <[<"s" or "l">, ...], none twice, optional>}, What was bought.',
        ),
        (tuple[p.PositiveInt, Literal[Colour.RED]], '[<integer, above 0>, <"RED" (1)>]'),
        (
            p.conlist(p.HttpUrl, min_length=1, max_length=3),
            "[<URL that starts with http:// or https://>, ...], 1 to 3 items",
        ),
        (dict[date, bounded(time, ge=time(9))], "{<YYYY-MM-DD>: <HH:MM, not before 09:00:00>, ...}"),
        (list[bounded(str, pattern=re.compile("^a", re.I))], "[<string, pattern (?i)^a>, ...]"),
        (Folder, 'Folder\nwhere Folder is {"name": <string>, "inside": <[<Folder>, ...], optional>}'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_describe_tells_all_that_the_mask_holds(kind, form):
    assert describe(kind) == f"JSON in this form: {form}"
