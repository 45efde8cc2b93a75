"""A context-free grammar, and what can be known of it before any text."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from math import inf

from tuichat.masks.expressions import (
    EMPTY,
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
    chain,
    either,
    in_a_row,
    rebuilt,
    repeat,
)

# Entering a rule costs a little, so that the cheapest way through a grammar never goes round a cycle.
RULE_COST = 2.0**-12


@dataclass(frozen=True)
class Grammar:
    """Made by `Grammar.of`, so that each rule can be reached and can end."""

    start: Expression
    definitions: tuple[tuple[str, Expression], ...] = ()

    @staticmethod
    def of(start: Expression, rules: Mapping[str, Expression]) -> "Grammar":
        # A rule that never ends would let a model write itself into a corner.
        costs = _costs(_reached(start, rules))
        dead = frozenset(name for name, cost in costs.items() if cost == inf)
        start = _without(start, dead)
        living = {name: _with_loops(name, _without(rules[name], dead)) for name in costs}
        return Grammar(start, tuple(_reached(start, living).items()))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.start, self.definitions))

    @cached_property
    def rules(self) -> dict[str, Expression]:
        return dict(self.definitions)

    @cached_property
    def costs(self) -> dict[str, float]:
        return _costs(self.rules)

    @cached_property
    def extent(self) -> tuple[float, float]:
        """Its depth and its number of nodes with every rule written in place; infinite if it recurses."""
        extents: dict[str, tuple[int, int]] = {}
        uses = {name: body.refs for name, body in self.definitions}
        try:
            for name in TopologicalSorter(uses).static_order():
                extents[name] = _extent(self.rules[name], extents)
        except CycleError:
            return inf, inf
        return _extent(self.start, extents)


def _extent(expression: Expression, rules: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
    inner = [rules[expression.name]] if isinstance(expression, Ref) else []
    inner += [_extent(child, rules) for child in expression.children]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(size for _, size in inner)


def cost(expression: Expression, rules: Mapping[str, float]) -> float:
    """The bytes of the shortest match, given each rule's. With `Both` or `Not` it is a lower bound."""
    match expression:
        case Text(text):
            return len(text.encode())
        case Chars(ranges):
            return len(chr(ranges[0][0]).encode())
        case Ref(name):
            return rules[name] + RULE_COST
        case Chain(parts):
            return sum(cost(part, rules) for part in parts)
        case Either(parts):
            return min((cost(part, rules) for part in parts), default=inf)
        case Both(parts):
            return max(cost(part, rules) for part in parts)
        case Repeat(body, low):
            return low and low * cost(body, rules)
        case Lexeme(body):
            return cost(body, rules)
        case Unordered((), others, extra) if not expression.nullable:
            return cost(either(*others, extra), rules)
        case Unordered(required, _, _, separator, started):
            gaps = max(len(required) - (not started), 0)
            return sum(cost(member, rules) for member in required) + gaps * cost(separator, rules)
        case Not() | Excerpt():
            return not expression.nullable
    raise TypeError(expression)


def _reached(start: Expression, rules: Mapping[str, Expression]) -> dict[str, Expression]:
    found: dict[str, Expression] = {}
    waiting = deque(sorted(start.refs))
    while waiting:
        name = waiting.popleft()
        if name not in found:
            found[name] = rules[name]
            waiting += sorted(rules[name].refs)
    return found


def _costs(rules: Mapping[str, Expression]) -> dict[str, float]:
    users = defaultdict(list)
    for name, body in rules.items():
        for ref in body.refs:
            users[ref].append(name)
    costs = dict.fromkeys(rules, inf)
    waiting, queued = deque(reversed(costs)), set(rules)
    while waiting:
        name = waiting.popleft()
        queued.remove(name)
        found = cost(rules[name], costs)
        if found < inf and (found := min(found, 1e11)) < costs[name]:  # capped, so that no sum overflows
            costs[name] = found
            waiting += (user for user in users[name] if user not in queued)
            queued.update(users[name])
    return costs


def _without(expression: Expression, dead: frozenset[str]) -> Expression:
    if dead.isdisjoint(expression.refs):
        return expression
    children = (_without(child, dead) for child in expression.children)
    return NOTHING if isinstance(expression, Ref) else rebuilt(expression, children)


def _with_loops(name: str, body: Expression) -> Expression:
    """`a ::= x a | a y | z` is `x* z y*`, which is far quicker to parse and which every server takes."""
    if name not in body.refs:
        return body
    befores, middles, afters = [], [], []
    for option in _options(body):
        parts = in_a_row(option)
        if parts[0] == Ref(name):
            afters.append(chain(*parts[1:]))
        elif parts[-1] == Ref(name):
            befores.append(chain(*parts[:-1]))
        else:
            middles.append(option)
    if not befores and not afters:
        return body
    return chain(repeat(either(*befores)), either(*middles), repeat(either(*afters)))


def _options(body: Expression) -> list[Expression]:
    """Its alternatives, with a choice at the end of a chain spread out: `x (y | z)` is `x y | x z`."""
    match body:
        case Either(parts):
            return [option for part in parts for option in _options(part)]
        case Repeat(inner, 0, 1):
            return [EMPTY, *_options(inner)]
        case Chain(parts) if parts[-1].refs:
            return [chain(*parts[:-1], last) for last in _options(parts[-1])]
    return [body]
