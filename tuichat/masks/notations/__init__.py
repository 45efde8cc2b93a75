"""Reads the notations that people write grammars in."""

import re

from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_SOURCE, check_limit
from tuichat.masks.notations.gbnf import GbnfReader
from tuichat.masks.notations.lark import read_lark
from tuichat.masks.rules import Grammar


def read_grammar(text: str) -> Grammar:
    """GBNF or Lark, whichever the first line that is no comment is written in."""
    check_limit("its length", len(text), MAX_SOURCE)
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith(("#", "//"))), None)
    if first is None:
        raise MaskError('it has no rules: begin with root ::= "..." (GBNF) or start: "..." (Lark)')
    is_lark = re.match(r"%|[?!]*+[\w-]++\s*+(\{[^:}]*+\}|\[[^:\]]*+\])?[\s.+\d-]*+:(?!:|=)", first)
    return read_lark(text) if is_lark else GbnfReader(text).read()
