"""Recording a tool's result does not change it, and a replay gives an equal value."""

from dataclasses import replace

import pytest

from tests.support.scripts import edit
from tuichat import Chat, ToolError, evaluate
from tuichat.evaluation.kept import results_in
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.testing import ScriptedModel

SOURCE = """
    from collections import Counter
    from dataclasses import dataclass, field
    from datetime import date, datetime, timedelta
    from decimal import Decimal
    from enum import Enum
    from ipaddress import IPv4Network
    from math import inf, nan
    from pathlib import Path
    from typing import Annotated, Any, NamedTuple, TypedDict
    from zoneinfo import ZoneInfo
    from pydantic import *

    class Price(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def scale(cls, value):
            return value * 100

    class Fee(BaseModel):
        cents: int

        @model_validator(mode="after")
        def scale(self):
            self.cents *= 100
            return self

    class Sale(Price):
        off: float

    class Account(BaseModel, extra="forbid"):
        name: str = Field(validation_alias="Name", serialization_alias="NAME")
        pin: int = Field(exclude=True)
        key: SecretStr = SecretStr("hunter2")
        share: Annotated[float, PlainSerializer(round)] = 0.25

        @computed_field
        def upper(self) -> str:
            return self.name.upper()

    class Login(Price):
        password: str = "hunter2"

    class Card(BaseModel):
        number: Annotated[str, PlainSerializer(lambda number: number[-2:])] = "hunter2"

    @dataclass
    class Session:
        def __post_init__(self):
            self.token = "hunter2"

    class Host(BaseModel):
        address: IPv4Network

    class Bill(Host):
        price: Price

    class Ticket(BaseModel):
        seats: Annotated[Any, PlainValidator(range), PlainSerializer(len)]

    class Booking(Ticket):
        price: Price

    @dataclass(frozen=True, slots=True)
    class Size:
        mm: int

        def __post_init__(self):
            object.__setattr__(self, "mm", self.mm * 10)

    class Point(NamedTuple):
        x: float

    @dataclass(frozen=True)
    class Item:
        count: int
        price: Decimal = Decimal(1)
        size: Size | None = None

    @dataclass
    class Scan:
        data: bytes
        page: int

    class Basket(BaseModel):
        item: Item
        price: Price

    class Colour(Enum):
        RED = "red"

    class Line(TypedDict):
        fee: Fee
        day: date

    @tool(read_only=True)
    def fetch() -> HINT:
        return VALUE

    async def bot():
        yield listen()
        got = await fetch()
        while True:
            yield say(f"{got!r} {getattr(got, 'key', SecretStr('')).get_secret_value()}".strip())
            yield listen()
"""
ACCOUNT = "Account(Name='a', pin=4711)"


def bot(script, hint, value):
    return script(SOURCE.replace("HINT", hint).replace("VALUE", value))


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        ("Price", "Price(cents=3)", "Price(cents=300)"),
        ("Price", "{'cents': 3}", "Price(cents=300)"),
        ("Any", "[Price(cents=3)]", "[Price(cents=300)]"),
        ("Price", "Sale(cents=3, off=inf)", "Sale(cents=300, off=inf)"),
        ("Fee | None", "Fee(cents=3)", "Fee(cents=300)"),
        ("dict[str, list[Fee]]", "{'a': (Fee(cents=3),)}", "{'a': [Fee(cents=300)]}"),
        (
            "Line",
            "{'fee': Fee(cents=3), 'day': '2020-01-02'}",
            "{'fee': Fee(cents=300), 'day': datetime.date(2020, 1, 2)}",
        ),
        ("Annotated[int, AfterValidator(lambda n: n * 100)]", "300", "300"),
        (
            "Account",
            ACCOUNT,
            "Account(name='a', pin=4711, key=SecretStr('**********'), share=0.25, upper='A') hunter2",
        ),
        ("set[Size]", "{Size(3)}", "{Size(mm=30)}"),
        ("dict", "{'a': inf, 'b': [nan, -inf], 1: (2,)}", "{'a': inf, 'b': [nan, -inf], 1: (2,)}"),
        (
            "Any",
            "[Point(inf), Colour.RED, Counter('aa')]",
            "[Point(x=inf), <Colour.RED: 'red'>, Counter({'a': 2})]",
        ),
        (
            "list",
            "[Decimal('2.50'), Path('a'), timedelta(1)]",
            "[Decimal('2.50'), PosixPath('a'), datetime.timedelta(days=1)]",
        ),
        ("str | date", "date(2020, 1, 2)", "datetime.date(2020, 1, 2)"),
        (
            "datetime",
            "datetime(2020, 1, 2, tzinfo=ZoneInfo('UTC'))",
            "datetime.datetime(2020, 1, 2, 0, 0, tzinfo=zoneinfo.ZoneInfo(key='UTC'))",
        ),
        ("Ticket", "Ticket(seats=2)", "Ticket(seats=range(0, 2))"),
        (
            "Bill",
            "Bill(address='192.0.2.1', price=Price(cents=3))",
            "Bill(address=IPv4Network('192.0.2.1/32'), price=Price(cents=300))",
        ),
        ("bytes", "bytes([255])", "b'\\xff'"),
        ("Item", "Item('12', '2.50', Size(3))", "Item(count=12, price=Decimal('2.50'), size=Size(mm=30))"),
        ("list[Item] | None", "[Item('12')]", "[Item(count=12, price=Decimal('1'), size=None)]"),
        ("set[Item]", "{Item('12')}", "{Item(count=12, price=Decimal('1'), size=None)}"),
        ("Point", "Point('1.5')", "Point(x=1.5)"),
        ("dict[str, Point]", "{'a': Point('1.5')}", "{'a': Point(x=1.5)}"),
        (
            "Basket",
            "Basket(item=Item('12'), price=Price(cents=3))",
            "Basket(item=Item(count=12, price=Decimal('1'), size=None), price=Price(cents=300))",
        ),
        ("Point", "Point(inf)", "Point(x=inf)"),
        ("Item", "Item(None)", "Item(count=None, price=Decimal('1'), size=None)"),
        ("Scan", "Scan(bytes([255]), '2')", "Scan(data=b'\\xff', page=2)"),
        ("Any", "Item('12')", "Item(count='12', price=Decimal('1'), size=None)"),
    ],
)
async def test_the_script_gets_what_the_tool_returned_live_and_resumed(script, hint, value, expected):
    path = bot(script, hint, value)
    async with Chat(path, ScriptedModel({}), history=True) as chat:
        assert await chat.send("Hi") == expected
    async with Chat(path, ScriptedModel({}), resume=chat.id) as resumed:
        assert await resumed.send("Again") == expected


