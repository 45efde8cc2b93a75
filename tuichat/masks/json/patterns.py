"""Rewrites the JavaScript regexes of a schema where Python's `re` cannot read them."""

import re
from contextlib import suppress

import regex  # type: ignore[import-untyped, unused-ignore]

from tuichat.masks.charsets import unicode_set
from tuichat.masks.errors import MaskError

_PIECE = re.compile(r"\\[pP]\{[^}]*\}|\\u\{\w+\}|\\c[A-Za-z]|\\k<\w+>|\\.|\(\?<(?=\w)|\[\^\]|.", re.DOTALL)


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
        members = _members(piece)
        return members if in_class else f"[{members}]"
    if piece.startswith(r"\u"):
        return f"\\U{piece[3:-1]:0>8}"
    if piece.startswith(r"\c"):
        return f"\\x{ord(piece[2]) % 32:02x}"
    if piece.startswith(r"\k"):
        return f"(?P={piece[3:-1]})"
    return piece if in_class else "(?P<" if piece == "(?<" else r"[\s\S]"


def _members(escape: str) -> str:
    with suppress(regex.error):
        if re.fullmatch(r"[\w=]+", escape[3:-1]):
            return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in unicode_set(escape))
    raise MaskError(f"a pattern uses {escape}, which is no property of Unicode")
