"""Writes a grammar in the forms that servers enforce."""

import re
import sys
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from tuichat.masks.charsets import EVERY, Ranges, complement
from tuichat.masks.expressions import ANYTHING, Chain, Chars, Either, Expression, Ref, Repeat, Text
from tuichat.masks.plain import plain
from tuichat.masks.rules import Grammar, cost

_MAX_GBNF_COUNT = 1_999  # llama.cpp refuses more
_MAX_INLINED = 1_000  # groups, each as often as it is repeated; llama.cpp refuses twice that in one repeat
_MAX_REGEX_LENGTH = 200_000
_MAX_REGEX_DEPTH = 150
_PLAIN = re.compile("[A-Za-z0-9 ,:;/@_=-]")
_ANY_CHARACTER = '([^a] | "a")'  # xgrammar has no dot
_DIGITS_AFTER_AN_ESCAPE = re.compile(r"(\\x[0-9A-F]{2})([0-9A-Fa-f]+)")


@lru_cache(maxsize=256)
def to_gbnf(grammar: Grammar, is_json: bool) -> str | None:
    """GBNF that llama.cpp, xgrammar and llguidance read alike.

    llguidance makes a greedy lexeme of each literal, and of each rule that leads to no recursion, so it
    would refuse "running" under `[a-z]+ "ing"`. That suits JSON. Any other grammar is written as one lexeme,
    or, if it is recursive and not too large, with lexemes of one character.
    """
    grammar = plain(grammar, new_rules=True)
    if _loops_on_the_left(grammar):
        return None
    recursive = _leading_to_cycles({name: body.refs for name, body in grammar.definitions})
    if recursive and not is_json:
        with suppress(OverflowError, RecursionError):
            return _GbnfWriter(grammar, only_named=recursive).write()
    return _GbnfWriter(grammar).write()


def _loops_on_the_left(grammar: Grammar) -> bool:
    """Which llama.cpp refuses."""
    empty_loops = []

    def is_nullable(expression: Expression) -> bool:
        return cost(expression, grammar.costs) < 1

    def leftmost(expression: Expression) -> set[str]:
        if isinstance(expression, Repeat) and expression.high is None and is_nullable(expression.body):
            empty_loops.append(expression)
        found = {expression.name} if isinstance(expression, Ref) else set()
        is_first = True
        for child in expression.children:
            found |= leftmost(child) & (child.refs if is_first else frozenset())
            is_first &= not isinstance(expression, Chain) or is_nullable(child)
        return found

    leftmost(grammar.start)
    starts = {name: leftmost(body) for name, body in grammar.definitions}
    return bool(_leading_to_cycles(starts) or empty_loops)


def _leading_to_cycles(uses: Mapping[str, Set[str]]) -> set[str]:
    """The rules that use themselves, or one that does."""
    left, order = set(uses), TopologicalSorter(uses)
    with suppress(CycleError):  # it still gives the rules that no cycle blocks
        order.prepare()
    while ready := order.get_ready():
        left.difference_update(ready)
        order.done(*ready)
    return left


class _GbnfWriter:
    def __init__(self, grammar: Grammar, only_named: Set[str] = frozenset()) -> None:
        """With `only_named`, what uses none of those rules is written in place, and literals are split."""
        self._grammar = grammar
        self._only_named = only_named
        self._inlined = 0
        self._names: dict[Expression, str] = {}
        self._waiting: list[Expression] = []

    def write(self) -> str:
        lines = [f"root ::= {self._name(self._grammar.start)}"]
        for part in self._waiting:  # it grows as the lines are written
            lines.append(f"{self._names[part]} ::= {self._body(self._defined(part))}")
        return "\n".join(lines) + "\n"

    def _body(self, expression: Expression) -> str:
        match expression:
            case Either(parts):
                return " | ".join(map(self._body, parts))
            case Chain(parts):
                return " ".join(
                    self._body(one) if isinstance(one, Repeat) else self._item(one) for one in parts
                )
            case Repeat(body, low, high):
                most = high if high is not None and high <= _MAX_GBNF_COUNT else None
                before, item = self._inlined, self._item(body)
                self._count_inlined((self._inlined - before + 1) * (most or low))
                return item + _quantifier(min(low, _MAX_GBNF_COUNT), most)
            case Chars(ranges):
                return _ANY_CHARACTER if ranges == EVERY else _delimited(_class(ranges, _gbnf_character))
        return self._item(expression)

    def _item(self, expression: Expression) -> str:
        if isinstance(expression, Text):
            if not self._only_named or len(expression.text) < 2:
                return _literal(expression.text)
            return f"({' '.join(map(_literal, expression.text))})"
        if isinstance(expression, Chars):
            return self._body(expression) if len(expression.ranges) < 5 else self._name(expression)
        if self._only_named and not expression.refs & self._only_named:
            self._count_inlined(1)
            return f"({self._body(self._defined(expression))})"
        return self._name(expression)

    def _count_inlined(self, groups: int) -> None:
        self._inlined += groups
        if self._only_named and self._inlined > _MAX_INLINED:
            raise OverflowError

    def _defined(self, expression: Expression) -> Expression:
        return self._grammar.rules[expression.name] if isinstance(expression, Ref) else expression

    def _name(self, expression: Expression) -> str:
        if expression not in self._names:
            self._names[expression] = f"r{len(self._names)}"
            self._waiting.append(expression)
        return self._names[expression]


