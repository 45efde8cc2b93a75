"""Reads the notations that people write grammars in."""

import re
from collections.abc import Callable

from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_SOURCE, check_limit
from tuichat.masks.notations.gbnf import GbnfReader
from tuichat.masks.rules import Grammar


def read_grammar(text: str) -> tuple[Grammar, Callable[[str], bool] | None]:
    """GBNF or Lark, whichever the first line that is no comment is written in. Lark has a final check too."""
    check_limit("its length", len(text), MAX_SOURCE)
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith(("#", "//"))), None)
    if first is None:
        raise MaskError('it has no rules: begin with root ::= "..." (GBNF) or start: "..." (Lark)')
    if not re.match(r"%|[?!]*+[\w-]++\s*+(\{[^:}]*+\}|\[[^:\]]*+\])?[\s.+\d-]*+:(?!:|=)", first):
        return GbnfReader(text).read(), None
    from tuichat.masks.notations.lark_mask import read_lark  # lark is slow to import

    return read_lark(text)
