"""Reads the result of a sum that a model works before it answers.

Held to a numeral, a model that wanted `660 / 15 = 44` would give 660.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from tuichat.language.shapes.spellings import UNDECIDED, Fits, Reading, read_number

_SIGNS = r"\-+*/x×÷"
_OPERATIONS = (" plus ", " minus ", " times ", " divided by ", " multiplied by ")
_EQUALS = (" equals ", " is equal to ", " is ")


def _starts(phrases: Iterable[str]) -> str:
    return "|".join({phrase[:size]: "" for phrase in phrases for size in range(len(phrase), 0, -1)})


_TERM = r"[-($]*+[0-9]++(?:[.,][0-9]++)*+\)*+"
_OPERATOR = rf"(?: ?[{_SIGNS}] ?|(?<![x×] 10)(?<![x×]10)\^|{'|'.join(_OPERATIONS)})"
_WORKED = re.compile(rf"[\s*]{{0,4}}(?:{_TERM}(?:{_OPERATOR}{_TERM})++(?: ?= ?|{'|'.join(_EQUALS)}))++")
_UNFINISHED = re.compile(
    rf"[\s*]{{0,4}}(?:\(+[-$0-9.,]*|{_TERM}(?:{_starts(_OPERATIONS)})"
    rf"|(?:{_TERM}{_OPERATOR})++[-($]*+[0-9.,]*+\)*+(?:{_starts(_OPERATIONS + _EQUALS)})?)"
)


def read_bare_number(text: str, is_final: bool, fits: Fits, follows: str) -> Reading | None:
    """`follows` is the script's own text after the hole. What that says anyway is not dropped."""
    is_operand = re.match(rf" ?[{_SIGNS}^=](?![a-z*])", follows)
    reading = (_read_operand if is_operand else _read_result)(text, is_final, fits)
    is_said = reading and reading.dropped and follows.startswith(reading.dropped)
    return replace(reading, dropped="") if reading and is_said else reading


def _read_result(text: str, is_final: bool, fits: Fits) -> Reading | None:
    """A number, or the result of the sum that the text starts with."""
    worked = _WORKED.match(text)
    start = worked.end() if worked else 0
    if not is_final and (_UNFINISHED.fullmatch(text) or _UNFINISHED.fullmatch(text, start)):
        return UNDECIDED
    reading = read_number(text[start:], is_final, fits)
    if not worked or reading is UNDECIDED:
        return reading
    if not reading:
        return Reading(worked[0].strip(), start, fits=False)
    end = start + reading.end
    rest = text[end:]
    if rest.startswith("\n"):  # a further line of working has the last word
        if not is_final and re.fullmatch(r"\n+[-($]*[0-9.,]* ?", rest):
            return UNDECIDED
        if _WORKED.match(rest) or (not is_final and _UNFINISHED.fullmatch(rest)):
            later = _read_result(rest, is_final, fits)
            return _moved(later, end) if later and later is not UNDECIDED else later
    return _moved(reading, start)


def _read_operand(text: str, is_final: bool, fits: Fits) -> Reading | None:
    """A number that the script itself follows with an operator, as in `2 + 3` or `12/25`."""
    before = re.match(rf"(\D*[0-9][^{_SIGNS}^]*)[{_SIGNS}^]", text)
    return read_number(before[1], True, fits) if before else read_number(text, is_final, fits)


def _moved(reading: Reading, start: int) -> Reading:
    return replace(reading, end=start + reading.end)
