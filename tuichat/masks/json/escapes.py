"""How JSON is written: the standard text of a value, and the content of a string between its quotes."""

import json
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tuichat.masks.charsets import Ranges, common, holds, normalized
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    NOTHING,
    Both,
    Chars,
    Excerpt,
    Expression,
    Not,
    Text,
    both,
    chain,
    chars,
    either,
    negated,
    rebuilt,
    repeat,
)
from tuichat.masks.regex import whole_match

_NEED_ESCAPES = '"\\' + "".join(map(chr, range(32)))
_PLAIN = normalized([(0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF)])
_WIDE = normalized([(0x80, 0x10FFFF)])
# A character past ASCII. Surrogates come only as a pair.
_WIDE_ESCAPE = (
    r"\\u(?ai:00[89a-f][0-9a-f]|0[1-9a-f][0-9a-f]{2}|[1-9a-cef][0-9a-f]{3}|d[0-7][0-9a-f]{2})"
    r"|\\u(?ai:d[89ab][0-9a-f]{2})\\u(?ai:d[c-f][0-9a-f]{2})"
)


class Numeral(float):
    """A number that was read from JSON, and keeps its digits."""

    text: str


def standard_json(data: Any) -> str:
    """On one line, with no exponent and no escape that is not needed. A `Decimal` keeps its digits."""
    if isinstance(data, dict):
        return "{" + ", ".join(f"{standard_json(key)}: {standard_json(data[key])}" for key in data) + "}"
    if isinstance(data, list):
        return "[" + ", ".join(map(standard_json, data)) + "]"
    if isinstance(data, Numeral):
        return data.text
    if isinstance(data, float):
        return standard_json(Decimal(repr(data))).removesuffix(".0")
    return format(data, "f") if isinstance(data, Decimal) else json.dumps(data, ensure_ascii=False)


def quoted(content: Expression) -> Expression:
    return chain(Text('"'), _escaped(content), Text('"')) if is_possible(content) else NOTHING


@lru_cache(maxsize=1_024)
def is_possible(expression: Expression) -> bool:
    # An optional key must not be offered if no value could follow it.
    return Both not in expression.kinds or not Constraint.of(expression).is_impossible()


@lru_cache(maxsize=4_096)
def _escaped(content: Expression) -> Expression:
    parts = map(_escaped, content.children)
    match content:
        case Text(text):
            return Text(_shortest(text))
        case Chars(ranges):
            return either(chars(common(ranges, _PLAIN)), _escapes(ranges))
        case Excerpt(source, cuts):
            pieces = [_shortest(character) for character in source]
            moved = b"".join(bytes([cuts[at]]).ljust(len(piece), b"\0") for at, piece in enumerate(pieces))
            return Excerpt("".join(pieces), moved + cuts[-1:])
        case Not():
            return both(repeat(_escaped(ANY)), negated(*parts))
    return rebuilt(content, parts)


def _escapes(ranges: Ranges) -> Expression:
    """Free text takes every escape. Narrower sets take only those they need, which keeps their masks cheap
    and their text forced; the decoder translates any other escape that the model writes."""
    needed = [Text(_shortest(character)) for character in _NEED_ESCAPES if holds(ranges, character)]
    if common(ranges, _WIDE) != _WIDE:
        return either(*needed)
    members = [point for point in range(0x80) if holds(ranges, chr(point))]
    rows = (
        f"{high}[{''.join(lows)}]"
        for high in range(8)
        if (lows := [f"{point % 16:x}" for point in members if point // 16 == high])
    )
    narrow = whole_match(rf"\\u00(?ai:{'|'.join(rows)})") if members else NOTHING
    slash = Text("\\/") if holds(ranges, "/") else NOTHING
    return either(*(one for one in needed if len(one.text) == 2), slash, narrow, whole_match(_WIDE_ESCAPE))


def _shortest(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