async def test_a_plain_result_is_stored_once_and_an_old_row_replays_as_it_ran(script):
    async with Chat(bot(script, "dict[str, date]", "{'a': date.min}"), ScriptedModel({})) as chat:
        await chat.send("Hi")
        assert (chat.last.calls[0].result, chat.last.calls[0].exact) == ({"a": "0001-01-01"}, None)
    path = bot(script, "Price", "Price(cents=3)")
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("Hi")
    opening, turn = chat.turns
    old = replace(turn, records=[replace(turn.records[0], exact=None), turn.records[1]])
    async with Chat(path, ScriptedModel({}), past=[opening, old]) as chat:
        assert await chat.send("Again") == "Price(cents=30000)"


async def test_an_edited_class_keeps_the_value_or_carries_over(script, events):
    path = bot(script, "Price", "Price(cents=3)")
    async with Chat(path, ScriptedModel({}), on_event=events.append) as chat:
        await chat.send("Hi")
        edit(path, "class Price(BaseModel):", "class Price(BaseModel):\n    unit: str = 'EUR'")
        edit(path, "-> Price:", "-> Price | None:")
        assert await chat.reload() is None
        assert await chat.send("Again") == "Price(unit='EUR', cents=300)"
        edit(path, "unit: str = 'EUR'", "unit: str")
        assert "annotation has changed" in await chat.reload()


async def test_a_case_keeps_the_value_until_its_result_is_edited(script):
    path = bot(script, "Price", "Price(cents=3)")
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("Hi")
    [kept] = results_in(chat.turns)
    edit(path, "Price(cents=3)", "1 / 0")
    cases = [{"input": "Hi", "results": [one]} for one in (kept, kept | {"result": {"cents": 4}})]
    report = await evaluate(path, cases, ScriptedModel({}))
    assert [case.reply for case in report.cases] == ["Price(cents=300)", "Price(cents=400)"]


@pytest.mark.parametrize(
    ("hint", "value"),
    [("Account", ACCOUNT), ("list[Price]", "[Login(cents=3)]"), ("Card", "Card()"), ("Any", "Session()")],
)
async def test_a_case_and_an_export_hold_nothing_that_a_result_s_json_hides(script, hint, value):
    async with Chat(bot(script, hint, value), ScriptedModel({}), history=True) as chat:
        await chat.send("Hi")
        assert "hunter2" in str(results_in(chat.turns, private=True))
        assert "hunter2" not in str(results_in(chat.turns))
    with History() as history:
        assert '"exact"' not in export(history, chat.id, "json")


@pytest.mark.parametrize(
    ("hint", "value"), [("dict", "{1: (inf, Colour.RED, date.min, Size(3))}"), ("bytes", "bytes([255])")]
)
async def test_a_case_keeps_the_very_value_if_its_json_hides_nothing(script, hint, value):
    async with Chat(bot(script, hint, value), ScriptedModel({})) as chat:
        await chat.send("Hi")
    assert "exact" in results_in(chat.turns)[0]


@pytest.mark.parametrize("name", ["KeyboardInterrupt", "SystemExit", "str", "eval", "ExceptionGroup"])
async def test_a_kept_failure_is_only_ever_an_ordinary_error(script, name):
    case = {"input": "Hi", "results": [{"name": "fetch", "error": "down", "types": [name]}]}
    report = await evaluate(bot(script, "int", "1"), [case], ScriptedModel({}))
    assert report.cases[0].error == "down"


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        ("Price", "'3'"),
        ("Item", "Item('twelve')"),
        ("list[Item]", "[Item(1), Item(2.5)]"),
        ("Point", "Point('far')"),
        ("Annotated[int, AfterValidator(len)]", "3"),
        ("Any", "object()"),
        ("str", "chr(0xD800)"),
        ("Booking", "Booking(seats=2, price=Price(cents=3))"),
    ],
)
async def test_what_cannot_be_recorded_is_a_tool_error(script, hint, value):
    async with Chat(bot(script, hint, value), ScriptedModel({})) as chat:
        with pytest.raises(ToolError, match="does not fit"):
            await chat.send("Hi")
