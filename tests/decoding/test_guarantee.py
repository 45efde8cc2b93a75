"""A model with random logits fills holes of every shape. The checks here use none of tuichat's own."""

import ast
import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from enum import Enum
from itertools import product
from random import Random
from typing import Literal

import jsonschema
from pydantic import BaseModel, Field

from tests.support.toy_models import fill, prompt_of, random_model
from tuichat.language import shapes
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Sampling
from tuichat.language.tools import tool

WORDS = [
    *("the", " the", " cat", "cat", "red", " red", "ing", " sorry", "sor", "ry", "END", " END", "EN", "Hi"),
    *(
        ". ",
        ".\n",
        "!",
        "\n\n",
        "  ",
        "');",
        "://",
        ": ",
        ", ",
        "10",
        "25",
        "-1",
        "0.",
        "é",
        " 🦉",
        "한",
        "e9",
    ),
    *('{"', '":', '",', '"}', '"]', "}]", ' "', '\\"', "\\n", "\\u", "true", " false", "null", "()", ")+"),
    *(b"\xf0\x9f", b"\xa6\x89", b"\xa9 ", b"a\xc3"),
]
OPENINGS = ["", "", "Say: ", "https:", "I saw the", "'", "{", "1", "é", "sor", "ok\n"]
STOPS = [
    {},
    {"stop": ("END", "\n")},
    {"stop": ("'", "he c"), "stop_at": (". ",)},
    {"stop": ("한",), "stop_at": ("  ",)},
]
SOURCE = "The cat sat, and then the red owl 🦉 left. It's gone!"


class Colour(Enum):
    RED = "red"
    REDDISH = "reddish"


@dataclass
class Point:
    x: int
    label: str


class Ticket(BaseModel):
    urgent: bool
    score: int = Field(ge=1, le=5)
    tags: list[Literal["cat", "red"]] = Field(max_length=3)


@tool(read_only=True)
def paint(colour: Literal["red", "blue"], wet: bool) -> str:
    """Paints."""
    return colour


def record(**properties):
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def is_json(schema):
    return lambda text: jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))


def is_sum(text):
    return re.fullmatch(r"[1-9()+]+", text) and not any(
        isinstance(node, ast.UnaryOp | ast.Call | ast.Tuple) for node in ast.walk(ast.parse(text))
    )


def is_quote(text):
    return text in SOURCE and set(re.findall(r"[\w']+", text)) <= set(re.findall(r"[\w']+", SOURCE))


