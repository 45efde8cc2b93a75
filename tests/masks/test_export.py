import json
import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import jsonschema
import pytest

from tests.support.masks import sample
from tuichat.language.generation import Prompt
from tuichat.language.request import Request
from tuichat.language.shapes import (
    as_shape,
    call,
    choice,
    contains,
    grammar,
    integer,
    length,
    number,
    quote,
    regex,
    schema,
    sentences,
    starts_with,
    words,
)
from tuichat.models.remote.constraints import encodings
from tuichat.models.remote.dialects import LLAMA_SERVER
from tuichat.tools import create_event, web_search

KINDS = {
    "properties": {"kind": {"const": "a"}, "n": {"type": "integer"}, "tags": {"items": {"enum": [1, "x"]}}}
}
EXACT = [
    as_shape(date),
    integer(-12, 345),
    number(0, 1.5),
    choice("a.b", '"[^-]\\', "é🦉", "x\ny"),
    regex(r"(a*)*[^\d-]{1,3}[&~^\]]"),
    length(2, 4),
    schema(KINDS),
    grammar('root ::= root "," "x" | "x"'),
    choice('"age"', "-1", "\\beef", "\tface", "]ace"),  # hex digits after an escape
    regex(r'["A-F][\t0-3]+[a-z]+ing'),
    starts_with("a"),
    as_shape(bool),
    as_shape(int),
    as_shape(float),
]


@dataclass
class Pet:
    age: int
    face: Annotated[str, regex("[a-z]+ing")]
    bed: Decimal | None = None
    diet: Literal["beef", "eggs"] = "eggs"


ONLY_IN_GBNF = [
    words(1, 3) & ~contains("ab"),
    quote("The owl, the cat. A hat!"),
    grammar(Path("arithmetic.gbnf")),
    grammar('start: start "+" a | a\na: "1" | "(" start ")"\n%ignore " "'),
    grammar('root ::= [a-z]+ "ing" | "(" root ")" | "AB" "D" | "A" "BC"'),
    grammar(Path("json.gbnf")),
    sentences(1, 2),
    words(1, 3),
    as_shape(str | None),
    as_shape(datetime),
    as_shape(Pet),
    as_shape(list[int]),
    as_shape(dict[str, float]),
    schema(True),
    call(create_event, web_search, optional=True),
]


@cache
def probes(shape):
    random = Random(0)
    texts = [sample(shape, random) for _ in range(20)]
    texts = ["".join(one if " " <= one <= "~" or one in "\né🦉" else "é" for one in text) for text in texts]
    places = [(text, random.randint(0, len(text))) for text in texts]
    shorter = [text[:place] + text[place + 1 :] for text, place in places]
    longer = [text[:place] + random.choice('ab0 ,"') + text[place:] for text, place in places]
    return texts + shorter + longer + [text + random.choice("ab0 ") for text in texts]


@pytest.mark.parametrize("shape", EXACT + ONLY_IN_GBNF, ids=lambda shape: repr(shape)[:30])
def test_servers_enforce_the_gbnf_as_we_do(shape, judge):
    theirs = judge(shape.constraint.as_gbnf())
    for text in probes(shape):
        assert theirs(text) == shape.constraint.matches(text), text


def sent(shape):
    """With the wider spellings, after an open message that ends in a space."""
    return next(encodings(LLAMA_SERVER, Request(Prompt((), "Say: "), "x", shape), True)).fields["grammar"]


@pytest.mark.parametrize("shape", EXACT + ONLY_IN_GBNF, ids=lambda shape: repr(shape)[:30])
def test_what_a_server_is_sent_forbids_no_value(shape, judge):
    theirs = judge(sent(shape))
    for text in filter(shape.constraint.matches, probes(shape)):
        assert theirs(f" {text}"), text


def test_a_comma_after_a_number_may_group_it_or_end_it(judge):
    for record in (judge(sent(as_shape(Pet))), judge(sent(schema(True)))):
        for age in ("48", "48,500", "1,048,500.25", "4.5"):
            assert record(f' {{"age": {age}, "face": "sing"}}')
        assert not record(' {"age": 48,5, "face": "sing"}')
    numbers = judge(sent(as_shape(list[int])))
    assert all(numbers(f" [{items}]") for items in ("48,5", "48,500", "48, 5", "48,5000,1"))


@pytest.mark.parametrize("shape", EXACT, ids=lambda shape: repr(shape)[:30])
def test_the_regex_means_the_same(shape):
    for text in probes(shape):
        assert bool(re.fullmatch(shape.constraint.as_regex(), text)) == shape.constraint.matches(text), text


def test_what_is_too_large_to_say_exactly_allows_more(judge):
    source = " ".join(f"word{number}," for number in range(400))
    for shape, text in [
        (quote(source), "word7, word8"),
        (grammar('root ::= "(" root ")" | x{1,60}\nx ::= ("a" "b"?){1,60} "c"'), "(abac)"),
        (length(0, 50_000), "a" * 3_000),
        (words(1, 900) & ~contains("sorry"), "so far"),
        (schema(KINDS, exact=True), '{"n": 1, "other": [], "kind": "a"}'),
    ]:
        assert judge(shape.constraint.as_gbnf())(text)
    assert not judge(quote(source).constraint.as_gbnf())("word7, word9")
    assert re.fullmatch((words(1, 2) & ~contains("a")).constraint.as_regex(), "b c")


def test_none_where_it_cannot_be_said():
    assert grammar(Path("json.gbnf")).constraint.as_regex() is None
    assert quote("a b").constraint.as_regex() is None
    assert grammar('root ::= b "x" | "x"\nb ::= root ","').constraint.as_gbnf() is None
    assert choice("a").constraint.json_schema is None


def test_the_schema_for_servers_is_the_useful_subset():
    narrowed = jsonschema.Draft202012Validator(json.loads(schema(KINDS).constraint.json_schema))
    assert narrowed.is_valid({"kind": "a", "n": 1})
    assert not narrowed.is_valid({"n": 1})
    assert not narrowed.is_valid({"kind": "a", "other": 1})
    assert json.loads(schema(KINDS, exact=True).constraint.json_schema) == KINDS
    assembled = {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    assert json.loads(schema(assembled).constraint.json_schema) == assembled
