"""Reads the result of a sum that a model works before it answers.

Held to a numeral, a model that wanted `660 / 15 = 44` would give 660.
"""

import re
from dataclasses import replace

import regex  # type: ignore[import-untyped, unused-ignore]

from tuichat.language.shapes.spellings import UNDECIDED, Fits, Reading, read_number

_SIGNS = r"\-+*/x×÷"
_TERM = r"[-($]*+[0-9]++(?:[.,][0-9]++)*+\)*+"
_OPERATOR = rf"(?: ?[{_SIGNS}] ?|(?<![x×] 10)(?<![x×]10)\^| (?:plus|minus|times|divided by|multiplied by) )"
_EQUALS = "(?: ?= ?| (?:equals|is equal to|is) )"
_WORKED = regex.compile(rf"[\s*]{{0,4}}(?:{_TERM}(?:{_OPERATOR}{_TERM})++{_EQUALS})++")


def read_bare_number(text: str, is_final: bool, fits: Fits, follows: str) -> Reading | None:
    """`follows` is the script's own text after the hole. What that says anyway is not dropped."""
    is_operand = re.match(rf" ?[{_SIGNS}^=](?![a-z*])", follows)
    reading = (_read_operand if is_operand else _read_result)(text, is_final, fits)
    is_said = reading and reading.dropped and follows.startswith(reading.dropped)
    return replace(reading, dropped="") if reading and is_said else reading


def _read_result(text: str, is_final: bool, fits: Fits) -> Reading | None:
    """A number, or the result of the sum that the text starts with."""
    if not is_final and _WORKED.fullmatch(text, partial=True):
        return UNDECIDED
    if not (worked := _WORKED.match(text)):
        return read_number(text, is_final, fits)
    start = worked.end()
    if not (reading := read_number(text[start:], is_final, fits)):
        return Reading(worked[0].strip(), start, fits=False)
    rest = text[start + reading.end :]
    # A further line of working has the last word.
    if reading is not UNDECIDED and rest.startswith("\n") and _WORKED.match(rest, partial=not is_final):
        return _moved(_read_result(rest, is_final, fits), start + reading.end)
    return _moved(reading, start)


def _read_operand(text: str, is_final: bool, fits: Fits) -> Reading | None:
    """A number that the script itself follows with an operator, as in `2 + 3` or `12/25`."""
    before = re.match(rf"(\D*[0-9][^{_SIGNS}^]*)[{_SIGNS}^]", text)
    return read_number(before[1], True, fits) if before else read_number(text, is_final, fits)


def _moved(reading: Reading | None, start: int) -> Reading | None:
    return replace(reading, end=start + reading.end) if reading and reading is not UNDECIDED else reading
