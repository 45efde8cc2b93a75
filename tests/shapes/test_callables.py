"""Tools as people write them: Field defaults, methods, partials and objects."""

from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper
from itertools import count
from typing import Annotated

import pytest
from pydantic import Field

from tuichat import Chat, listen, say
from tuichat.language.errors import ScriptError, ShapeError
from tuichat.language.shapes import call, describe
from tuichat.language.tools import tool
from tuichat.testing import ScriptedModel


def written(name, arguments):
    return f'{{"function": "{name}", "arguments": {{{arguments}}}}}'


@tool(read_only=True)
def forecast(
    city: str = Field(min_length=2, description="Where"),
    days: int = Field(3, ge=1, le=7),
    tags: list[str] = Field(default_factory=list),  # noqa: B008
    unit: Annotated[str, Field(default="C")] = "C",
) -> list:
    return [city, days, tags, unit]


async def test_a_field_as_a_default_is_masked_and_gives_its_value():
    shape = call(forecast)
    assert not shape.constraint.matches(written("forecast", '"city": "Oslo", "days": 99'))
    assert not shape.constraint.matches(written("forecast", '"days": 2'))
    assert await shape.parse(written("forecast", '"city": "Oslo"')).run() == ["Oslo", 3, [], "C"]
    assert await forecast("Oslo", unit="F") == ["Oslo", 3, [], "F"]
    assert "Where" in describe(forecast)
    with pytest.raises(TypeError, match="'city'"):
        forecast(days=2)


async def test_a_field_in_an_annotation_may_hold_the_default_or_an_alias():
    @tool
    def send(
        from_: Annotated[str, Field(alias="from")],
        to: Annotated[str, Field(default_factory=lambda given: given["from_"])],
        copies: Annotated[int, Field(default=1)],
    ) -> list:
        return [from_, to, copies]

    found = call(send).parse(written("send", '"from": "Ann"'))
    assert (found.arguments, await found.run()) == ({"from_": "Ann"}, ["Ann", "Ann", 1])


async def test_a_factory_runs_once_a_call_and_is_not_recorded():
    @tool(read_only=True)
    def ticket(number: int = Field(default_factory=count(1).__next__), note: str = "") -> int:
        return number

    async def bot():
        yield listen()
        yield say(str(await call(ticket).parse(written("ticket", "")).run()))
        yield listen()

    async with Chat(bot, model=ScriptedModel({})) as chat:
        assert await chat.send("hi") == "1"
        assert [one.arguments for one in chat.last.calls] == [{"note": ""}]
    assert await ticket() == 2


@tool
def elsewhere(word: str) -> str:
    return word


@dataclass
class Shop:
    name: str
    kept = elsewhere

    @tool(read_only=True)
    async def price(self, item: str) -> str:
        """What it costs."""
        return f"{item} at {self.name}"

    @tool
    @classmethod
    def kind(cls, word: str) -> str:
        return f"{word} {cls.__name__}"

    @tool
    @staticmethod
    def echo(word: str) -> str:
        return word


async def test_a_method_is_bound_to_its_object():
    one, twin = Shop("A"), Shop("A")
    assert await one.price("tea") == await Shop.price(one, "tea") == "tea at A"
    assert one.price.read_only
    assert call(one.price) is call(one.price)
    call(twin.price)
    twin.name = "B"
    assert await call(twin.price).parse(written("price", '"item": "tea"')).run() == "tea at B"
    assert "self" not in describe(one.price)
    assert "What it costs." in describe(one.price)
    with pytest.raises(ShapeError, match="without its object"):
        call(Shop.price)


async def test_other_kinds_of_method():
    for holder in (Shop, Shop("A")):
        for found, result in [(holder.kind, "a Shop"), (holder.echo, "a"), (holder.kept, "a")]:
            assert await call(found).parse(written(found.name, '"word": "a"')).run() == result


def fetch(host: str, path: str, key: str, tries: "int" = 1) -> str:
    """Fetches a page."""
    return f"{host}{path} {key} {tries}"


@pytest.mark.parametrize(
    "bound",
    [
        partial(fetch, "h", key="secret"),
        partial(partial(fetch, "h"), key="secret"),
        update_wrapper(partial(fetch, "h", key="secret"), fetch),
        partial(tool(fetch), "h", key="secret"),
        partial(lru_cache(fetch), "h", key="secret"),
    ],
)
async def test_what_a_partial_has_bound_is_closed_to_the_model(bound):
    shape = call(tool(bound, read_only=True))
    assert await shape.parse(written("fetch", '"path": "/a", "tries": 2')).run() == "h/a secret 2"
    for arguments in ('"path": "/a", "key": "mine"', '"path": "/a", "tries": "x"'):
        assert not shape.accepts(written("fetch", arguments))
    assert describe(shape).startswith("fetch: Fetches a page.\n")
    assert "secret" not in describe(shape)


async def test_two_partials_of_one_function_are_told_apart_by_name():
    shape = call(*(tool(partial(fetch, host, key=""), name=f"from_{host}") for host in "ab"))
    assert await shape.parse(written("from_b", '"path": "/"')).run() == "b/  1"


@dataclass
class Adder:
    """Adds."""

    returns: int

    async def __call__(self, number: int) -> int:
        return number + self.returns

    def __len__(self):
        return 0


async def test_an_object_that_can_be_called():
    add = tool(Adder(2))
    assert await call(add).parse(written("Adder", '"number": 1')).run() == 3
    assert not call(add).accepts(written("Adder", '"number": "1"'))
    assert (add.description, add.returns.validate_python("4")) == ("Adds.", 4)
    with pytest.raises(ScriptError, match="takes a function"):
        tool("search")