def ends_sentences(text):
    return re.search(r"[.!?…。！？]\W*$", text)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMAS = [
    record(note=STRING, ok={"type": "boolean"}),
    record(
        id={"type": "string", "pattern": "^[a-c]{2}-[0-9]+$"},
        n={"type": "number", "minimum": -1, "maximum": 9},
    ),
    {"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 4}, "minItems": 2},
    {"anyOf": [{"const": "é"}, {"type": "null"}, record(more={"$ref": "#"})]},
]
PATTERNS = [
    r"[a-z]+ing",
    r"\d{2,4}(\.\d)?",
    r"(cat|red)( the)*!",
    r"[^\n]{3,}é",
    r"\w+@\w+\.(org|com)",
    r"(?i)hi\s?.*",
]
TICKET = record(
    urgent={"type": "boolean"},
    score={"enum": [1, 2, 3, 4, 5]},
    tags={"type": "array", "items": {"enum": ["cat", "red"]}, "maxItems": 3},
)
PAINT = record(
    function={"const": "paint"}, arguments=record(colour={"enum": ["red", "blue"]}, wet={"type": "boolean"})
)

CASES = [
    (str, lambda text: True),
    (int, lambda text: re.fullmatch(r"-?(0|[1-9][0-9]*)", text)),
    (float, lambda text: isinstance(json.loads(text), int | float)),
    (bool, lambda text: text.lower() in ("true", "false", "yes", "no")),
    (date, date.fromisoformat),
    (Literal["cat", "catalog"], lambda text: text in ("cat", "catalog")),
    (Colour, lambda text: text in ("red", "reddish")),
    (list[int], is_json({"type": "array", "items": INTEGER})),
    (int | None, is_json({"type": ["integer", "null"]})),
    (Point, is_json(record(x=INTEGER, label=STRING))),
    (Ticket, is_json(TICKET)),
    (shapes.integer(-12, 250), lambda text: -12 <= int(text) <= 250),
    (shapes.number(0.5, 10.25), lambda text: 0.5 <= float(text) <= 10.25),
    (shapes.choice("1", "10", "鱻", "the cat"), lambda text: text in ("1", "10", "鱻", "the cat")),
    (shapes.contains("cat"), lambda text: "cat" in text),
    (shapes.starts_with("Hi 🦉"), lambda text: text.startswith("Hi 🦉")),
    (shapes.length(3, 12), lambda text: 3 <= len(text) <= 12),
    (shapes.words(2, 4), lambda text: 2 <= len(text.split()) <= 4),
    (shapes.sentences(1, 2), ends_sentences),
    (shapes.quote(SOURCE), is_quote),
    (~shapes.contains("sorry"), lambda text: "sorry" not in text),
    (shapes.length(4, 20) & ~shapes.contains("a"), lambda text: 4 <= len(text) <= 20 and "a" not in text),
    (shapes.choice("no") | shapes.regex(r"\d+!"), lambda text: re.fullmatch(r"no|\d+!", text)),
    (shapes.grammar('root ::= term ("+" term)*\nterm ::= [1-9] | "(" root ")"'), is_sum),
    (shapes.grammar('root ::= word "ing"\nword ::= [a-z]+'), lambda text: re.fullmatch("[a-z]+ing", text)),
    (
        shapes.grammar('start: "[" start "]" | "x"'),
        lambda text: text.strip("[]") == "x" == text[len(text) // 2],
    ),
    (shapes.call(paint), is_json(PAINT)),
    *((shapes.regex(pattern), re.compile(pattern).fullmatch) for pattern in PATTERNS),
    *((shapes.schema(schema), is_json(schema)) for schema in SCHEMAS),
]


def options_for(shape, random):
    budgets = [2, 4, 8, 12, 20, 30] if shape.takes_stops else [16, 36, 44, 52, 60, 70]
    options = {
        "prompt": prompt_of(f"u:{random.random()}", opening=random.choice(OPENINGS)),
        "sampling": Sampling(random.choice([0, 0.7, 2]), min_p=random.choice([0, 0.05]), seed=1),
        "max_tokens": random.choice(budgets),
        "min_tokens": random.choice([0, 0, 0, 1]),
        "on_limit": "close",
        "inspect": random.random() < 0.1,
    }
    return options | random.choice(STOPS) if shape.takes_stops else options


async def test_a_hole_fits_its_shape_or_raises():
    random, endings, filled = Random(7), Counter(), Counter()
    models = [random_model(WORDS, end_bonus=6), random_model(WORDS, end_bonus=3, memory=2, spread=5)]
    for case, _ in product(range(len(CASES)), range(60)):
        shape, fits = CASES[case]
        options = options_for(shapes.as_shape(shape), random)
        try:
            result = await fill(random.choice(models), shape, **options)
        except ConstraintError:
            endings["raised"] += 1
            least = 20 if shapes.as_shape(shape).takes_stops else 70
            assert options["max_tokens"] < least or not shapes.as_shape(shape).may_close, (shape, options)
            continue
        if result.misfit:  # the runtime fills it again
            endings["misfit"] += 1
            continue
        text, context = result.text, (shape, options, result)
        assert fits(text), context
        assert result.usage.generated_tokens <= options["max_tokens"], context
        assert not any(phrase in text for phrase in options.get("stop", ())), context
        assert not any(phrase in text[:-1] for phrase in options.get("stop_at", ())), context
        endings[result.ending] += 1
        filled[case] += 1
    assert filled.total() >= 2000
    assert endings["raised"] + endings["misfit"] < 0.1 * endings.total(), endings
    assert min(endings[ending] for ending in ("model", "stop", "shape", "cut")) > 100, endings
    assert min(filled[index] for index in range(len(CASES))) >= 15, filled