@lru_cache(maxsize=256)
def to_regex(grammar: Grammar) -> str | None:
    """With plain groups, and every sign in a class: Ollama crashes on `(?:`, and misreads most escapes."""
    exact, grammar = grammar, plain(grammar, new_rules=False)
    if grammar.extent[0] > _MAX_REGEX_DEPTH or grammar.start == ANYTHING != exact.start:
        return None
    if _loops_on_the_left(grammar):  # Ollama turns the pattern into GBNF
        return None
    try:
        return _pattern(grammar.start, grammar, {})
    except OverflowError:
        return None


def _pattern(expression: Expression, grammar: Grammar, done: dict[Expression, str]) -> str:
    if expression in done:
        return done[expression]
    parts = [_pattern(child, grammar, done) for child in expression.children]
    if sum(map(len, parts)) > _MAX_REGEX_LENGTH:
        raise OverflowError
    match expression:
        case Text(text):
            written = "".join(one if _PLAIN.match(one) else f"[{_regex_member(ord(one))}]" for one in text)
        case Chars(ranges):
            written = r"[\s\S]" if ranges == EVERY else _class(ranges, _regex_member)
        case Ref(name):
            written = _pattern(grammar.rules[name], grammar, done)
        case Either():
            written = f"({'|'.join(filter(None, parts))})" + "?" * ("" in parts)
        case Repeat(body, low, high):
            is_atom = isinstance(body, Chars) or (isinstance(body, Text) and len(body.text) == 1)
            written = (parts[0] if is_atom else f"({parts[0]})") + _quantifier(low, high)
        case _:
            written = "".join(parts)
    done[expression] = written
    return written


def _quantifier(low: int, high: int | None) -> str:
    signs = {(0, None): "*", (1, None): "+", (0, 1): "?"}
    return signs.get((low, high)) or (f"{{{low}}}" if low == high else f"{{{low},{high or ''}}}")


def _class(ranges: Ranges, write: Callable[[int], str]) -> str:
    negate = ranges[-1][1] == sys.maxunicode
    spans = complement(ranges) if negate else ranges
    members = (write(first) + (f"-{write(last)}" if last > first else "") for first, last in spans)
    return f"[{'^' * negate}{''.join(members)}]"


def _literal(text: str) -> str:
    return _delimited(f'"{"".join(_gbnf_character(ord(character)) for character in text)}"')


def _gbnf_character(point: int) -> str:
    """llguidance drops the leading zeros of `\\u` and `\\U`, so what would have some is never escaped."""
    if chr(point).isprintable() and chr(point) not in '"\\[]^-':
        return chr(point)
    return (
        f"\\x{point:02X}" if point < 0x100 else f"\\u{point:X}" if 0x1000 <= point <= 0xFFFF else chr(point)
    )


def _delimited(written: str) -> str:
    """xgrammar reads every hex digit after `\\x`, so those that follow an escape are escaped too."""
    return _DIGITS_AFTER_AN_ESCAPE.sub(
        lambda found: found[1] + "".join(f"\\x{ord(digit):02X}" for digit in found[2]), written
    )


def _regex_member(point: int) -> str:
    if chr(point) in "\\[]^-&~" or point < 0x20 or 0x7F <= point < 0xA0:
        return f"\\x{point:02x}"
    return chr(point)
