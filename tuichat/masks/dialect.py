"""Writes a grammar in llguidance's dialect of Lark.

llguidance's lexer is greedy and never goes back, so `[a-z]+` then `"ing"` as two terminals rejects "running".
To keep a grammar's meaning, it is written either as one terminal, or as rules over terminals that greed
cannot harm: single characters and `Lexeme`s.
"""

import json
import re
from itertools import pairwise

from tuichat.masks.expressions import (
    ANYTHING,
    NOTHING,
    Both,
    Chain,
    Chars,
    Either,
    Excerpt,
    Expression,
    Lexeme,
    Not,
    Ref,
    Repeat,
    Text,
    Unordered,
)
from tuichat.masks.rules import Grammar

_TERMINAL_DEPTH = 200  # llguidance compiles a terminal by recursion, on the native stack
_TERMINAL_SIZE = 100_000
_PARAMETER_BITS = 64
_RULE = re.compile(r"\b(?:start|[rt][0-9]\w*)")


def write_lark(grammar: Grammar, prefix: str, opaque: bool = False) -> str:
    """With `opaque`, llguidance cannot merge the starts of a terminal's options."""
    return _Writer(grammar, opaque).write(prefix)


def is_one_terminal(grammar: Grammar) -> bool:
    if not grammar.definitions:
        return True
    if any(Lexeme in body.kinds for body in (grammar.start, *grammar.rules.values())):
        return False
    depth, size = grammar.extent
    return depth <= _TERMINAL_DEPTH and size <= _TERMINAL_SIZE


def descent(text: str) -> int:
    """How deep llguidance will recurse to read what `write_lark` wrote."""
    lines = (_RULE.findall(line) for line in text.split("\n") if line[0].islower())
    uses = {names[0]: iter(names[1:]) for names in lines}
    path, deepest = [uses.pop("start")], 0
    while path:
        name = next(path[-1], None)
        if name is None:
            path.pop()
        elif name in uses:
            path.append(uses.pop(name))
            deepest = max(deepest, len(path))
    return deepest


class _Writer:
    """Gives each part a name of its own, since llguidance limits how deep brackets nest."""

    def __init__(self, grammar: Grammar, opaque: bool) -> None:
        self._grammar = grammar
        self._opaque = opaque
        self._numbers = {name: number for number, name in enumerate(grammar.rules)}
        self._names: dict[tuple[Expression, bool], str] = {}
        self._lines: list[str] = []

    def write(self, prefix: str) -> str:
        grammar = self._grammar
        terminal = is_one_terminal(grammar)
        for name, body in grammar.definitions:
            self._lines.append(f"{self._name(Ref(name), terminal)}: {self._name(body, terminal)}")
        first = self._name(Text(prefix), True) if prefix else ""
        return "\n".join([f"start: {first} {self._name(grammar.start, terminal)}", *self._lines])

    def _name(self, expression: Expression, terminal: bool) -> str:
        match expression:
            case Ref(name):
                return f"{'R' if terminal else 'r'}{self._numbers[name]}"
            case Lexeme(body):
                return self._name(body, True)
            case Text(text) if len(text) == 1:
                terminal = True
            case Chars() | Either(()):
                terminal = True
        if (expression, terminal) not in self._names:
            name = self._names[expression, terminal] = f"{'T' if terminal else 't'}{len(self._names)}"
            body_text = self._body(expression, terminal, name)
            self._lines.append(f"{name}: {body_text}")
        return self._names[expression, terminal]

    def _body(self, expression: Expression, terminal: bool, name: str) -> str:
        if isinstance(expression, Both | Not):
            return self._intersection(expression.parts if isinstance(expression, Both) else (expression,))
        names = [self._name(child, terminal) for child in expression.children]
        match expression:
            case Text(""):
                return '""'
            case Text(text) if terminal:
                return f"/{''.join(_escaped(ord(character)) for character in text)}/"
            case Text(text):
                return " ".join(self._name(Text(character), True) for character in text)
            case Chars(ranges):
                return f"/[{''.join(f'{_escaped(first)}-{_escaped(last)}' for first, last in ranges)}]/"
            case Chain():
                return " ".join(names)
            case Either(parts) if parts and terminal and self._opaque:
                return " | ".join(f"({option} & /(?s:.*)/)" for option in names)
            case Either():
                return " | ".join(names) or r"/[^\s\S]/"
            case Repeat(_, low, high):
                return f"{names[0]}{{{low},{'' if high is None else high}}}"
            case Excerpt(source, cuts):
                places = (place for place, cut in enumerate(cuts) if cut)
                chunks = [source[first:last] for first, last in pairwise(places)]
                return f"%regex {json.dumps({'substring_chunks': chunks})}"
            case Unordered():
                return self._unordered(expression, names, f"{name}_")
        raise TypeError(expression)

    def _intersection(self, parts: tuple[Expression, ...]) -> str:
        """One part sees to valid UTF-8, which ~ alone does not. The others may then skip any bytes, which
        makes them far cheaper than skipping any characters."""
        wanted = [part for part in parts if not isinstance(part, Not)] or [ANYTHING]
        wanted.sort(key=lambda part: ANYTHING in part.children)
        unwanted = (f"~({self._over_bytes(part.body)})" for part in parts if isinstance(part, Not))
        others = (f"({self._over_bytes(part)})" for part in wanted[1:])
        return " & ".join([self._name(wanted[0], True), *others, *unwanted])

    def _over_bytes(self, expression: Expression) -> str:
        parts = expression.parts if isinstance(expression, Chain) else (expression,)
        return " ".join("(~/[^\\s\\S]/)" if part == ANYTHING else self._name(part, True) for part in parts)

    def _unordered(self, members: Unordered, names: list[str], rule: str) -> str:
        """The rule's parameter has a count of the members that keep their order, and then a bit for each
        other one that was written. Members past the last bit are left to the final check."""
        *listed, extra, separator = names
        counted = len(members.required) if members.in_order else 0
        first_bit = counted.bit_length()
        count, last = f"[0:{first_bit}]", counted + _PARAMETER_BITS - first_bit
        tracked, free = listed[counted:last], listed[last:] + [extra] * (members.extra != NOTHING)
        options = [f"{one} {rule}rest::_" for one in free]
        for at, one in enumerate(listed[:counted]):
            options.append(f"{one} {rule}rest::incr({count}) %if eq({count}, {at})")
        for bit, one in enumerate(tracked, first_bit):
            options.append(f"{one} {rule}rest::set_bit({bit}) %if bit_clear({bit})")
        needed = min(len(members.required), _PARAMETER_BITS)
        whole = f"eq({count}, {counted})" if counted else f"is_ones([0:{needed}])"
        used_up = f"is_ones([{first_bit}:{first_bit + len(tracked)}])"
        used_up = f"and({whole}, {used_up})" if counted else used_up
        end = f'"" %if {whole}' if needed else '""'
        more = f"{separator} {rule}next::_" + ("" if free else f" %if not({used_up})")
        self._lines += [f"{rule}next::_ : {' | '.join(options)}", f"{rule}rest::_ : {end} | {more}"]
        return f"{rule}next::0x0" + (' | ""' if members.nullable else "")


def _escaped(point: int) -> str:
    return chr(point) if point < 128 and chr(point).isalnum() else f"\\x{{{point:x}}}"
