"""Follows a terminal as `re.match` would, for all texts at once.

`re` takes the first way through a regex that succeeds. So a terminal ends at some place only if every way
that it prefers fails on the text after that place, and only if its lookaheads hold there. Both are
conditions on the rest of the text. They are handed to the next terminal in a `Context`.

A condition is an `Expression` read as a formula: `ANYTHING` is true, `NOTHING` is false, and a `_Matches`
says that a way through some regex succeeds on the rest of the text.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tuichat.masks.charsets import EVERY, Ranges
from tuichat.masks.derivatives import derive
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
    ANYTHING,
    NOTHING,
    Both,
    Either,
    Expression,
    Not,
    both,
    chars,
    either,
    negated,
)
from tuichat.masks.limits import MAX_NESTING
from tuichat.masks.regex import translated
from tuichat.masks.regex_tree import (
    Alternation,
    Irregular,
    Letter,
    Look,
    Loop,
    Node,
    Nodes,
    extent_of,
    inexpressible,
)

END = 0  # the symbol for the end of the text; the others each stand for a class of characters
Symbols = frozenset[int]
Past = frozenset[tuple[Expression, Expression]]  # a lookbehind, and what is left of a match of it that began

_STEPS = 300_000  # about three seconds


class Context(NamedTuple):
    """What a terminal must know of the text before it."""

    past: Past = frozenset()
    # What the text must meet after each next symbol. Those that leave nothing to meet are not listed.
    conditions: frozenset[tuple[int, Expression]] = frozenset()

    @property
    def can_end(self) -> bool:
        return (END, NOTHING) not in self.conditions


class StepBudget:
    """Counts steps, since a few characters of regex can have millions of states."""

    def __init__(self, extra: int) -> None:
        self._left = _STEPS + extra

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise _too_complex()


def _too_complex() -> MaskError:
    return MaskError("its terminals are too complex to enforce: simplify them, or lower their counts")


def check_terminal(nodes: Nodes) -> None:
    for node in _walk(nodes):
        if isinstance(node, Irregular):
            raise inexpressible(node.name)
        if isinstance(node, Look) and not node.ahead and extent_of(node.body).asserts:
            raise inexpressible("an assertion inside a lookbehind")


def _walk(nodes: Nodes) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Loop | Look):
            yield from _walk(node.body)
        elif isinstance(node, Alternation):
            for option in node.options:
                yield from _walk(option)


class Alphabet:
    """All characters, in classes that no terminal tells apart."""

    def __init__(self, terminals: Iterable[Nodes], work: StepBudget) -> None:
        letters = {node for nodes in terminals for node in _walk(nodes) if isinstance(node, Letter)}
        sets = list(dict.fromkeys([EVERY, *(letter.ranges for letter in letters)]))
        changes = defaultdict(list)
        for number, ranges in enumerate(sets):
            for first, last in ranges:
                changes[first].append(number)
                changes[last + 1].append(number)
        classes: dict[frozenset[int], list[tuple[int, int]]] = {}
        inside: frozenset[int] = frozenset()
        for first, after in pairwise(sorted(changes)):
            inside = inside.symmetric_difference(changes[first])
            work.spend(1 + len(inside) // 10)
            if inside:
                classes.setdefault(inside, []).append((first, after - 1))
        self._ranges: list[Ranges] = [(), *map(tuple, classes.values())]
        members = defaultdict(list)
        for symbol, numbers in enumerate(classes, 1):
            for number in numbers:
                members[sets[number]].append(symbol)
        symbols = {ranges: frozenset(members[ranges]) for ranges in sets}
        self.symbols = {letter: symbols[letter.ranges] for letter in letters}
        self._sets: dict[tuple[int, ...], Expression] = {}

    def characters(self, symbols: tuple[int, ...]) -> Expression:
        if symbols not in self._sets:
            self._sets[symbols] = chars(span for symbol in symbols for span in self._ranges[symbol])
        return self._sets[symbols]

    def example(self, symbol: int) -> str:
        return chr(self._ranges[symbol][0][0])

    def starts(self, nodes: Nodes) -> Symbols:
        found: set[int] = set()
        for node in nodes:
            if isinstance(node, Letter):
                found |= self.symbols[node]
            elif isinstance(node, Alternation | Loop):
                found.update(
                    *map(self.starts, node.options if isinstance(node, Alternation) else [node.body])
                )
            if node.extent.least:
                break
        return frozenset(found)


@dataclass(frozen=True, eq=False)
class _Again:
    """The end of an optional round of a loop. After a round that matched nothing, `re` leaves the loop."""

    loop: Loop | None  # the rounds that are left


@dataclass(frozen=True, eq=False)
class _Way:
    """What is left of a regex, as a linked list. Equal ones are one object. The empty one is None."""

    node: Node | _Again
    rest: "_Way | None"


@dataclass(frozen=True, eq=False)
class _Matches(Expression):
    lexer: "Lexer"
    way: _Way  # it starts with a `Letter`
    past: Past


Thread = tuple[_Way | None, Expression]  # a way, and the condition under which `re` is on it


class State(NamedTuple):
    threads: tuple[Thread, ...]  # in the order that `re` tries them
    past: Past
    condition: Expression  # from earlier terminals


class Lexer:
    """The automaton of one terminal. `shared` are the lookbehinds that may see into it from a later one."""

    def __init__(
        self, nodes: Nodes, alphabet: Alphabet, shared: frozenset[Expression], work: StepBudget
    ) -> None:
        self._nodes = nodes
        self._alphabet = alphabet
        self._shared = shared
        self._work = work
        self._behind = lookbehinds(nodes)
        self._watched = shared.union(self._behind.values())
        self._ways: dict[tuple[Node | _Again, _Way | None], _Way] = {}
        self._rounds: dict[tuple[Nodes, int, int | None, bool], _Again] = {}
        self._opened: dict[tuple[_Way | None, Past], list[Thread]] = {}
        self.drops_matches = False  # since `start`, a text that the regex fits has been ruled out

    def start(self, context: Context) -> State:
        self.drops_matches = False
        return self._state([(self._first, ANYTHING)], context.past, ANYTHING)

    def moves(self, state: State, first: Mapping[int, Expression]) -> dict[State, list[int]]:
        """The symbols that lead to each next state. `first` holds a context's conditions."""
        takers: dict[int, list[tuple[_Way, Expression]]] = {}
        for way, condition in state.threads:
            if way and isinstance(way.node, Letter):
                for symbol in self._alphabet.symbols[way.node]:
                    takers.setdefault(symbol, []).append((way, condition))
        self._work.spend(1 + sum(map(len, takers.values())) // 10)
        groups: dict[tuple[tuple[Thread, ...], Past, Expression], list[int]] = {}
        for symbol in sorted(takers):
            condition = first.get(symbol) or self._after(state.condition, symbol)
            threads = tuple((way.rest, self._after(own, symbol)) for way, own in takers[symbol])
            groups.setdefault((threads, self._past(state.past, symbol), condition), []).append(symbol)
        moves: dict[State, list[int]] = {}
        for (threads, past, condition), symbols in groups.items():
            if condition == NOTHING:
                self.drops_matches = True
            elif (after := self._state(threads, past, condition)).threads:
                moves.setdefault(after, []).extend(symbols)
        return moves

    def ending(
        self, state: State, first: Mapping[int, Expression], follow: Symbols, greedy: bool
    ) -> Context | None:
        """The context if the terminal ends here, with one of `follow` next. Unless `greedy`, it is read as if
        the text ended with it."""
        preferred, endings = [], []
        for way, condition in state.threads:
            if way:
                preferred.append(both(condition, _Matches(self, way, state.past)))
            else:
                endings.append(both(condition, negated(either(*preferred))))
        own = either(*endings)
        condition = both(state.condition, own if greedy else self._after(own, END))
        if condition == NOTHING:
            return None
        tested = self._tested(condition)
        symbols = follow & tested.union(first) if self._after(condition, END) == ANYTHING else follow
        self._work.spend(len(symbols) // 10)
        after = {one: both(self._after(condition, one), first.get(one, ANYTHING)) for one in symbols}
        if len(after) == len(follow) and all(left == NOTHING for left in after.values()):
            self.drops_matches = True
            return None
        past = frozenset(match for match in state.past if match[0] in self._shared)
        return Context(past, frozenset(pair for pair in after.items() if pair[1] != ANYTHING))

    @cached_property
    def _first(self) -> _Way | None:
        return self._way(self._nodes, None)

    def _state(self, threads: Iterable[Thread], past: Past, condition: Expression) -> State:
        kept: dict[Thread, None] = {}
        unmatched: Expression = ANYTHING  # no way before this one has succeeded
        for start, before in threads:
            for way, own in self._open(start, past):
                self._work.spend()
                live = both(before, own, unmatched)
                if live.depth > MAX_NESTING:
                    raise _too_complex()
                self.drops_matches |= unmatched == NOTHING and (way, ANYTHING) not in kept
                if live != NOTHING and (way, ANYTHING) not in kept:
                    kept[way, live] = None
                    if way is None:
                        unmatched = both(unmatched, negated(both(before, own)))
        return State(tuple(kept), past, condition)

    def _open(self, start: _Way | None, past: Past) -> list[Thread]:
        """Each way on from `start` that has a letter next, or is done, in order."""
        if (start, past) in self._opened:
            return self._opened[start, past]
        found: list[Thread] = []
        # With each: the ends of the rounds that began here, and so have matched nothing.
        waiting: list[tuple[_Way | None, Expression, frozenset[_Way]]] = [(start, ANYTHING, frozenset())]
        seen = set()
        while waiting:
            self._work.spend()
            way, condition, empty = entry = waiting.pop()
            if entry in seen or condition == NOTHING:
                continue
            seen.add(entry)
            match way and way.node:
                case Alternation(options) if way:
                    waiting += ((self._way(option, way.rest), condition, empty) for option in options[::-1])
                case Loop(body, low, high, lazy) if way:
                    again = self._again(body, max(low - 1, 0), high and high - 1, lazy)
                    if low:
                        rest = self._way([again.loop] if again.loop else [], way.rest)
                        waiting.append((self._way(body, rest), condition, empty))
                    elif end := self._way([again], way.rest):
                        choices = [
                            (way.rest, condition, empty),
                            (self._way(body, end), condition, empty | {end}),
                        ]
                        waiting += choices[::-1] if lazy else choices
                case _Again(loop) if way:
                    more = [loop] if loop and way not in empty else []
                    waiting.append((self._way(more, way.rest), condition, empty - {way}))
                case Look() as look if way:
                    waiting.append((way.rest, both(condition, self._holds(look, past)), empty))
                case _:
                    found.append((way, condition))
        self._opened[start, past] = found
        return found

    def _way(self, nodes: Sequence[Node | _Again], rest: _Way | None) -> _Way | None:
        self._work.spend(len(nodes) // 4)
        for node in reversed(nodes):
            rest = self._ways.get((node, rest)) or self._ways.setdefault((node, rest), _Way(node, rest))
        return rest

    def _again(self, body: Nodes, low: int, high: int | None, lazy: bool) -> _Again:
        left = None if high == 0 else Loop(body, low, high, lazy)
        return self._rounds.setdefault((body, low, high, lazy), _Again(left))

    def _holds(self, look: Look, past: Past) -> Expression:
        if look.ahead:
            seen = self._succeeds(self._way(look.body, None), past)
        else:
            body = self._behind[look]
            ended = body.nullable or any(owner == body and left.nullable for owner, left in past)
            seen = ANYTHING if ended else NOTHING
        return negated(seen) if look.negative else seen

    def _succeeds(self, start: _Way | None, past: Past) -> Expression:
        threads = self._open(start, past)
        return either(*(both(own, _Matches(self, way, past)) if way else own for way, own in threads))

    def _past(self, past: Past, symbol: int) -> Past:
        if not self._watched:
            return past
        character = self._alphabet.example(symbol)
        begun = [*past, *((body, body) for body in self._watched)]
        self._work.spend(len(begun) // 4)
        return frozenset(
            (body, after) for body, left in begun if (after := derive(left, character)) != NOTHING
        )

    def _after(self, condition: Expression, symbol: int) -> Expression:
        """What is left to meet after `symbol`."""
        if condition is ANYTHING:
            return condition
        self._work.spend()
        match condition:
            case _Matches(lexer, _Way(Letter() as letter, rest), past):
                takes = symbol in self._alphabet.symbols[letter]
                return lexer._succeeds(rest, lexer._past(past, symbol)) if takes else NOTHING
            case Not(body):
                return negated(self._after(body, symbol))
            case Both(parts):
                return both(*(self._after(part, symbol) for part in parts))
            case Either(parts):
                return either(*(self._after(part, symbol) for part in parts))
        return condition

    def _tested(self, condition: Expression) -> Symbols:
        """Any other symbol does to `condition` what the end of the text does."""
        match condition:
            case _Matches(_, _Way(Letter() as letter)):
                return self._alphabet.symbols[letter]
        return frozenset().union(*map(self._tested, condition.children))


def lookbehinds(nodes: Nodes) -> dict[Look, Expression]:
    return {node: translated(node.body) for node in _walk(nodes) if isinstance(node, Look) and not node.ahead}
