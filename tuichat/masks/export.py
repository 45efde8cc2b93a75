"""Writes a grammar in the forms that servers enforce."""

from tuichat.masks.rules import Grammar


def to_gbnf(grammar: Grammar) -> str | None:
    return None


def to_regex(grammar: Grammar) -> str | None:
    return None
