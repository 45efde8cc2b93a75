from datetime import date
from pathlib import Path
from random import Random

import pytest

from tests.support.masks import after, sample, spelt
from tuichat.language.shapes import (
    as_shape,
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

RECORD = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        "tags": {"type": "array", "items": {"type": "string", "minLength": 2}, "minItems": 2},
        "when": {"type": "string", "format": "date-time"},
        "next": {"$ref": "#"},
    },
    "required": ["id", "tags"],
    "additionalProperties": False,
}
SHAPES = [
    as_shape(str),
    as_shape(date),
    integer(-500, -17),
    number(0.25, 0.75),
    words(4, 6) & contains("é!") & ~contains(".."),
    sentences(2, 3) & length(0, 60),
    starts_with("🦉") | choice("鱻"),
    regex(r"[α-ω]{3,}\d"),
    quote("One fish, two fish; red fish.") & words(2, 4),
    schema(RECORD),
    schema(RECORD, exact=True),
    grammar('root ::= a\na ::= b "x" | "(" a a ")"\nb ::= a "y" | ""'),
    grammar('start: pair+\npair: "<" WORD start? ">"\n%import common.WORD\n%ignore " "'),
    *(grammar(Path(f"{name}.gbnf")) for name in ("json", "list", "arithmetic", "address")),
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: repr(shape)[:40])
def test_every_start_has_an_ending(shape):
    random = Random(0)
    for _ in range(25):
        shape.parse(sample(shape, random, steps=50))


@pytest.mark.parametrize(
    ("shape", "written", "ending"),
    [
        (schema(RECORD), '{"id": "A', 'A-000","tags":["..",".."]}'),
        (schema(RECORD, exact=True), '{"tags": ["ab", "cd', '"],"id":"AA-000"}'),
        (grammar(Path("json.gbnf")), '{"a": [{"b": "c\\', 'b"}]}'),
        (grammar(Path("arithmetic.gbnf")), "((1 + (2 *", "0)))"),
        (sentences(1, 2), "It was a", "."),
        (sentences(2, 2), "It was a", ". 0."),
        (contains("hello"), "I say hel", "lo"),
        (quote("The owl flew home"), "owl fl", "ew"),
        (choice("yes", "no"), "no", ""),
    ],
)
def test_endings_are_short(shape, written, ending):
    assert spelt(after(shape, written).ending(100)).decode() == ending


def test_an_ending_completes_a_character():
    written = "ok 🦉".encode()[:-2]
    assert (written + spelt(after(regex("ok [🦉🦊]!"), written).ending(9))).decode() == "ok 🦉!"


def test_an_ending_keeps_to_its_limit():
    matcher = after(regex("[0-9]{6}"), "12")
    assert matcher.ending(3) is None
    assert len(matcher.ending(4)) == 4


def test_near_the_limit_an_old_ending_gives_way_to_a_shorter_one():
    matcher = after(length(6, 99))
    assert len(matcher.ending(100)) == 6
    for byte in b"abcde":
        matcher.consume(byte)
    assert len(matcher.ending(7)) == 1


def test_deep_nesting_is_closed():
    assert (
        spelt(after(grammar('root ::= "(" root ")" | "x"'), "(" * 3_000).ending(9_000)) == b"x" + b")" * 3_000
    )
