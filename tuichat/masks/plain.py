"""Rewrites a grammar with texts, sets, chains, alternatives, repeats and rules alone, which is all that
servers know. Where that cannot be exact it allows more, since every value is checked afterwards."""

from dataclasses import replace
from itertools import pairwise

from tuichat.masks.derivatives import classes, derive, heads, next_members
from tuichat.masks.expressions import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Both,
    Excerpt,
    Expression,
    Lexeme,
    Not,
    Ref,
    Repeat,
    Text,
    Unordered,
    chain,
    chars,
    either,
    joined,
    optional,
    rebuilt,
    repeat,
    separated,
)
from tuichat.masks.numbers import DIGIT, FLOAT_DIGITS
from tuichat.masks.rules import Grammar

_MAX_STATES = 1_000
_MAX_TRACKED = 7  # optional members; each doubles the number of rules


def plain(grammar: Grammar, new_rules: bool) -> Grammar:
    """With `new_rules`, a `Both` or `Not` becomes an automaton, and so stays exact while that is small."""
    rewriter = _Rewriter(new_rules)
    for name, body in grammar.definitions:
        rewriter.rules[name] = rewriter.plain(body)
    return Grammar.of(rewriter.plain(grammar.start), rewriter.rules)


class _Rewriter:
    def __init__(self, new_rules: bool) -> None:
        self._new_rules = new_rules
        self.rules: dict[str, Expression] = {}
        self._done: dict[Expression, Expression] = {}

    def plain(self, expression: Expression) -> Expression:
        if expression not in self._done:
            self._done[expression] = self._rewritten(expression)
        return self._done[expression]

    def _rewritten(self, expression: Expression) -> Expression:
        parts = map(self.plain, expression.children)
        match expression:
            case Both(members):
                allowing = (part for part in members if not isinstance(part, Not))
                quoted = (part for part in members if Excerpt in part.kinds)
                fallback = next(quoted, None) or max(allowing, key=lambda part: part.depth, default=ANYTHING)
                return self._automaton(expression) or self.plain(fallback)
            case Not():
                return self._automaton(expression) or ANYTHING
            case Repeat(body, low, high) if body == DIGIT and (high or 0) >= FLOAT_DIGITS - 1:
                return repeat(body, low)  # a server would build a state for each digit of any number
            case Repeat(body, _, None) if body.nullable:
                # llama.cpp takes an endless repeat of what may be empty for left recursion.
                return self._automaton(expression) or rebuilt(expression, parts)
            case Excerpt():
                return self._excerpt(expression) if self._new_rules else ANYTHING
            case Lexeme():
                return next(parts)
            case Unordered(required, others) if self._new_rules and len(others) <= _MAX_TRACKED:
                return self._members(replace(expression, in_order=True))
            case Unordered(required):
                *listed, separator = parts
                other = either(*listed[len(required) :])
                if not required:
                    return separated(other, separator, not expression.may_be_empty)
                after = repeat(chain(separator, other))
                needed = joined((chain(one, after) for one in listed[: len(required)]), separator)
                return chain(repeat(chain(other, separator)), needed)
        return rebuilt(expression, parts)

    def _members(self, start: Unordered) -> Expression:
        """A rule for each set of members that is left, so that no key can come twice."""
        prefix = f"members {len(self._done)} {len(self.rules)}"
        states, refs = [start], {start: Ref(f"{prefix} 0")}
        self.rules[refs[start].name] = NOTHING  # keeps the prefix from being used again further in
        for state in states:
            steps = []
            for first, rest in next_members(state):
                if rest not in refs:
                    refs[rest] = Ref(f"{prefix} {len(refs)}")
                    states.append(rest)
                steps.append(chain(self.plain(first), refs[rest]))
            more = chain(self.plain(state.separator) if state.started else EMPTY, either(*steps))
            self.rules[refs[state].name] = optional(more) if state.nullable else more
        return refs[start]

    def _automaton(self, start: Expression) -> Expression | None:
        if not self._new_rules or start.refs:
            return None
        prefix = f"state {len(self._done)} {len(self.rules)}"  # with spaces, which no written name has
        states, refs, rules = [start], {start: Ref(f"{prefix} 0")}, {}
        for state in states:
            moves: dict[Expression, list[tuple[int, int]]] = {}
            for group in classes(heads(state)):
                moves.setdefault(derive(state, chr(group[0][0])), []).extend(group)
            moves.pop(NOTHING, None)
            for after in moves:
                if after not in refs:
                    refs[after] = Ref(f"{prefix} {len(refs)}")
                    states.append(after)
            if len(states) > _MAX_STATES:
                return None
            steps = (chain(chars(group), refs[after]) for after, group in moves.items())
            rules[refs[state].name] = either(*steps, EMPTY if state.nullable else NOTHING)
        self.rules |= rules
        return refs[start]

    def _excerpt(self, excerpt: Excerpt) -> Expression:
        """A rule for each piece, which may go on to the next. Like a quote, it has no space at either end."""
        places = [place for place, cut in enumerate(excerpt.cuts) if cut]
        spans = [span for span in pairwise(places) if not excerpt.source[span[0]].isspace()]
        refs = [Ref(f"piece {len(self.rules)} {number}") for number in range(len(spans))]
        for number, (first, last) in enumerate(spans):
            more: Expression = NOTHING
            if number + 1 < len(spans):
                more = chain(Text(excerpt.source[last : spans[number + 1][0]]), refs[number + 1])
            self.rules[refs[number].name] = chain(Text(excerpt.source[first:last]), optional(more))
        return either(*refs)
