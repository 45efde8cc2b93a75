import re
from datetime import date
from pathlib import Path
from random import Random

import jsonschema
import pytest

from tests.support.masks import sample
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
    words,
)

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
]
ONLY_IN_GBNF = [
    words(1, 3) & ~contains("ab"),
    quote("The owl, the cat. A hat!"),
    grammar(Path("arithmetic.gbnf")),
    grammar('start: start "+" a | a\na: "1" | "(" start ")"\n%ignore " "'),
]


def probes(shape):
    random = Random(0)
    texts = [sample(shape, random) for _ in range(25)]
    texts = ["".join(one if " " <= one <= "~" or one in "\né🦉" else "é" for one in text) for text in texts]
    return texts + [text[1:] for text in texts] + [text + random.choice("ab0 ") for text in texts]


@pytest.mark.parametrize("shape", EXACT + ONLY_IN_GBNF, ids=lambda shape: repr(shape)[:30])
def test_llama_cpp_enforces_the_gbnf_as_we_do(shape, llama_grammar):
    theirs = llama_grammar(shape.constraint.as_gbnf())
    for text in probes(shape):
        assert theirs(text) == shape.constraint.matches(text), text


@pytest.mark.parametrize("shape", EXACT, ids=lambda shape: repr(shape)[:30])
def test_the_regex_means_the_same(shape):
    for text in probes(shape):
        assert bool(re.fullmatch(shape.constraint.as_regex(), text)) == shape.constraint.matches(text), text


def test_what_is_too_large_to_say_exactly_allows_more(llama_grammar):
    source = " ".join(f"word{number}," for number in range(400))
    for shape, text in [
        (quote(source), "word7, word8"),
        (length(0, 50_000), "a" * 3_000),
        (words(1, 900) & ~contains("sorry"), "so far"),
        (schema(KINDS, exact=True), '{"n": 1, "other": [], "kind": "a"}'),
    ]:
        assert llama_grammar(shape.constraint.as_gbnf())(text)
    assert not llama_grammar(quote(source).constraint.as_gbnf())("word7, word9")
    assert re.fullmatch((words(1, 2) & ~contains("a")).constraint.as_regex(), "b c")


def test_none_where_it_cannot_be_said():
    assert grammar(Path("json.gbnf")).constraint.as_regex() is None
    assert quote("a b").constraint.as_regex() is None
    assert grammar('root ::= b "x" | "x"\nb ::= root ","').constraint.as_gbnf() is None
    assert choice("a").constraint.as_json_schema() is None


def test_the_schema_for_servers_is_the_useful_subset():
    narrowed = jsonschema.Draft202012Validator(schema(KINDS).constraint.as_json_schema())
    assert narrowed.is_valid({"kind": "a", "n": 1})
    assert not narrowed.is_valid({"n": 1})
    assert not narrowed.is_valid({"kind": "a", "other": 1})
    assert schema(KINDS, exact=True).constraint.as_json_schema() == KINDS
    assembled = {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    assert schema(assembled).constraint.as_json_schema() == assembled
