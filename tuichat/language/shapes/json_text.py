"""JSON as models write it, rewritten token by token so that numbers keep their digits."""

import json
import re
from contextlib import suppress
from decimal import Decimal

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# After a colon, a comma and then a digit can only be a separator of thousands.
_GROUPED = re.compile(rf"{_STRING}|(:\s*-?[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?![0-9])")
_TOKEN = re.compile(rf"({_STRING})|(-?[0-9]+(?:\.[0-9]+)?[eE][-+]?[0-9]{{1,3}}(?![0-9]))")
_SPACED = re.compile(rf"({_STRING}?)|[ \t\r\n]+")


def ungrouped(text: str) -> str:
    return _GROUPED.sub(lambda found: found[1].replace(",", "") if found[1] else found[0], text)


def unspaced(text: str) -> str:
    """Without its layout. It may be unfinished."""
    return _SPACED.sub(lambda found: found[1] or "", text)


def with_plain_tokens(text: str) -> str:
    """In the same layout, but with no exponent and no escape that is not needed."""

    def plain(found: re.Match[str]) -> str:
        with suppress(ValueError):
            return dumped(json.loads(found[1])) if found[1] else format(Decimal(found[2]), "f")
        return found[0]

    return _TOKEN.sub(plain, text)


def dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
