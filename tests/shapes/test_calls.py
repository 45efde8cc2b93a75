import json
from dataclasses import dataclass, make_dataclass
from datetime import date
from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import Field

from tests.support.masks import sample
from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.generation import Message, ToolList, ToolResult
from tuichat.language.shapes import as_shape, call, describe, schema
from tuichat.language.steps import result, system
from tuichat.language.tools import SchemaTool, tool


@dataclass
class Place:
    city: str


@tool(read_only=True)
def search(query: str, limit: Annotated[int, Field(ge=1, le=5)] = 3, json: Literal["a", "b"] = "a") -> str:
    """Searches
    the web."""
    return f"{query} {limit}"


@tool
def book(day: date, place: Place) -> str:
    return place.city


@tool(read_only=True)
def ping(*rest, **more) -> str:
    return "pong"


async def test_a_call_has_typed_arguments_and_runs():
    shape = call(search, book, ping)
    found = shape.parse('{"function": "search", "arguments": {"query": "owls"}}')
    assert (found.name, found.arguments, await found.run()) == ("search", {"query": "owls"}, "owls 3")
    found = shape.parse('{"function": "book", "arguments": {"day": "2024-05-01", "place": {"city": "Oslo"}}}')
    assert found.arguments == {"day": date(2024, 5, 1), "place": Place("Oslo")}
    assert await shape.parse('{"function": "ping", "arguments": {}}').run() == "pong"
    assert not shape.may_close


@pytest.mark.parametrize(
    "text",
    [
        "null",
        '{"function": "book", "arguments": {"query": "x"}}',
        '{"function": "search", "arguments": {"query": "x", "limit": 6}}',
        '{"function": "search", "arguments": {"query": "x", "other": 1}}',
        '{"function": "search"}',
        '{"function": "erase", "arguments": {}}',
    ],
)
def test_anything_else_is_refused_by_mask_and_check_alike(text):
    assert not call(search, book).constraint.matches(text)
    with pytest.raises(ConstraintError):
        call(search, book).parse(text)


def test_a_misfit_names_the_argument():
    with pytest.raises(ConstraintError, match=r"arguments\.limit, 6 is greater"):
        call(search, book).parse('{"function": "search", "arguments": {"query": "x", "limit": 6}}')


def test_an_optional_call_may_be_none():
    shape, random = call(search, book, optional=True), Random(0)
    calls = [shape.parse(sample(shape, random, steps=60)) for _ in range(30)]
    assert {found and found.name for found in calls} == {None, "search", "book"}


def test_two_tools_may_each_have_a_type_of_the_same_name():
    other = make_dataclass("Place", [("height", int)])

    @tool
    def climb(place: other) -> None: ...

    assert call(book, climb).parse(
        '{"function": "climb", "arguments": {"place": {"height": 3}}}'
    ).arguments == {"place": other(3)}


def test_describe_shows_the_form_to_write():
    assert describe(search) == (
        "search: Searches the web.\n"
        '{"function": "search", "arguments": {"query": <string>, '
        '"limit": <integer, minimum 1, maximum 5, optional>, "json": <"a" or "b", optional>}}'
    )
    assert describe(call(search, book)) == describe(search, book)
    assert "null" in describe(call(search, optional=True))


def test_refusals():
    @tool
    def odd(thing: Random) -> None: ...

    for tools, message in [
        ((), "at least one"),
        ((print,), "@tool"),
        ((odd,), "cannot call odd"),
        ((search, tool(search.function)), "same name"),
    ]:
        with pytest.raises(ShapeError, match=message):
            call(*tools)


TEXT, UNIT = {"type": "string"}, {"$ref": "#/$defs/Unit"}
DEFINITIONS = {
    "Unit": {"enum": ["C", "F"]},
    "Named": {"properties": {"name": TEXT}, "required": ["name"]},
    "Node": {"properties": {"next": {"allOf": [{"$ref": "#/$defs/Node"}, {"type": "object"}]}}},
}


@pytest.mark.parametrize(
    ("source", "form", "arguments"),
    [
        (
            {"anyOf": [{"$ref": "#/$defs/Named"}, {"properties": {"id": {"type": "integer"}}}]},
            '<{"name": <string>} or {"id": <integer, optional>}>',
            '{"name": "x"}',
        ),
        (
            {"properties": {"a": TEXT, "b": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            '<{"a": <string>, "b": <string, optional>} or {"a": <string, optional>, "b": <string>}>',
            '{"b": "x"}',
        ),
        (
            {"properties": {"unit": {"allOf": [UNIT], "description": "Of heat"}}},
            '{"unit": <"C" or "F", Of heat, optional>}',
            '{"unit": "F"}',
        ),
        (
            {"allOf": [{"$ref": "#/$defs/Named"}, {"properties": {"name": {"maxLength": 3}, "unit": UNIT}}]},
            '{"name": <string, at most 3 characters>, "unit": <"C" or "F", optional>}',
            '{"name": "x", "unit": "C"}',
        ),
        (
            {"properties": {"inputs": {"type": "object", "properties": {}}}, "required": ["inputs"]},
            '{"inputs": {<string>: <any>, ...}}',
            '{"inputs": {"any": 1, "keys": [2]}}',
        ),
        ({"properties": {"node": {"$ref": "#/$defs/Node"}}}, '{"node": <Node, optional>}', '{"node": {}}'),
    ],
)
def test_a_servers_tool_is_described_as_it_is_masked(source, form, arguments):
    whole = {"type": "object", "$defs": DEFINITIONS, **source}
    served = SchemaTool(lambda **arguments: None, "server", "f", "", whole, True, 1)
    assert describe(served).splitlines()[1] == f'{{"function": "f", "arguments": {form}}}'
    assert call(served).accepts(f'{{"function": "f", "arguments": {arguments}}}')


def test_only_a_record_with_no_fields_takes_no_keys():
    free = schema({"type": "object", "properties": {}})
    assert free.accepts('{"a": 1}') and "additionalProperties" not in json.loads(free.constraint.json_schema)
    assert not as_shape(make_dataclass("Empty", [])).accepts('{"a": 1}')


def test_a_description_is_data_wherever_a_script_puts_it_and_reads_as_it_did():
    def sunrise(city: str) -> str:
        """When the sun rises."""

    first, second = tool(sunrise), tool(sunrise, name="sunset")
    text = f"Use: {describe(first, list[int])} or " + describe(call(first, second, optional=True)) + "\nEnd."
    message = Message("system", system(text).parts)
    lists = [[one.name for one in part.tools] for part in message.parts if isinstance(part, ToolList)]
    assert (message.text, lists) == (text, [["sunrise"], ["sunrise", "sunset"]])
    assert [part for part in message.parts if isinstance(part, str)] == [
        "Use: ",
        f"{describe(list[int])} or ",
        "End.",
    ]
    assert result(text).parts == (ToolResult(text),)
