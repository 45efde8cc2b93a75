"""Writes a grammar in llguidance's dialect of Lark, and runs it.

llguidance's lexer is greedy and never goes back, so `[a-z]+` then `"ing"` as two terminals rejects "running".
To keep a grammar's meaning, it is written either as one terminal, or as rules over terminals that greed
cannot harm: single characters and `Lexeme`s.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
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

NEVER = b"\xff"  # llguidance matches no text to a token that starts with this byte
_TERMINAL_DEPTH = 200  # llguidance compiles a terminal by recursion, on the native stack
_TRACKED_MEMBERS = 64  # the bits of a rule's parameter

# The defaults are too low for as little as `words(1, 30) & ~contains(a) & ~contains(b)`.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    initial_lexer_fuel=50_000_000,
    step_lexer_fuel=20_000_000,
    step_max_items=20_000_000,
    max_lexer_states=2_000_000,
    max_grammar_size=2_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)


def make_tokenizer(
    tokens: Sequence[bytes], tokenize: Callable[[bytes], list[int]], slices: list[str] | None = None
) -> LLTokenizer:
    """Its end token is one of its own, after `tokens`."""

    class Source(SimpleNamespace):
        def __call__(self, data: bytes) -> list[int]:
            return tokenize(data)

    source = Source(tokens=[*tokens, NEVER + b"end"], eos_token_id=len(tokens), bos_token_id=None)
    return LLTokenizer(TokenizerWrapper(source), slices=slices)


@cache
def byte_tokenizer() -> LLTokenizer:
    return make_tokenizer([bytes([byte]) for byte in range(256)], list, slices=[])


def start(tokenizer: LLTokenizer, grammar: Grammar, prefix: str = "") -> LLMatcher:
    """A matcher for `prefix` and then the grammar."""
    matcher = LLMatcher(tokenizer, _Writer(grammar).write(prefix), log_level=0, limits=_LIMITS)
    raise_any_error(matcher)
    return matcher


def raise_any_error(matcher: LLMatcher) -> None:
    """llguidance never raises, and a matcher past one of its limits seems only to reject."""
    if not matcher.is_error():
        return
    if is_dead_end(matcher):
        raise MaskError("no text that fits can follow")
    reason = matcher.get_error().splitlines()[0][:200]
    raise MaskError(f"it is too complex to enforce ({reason}): simplify it, or move a part into check=")


def is_dead_end(matcher: LLMatcher) -> bool:
    return matcher.get_error().startswith("NoExtension")


class _Writer:
    """Gives each part a name of its own, since llguidance limits how deep brackets nest."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._numbers = {name: number for number, name in enumerate(grammar.rules)}
        self._names: dict[tuple[Expression, bool], str] = {}
        self._lines: list[str] = []

    def write(self, prefix: str) -> str:
        grammar = self._grammar
        whole = grammar.depth <= _TERMINAL_DEPTH and not grammar.kinds & {Lexeme, Unordered}
        terminal = whole or bool(grammar.start.kinds & {Both, Not, Excerpt} and Lexeme not in grammar.kinds)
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
            case Either():
                return " | ".join(names) or r"/[^\s\S]/"
            case Both():
                return " & ".join(names)
            case Not():
                return f"/(?s:.*)/ & ~{names[0]}"  # alone, ~ admits invalid UTF-8 and special tokens
            case Repeat(_, low, high):
                return f"{names[0]}{{{low},{'' if high is None else high}}}"
            case Excerpt(source, cuts):
                places = (place for place, cut in enumerate(cuts) if cut)
                chunks = [source[first:last] for first, last in pairwise(places)]
                return f"%regex {json.dumps({'substring_chunks': chunks})}"
            case Unordered():
                return self._unordered(expression, names, f"{name}_")
        raise TypeError(expression)

    def _unordered(self, members: Unordered, names: list[str], rule: str) -> str:
        """A bit for each member that was written. Members past the last bit are left to the final check."""
        *listed, extra, separator = names
        tracked, free = listed[:_TRACKED_MEMBERS], listed[_TRACKED_MEMBERS:]
        free += [extra] if members.extra != NOTHING else []
        needed = min(len(members.required), _TRACKED_MEMBERS)
        options = [f"{member} {rule}rest::_" for member in free]
        options += [
            f"{one} {rule}rest::set_bit({bit}) %if bit_clear({bit})" for bit, one in enumerate(tracked)
        ]
        if not options:
            return '""'
        end = f'"" %if is_ones([0:{needed}])' if needed else '""'
        more = f"{separator} {rule}next::_" + ("" if free else f" %if not(is_ones([0:{len(tracked)}]))")
        self._lines += [f"{rule}next::_ : {' | '.join(options)}", f"{rule}rest::_ : {end} | {more}"]
        return f"{rule}next::0x0" + ("" if needed else ' | ""')


def _escaped(point: int) -> str:
    return chr(point) if point < 128 and chr(point).isalnum() else f"\\x{{{point:x}}}"
