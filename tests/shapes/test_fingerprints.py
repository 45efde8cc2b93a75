import os
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import Field

from tuichat import call, choice, grammar, integer, quote, regex, schema, tool, words
from tuichat.language.shapes import as_shape
from tuichat.language.shapes.text import TextShape


@tool
def weather(city: str):
    """Gives the weather."""


@tool(name="weather")
def forecast(city: str):
    """Gives the forecast."""


class Size(Enum):
    SMALL = 1
    LARGE = 2


def shapes():
    """No two of them fill a hole alike."""
    kinds = [str, int, bool, date, Size, int | None, str | None, Literal["a", "b"], list[int], list[Size]]
    kinds += [Annotated[str, words(1, 5)], Annotated[str, words(1, 6)], Annotated[int, Field(gt=0)]]
    kinds += [make_dataclass("Row", [("a", Annotated[str, Field(description=text)])]) for text in "xy"]
    return [
        *map(as_shape, kinds),
        as_shape(str | None).in_line,
        integer().before(" + 1"),
        integer(1, 5),
        choice("a", "b"),
        choice({"a": 1, "b": 2}),
        choice({"a": 1, "b": 3}),
        choice({"a": object(), "b": {"x", "y", "z"}, "c": shapes}),
        regex("a" * 200 + "b" + "a" * 200),
        regex("a" * 200 + "c" + "a" * 200),
        quote("one two"),
        quote("one three"),
        grammar('root ::= "a" | "b"'),
        grammar('start: "a" | "b" start'),
        schema({"properties": {"a": {}}}),
        schema({"properties": {"a": {}}}, exact=True),
        call(weather),
        call(forecast),
        call(weather, optional=True),
        call(weather, may_talk=True),
    ]


def test_shapes_that_differ_have_different_fingerprints():
    assert len({shape.fingerprint for shape in shapes()}) == len(shapes())


def test_a_fingerprint_is_the_same_in_another_process():
    program = f"import runpy; print(*(s.fingerprint.hex() for s in runpy.run_path({__file__!r})['shapes']()))"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == [shape.fingerprint.hex() for shape in shapes()]


def test_a_new_field_counts_or_raises():
    @dataclass(frozen=True)
    class Wider(TextShape):
        extra: object = None

    def having(extra):
        return Wider(choice("a").expression, "a", "is a", extra=extra).fingerprint

    assert having(1) == having(1) != having(2)
    with pytest.raises(TypeError, match="no fingerprint"):
        having(object())
