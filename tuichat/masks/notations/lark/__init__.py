"""Lark, as the `lark` library's default parser reads it: Earley, with the dynamic lexer.

There a terminal is a regex, and takes the one match that Python's `re` finds where it starts. So what may
follow a terminal depends on how it ended: after a comment, only a line feed.
"""

from tuichat.masks.expressions import NOTHING
from tuichat.masks.notations.lark.definitions import Definitions
from tuichat.masks.notations.lark.spelling import spelt_out
from tuichat.masks.notations.lark.syntax import LarkReader
from tuichat.masks.rules import Grammar


def read_lark(text: str) -> Grammar:
    definitions = Definitions(LarkReader(text).read())
    tokens = definitions.token_grammar()
    grammar = spelt_out(tokens, greedy=True)
    # A grammar such as `WORD "ing"` has no text at all that way, so it must mean any split of the text.
    return spelt_out(tokens, greedy=False) if grammar.start == NOTHING else grammar
