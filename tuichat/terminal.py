"""Keeps text from users, models and tools from acting on a terminal."""

import re

# Every escape sequence begins with a control character, so dropping those is safe chunk by chunk.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` without control characters, tabs and line feeds aside."""
    return _UNPRINTABLE.sub("", text)
