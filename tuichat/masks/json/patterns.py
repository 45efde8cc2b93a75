"""Rewrites the JavaScript regexes of a schema where Python's `re` cannot read them."""

import re
import unicodedata
from functools import cache

from tuichat.masks.charsets import complement, ranges_where
from tuichat.masks.errors import MaskError

_PIECE = re.compile(r"\\[pP]\{[^}]*\}|\\u\{\w+\}|\\c[A-Za-z]|\\k<\w+>|\\.|\(\?<(?=\w)|\[\^\]|.", re.DOTALL)
_LONG_NAMES = {
    "Letter": "L",
    "Alpha": "L",
    "Alphabetic": "L",
    "Uppercase_Letter": "Lu",
    "Lowercase_Letter": "Ll",
    "Mark": "M",
    "Number": "N",
    "Decimal_Number": "Nd",
    "digit": "Nd",
    "Punctuation": "P",
    "Symbol": "S",
    "Separator": "Z",
}


def for_python(pattern: str) -> str:
    pieces, in_class = [], False
    for piece in _PIECE.findall(pattern):
        pieces.append(_rewritten(piece, in_class))
        in_class = piece == "[" or (in_class and not piece.endswith("]")) or (in_class and piece == r"\]")
    return "".join(pieces)


def _rewritten(piece: str, in_class: bool) -> str:
    if len(piece) <= 2:
        return piece
    if piece[:2] in (r"\p", r"\P"):
        members = _members(piece[3:-1].rpartition("=")[2], piece[1] == "P")
        return members if in_class else f"[{members}]"
    if piece.startswith(r"\u"):
        return f"\\U{piece[3:-1]:0>8}"
    if piece.startswith(r"\c"):
        return f"\\x{ord(piece[2]) % 32:02x}"
    if piece.startswith(r"\k"):
        return f"(?P={piece[3:-1]})"
    return piece if in_class else "(?P<" if piece == "(?<" else r"[\s\S]"


@cache
def _members(name: str, negate: bool) -> str:
    category = _LONG_NAMES.get(name, name)
    if not re.fullmatch("[LMNPSZC][a-z]?", category):
        raise MaskError(
            f"a pattern uses \\p{{{name}}}, and only general categories such as \\p{{L}} are known"
        )
    ranges = ranges_where(lambda character: unicodedata.category(character).startswith(category))
    return "".join(
        f"\\U{first:08x}-\\U{last:08x}" for first, last in (complement(ranges) if negate else ranges)
    )
