"""The shortest way from a text that was begun to one that fits.

llguidance says which bytes may follow, but not which of them lead towards an end. So the text is parsed a
second time here, by Earley's method, only when an ending is asked for. Each open rule knows what is left of
it and the column where it began; each column knows the cheapest way on from a rule that began there.
"""

import codecs
from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import count
from math import inf
from operator import methodcaller
from typing import NamedTuple

from tuichat.masks.charsets import Ranges, common, every_character
from tuichat.masks.derivatives import classes, derive, heads
from tuichat.masks.expressions import NOTHING, Expression, Ref, chain
from tuichat.masks.rules import RULE_COST, Grammar, cost
from tuichat.masks.shortest import filler, shortest_text
from tuichat.text import common_prefix


class Item(NamedTuple):
    rule: str | None  # None for the grammar's start
    rest: Expression
    origin: "Column | None"


class Column:
    """The rules that are open after some number of characters."""

    def __init__(self, grammar: Grammar, seeds: Iterable[Item]) -> None:
        self.items: dict[Item, None] = {}
        self.callers: dict[str, list[Item]] = {}  # each as it will be once the rule has ended
        self.ways_on: dict[str, tuple[float, Item]] = {}
        ended_empty: set[str] = set()
        waiting = list(seeds)
        for item in waiting:
            if item in self.items or item.rest is NOTHING:
                continue
            self.items[item] = None
            if item.rest.nullable and item.origin and item.rule is not None:
                waiting += item.origin.callers[item.rule]
                if item.origin is self:
                    ended_empty.add(item.rule)
            for ref in _called(item.rest):
                if ref.name not in self.callers:
                    waiting.append(Item(ref.name, grammar.rules[ref.name], self))
                caller = item._replace(rest=derive(item.rest, ref))
                self.callers.setdefault(ref.name, []).append(caller)
                if ref.name in ended_empty:
                    waiting.append(caller)


def _called(rest: Expression) -> list[Ref]:
    refs = [head for head in heads(rest) if isinstance(head, Ref)] if rest.refs else []
    return sorted(refs, key=lambda ref: ref.name)


class Endings:
    """Keeps the parse of the last text, so that a text that shares its start costs only the difference."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._text = ""
        self._columns: list[Column] = []
        self._costs: dict[Expression, float] = {}

    def after(self, written: bytes) -> bytes | None:
        text, used = codecs.utf_8_decode(written, "strict", False)
        column, partial = self._parse(text), written[used:]
        if not partial:
            ending = self._finish(column)
            return None if ending is None else ending.encode()
        tests = frozenset().union(*(heads(item.rest) for item in column.items))
        groups = (common(group, _completions(partial)) for group in classes(tests))
        endings = [
            character + ending
            for character in map(filler, filter(None, groups))
            if (ending := self._finish(self._advance(column, character))) is not None
        ]
        return min(endings, key=len).encode()[len(partial) :] if endings else None

    def _parse(self, text: str) -> Column:
        if not self._columns:
            self._columns.append(self._column([Item(None, self._grammar.start, None)]))
        kept = common_prefix(text, self._text)
        del self._columns[kept + 1 :]
        self._text = text[:kept]
        for character in text[kept:]:
            self._columns.append(self._advance(self._columns[-1], character))
        self._text = text
        return self._columns[-1]

    def _advance(self, column: Column, character: str) -> Column:
        return self._column(
            Item(rule, derive(rest, character), origin) for rule, rest, origin in column.items
        )

    def _column(self, seeds: Iterable[Item]) -> Column:
        column = Column(self._grammar, seeds)
        column.ways_on = self._ways_on(column)
        return column

    def _ways_on(self, column: Column) -> dict[str, tuple[float, Item]]:
        """Dijkstra's method, since a caller may have begun in this very column."""
        order = count()
        queue: list[tuple[float, int, str, Item]] = []
        local: dict[str | None, list[tuple[str, Item]]] = {}
        for rule, callers in column.callers.items():
            for caller in callers:
                if caller.origin is column:
                    local.setdefault(caller.rule, []).append((rule, caller))
                else:
                    heappush(queue, (self._total(caller), next(order), rule, caller))
        ways: dict[str, tuple[float, Item]] = {}
        while queue:
            total, _, rule, caller = heappop(queue)
            if rule not in ways:
                ways[rule] = (total, caller)
                for called, item in local.get(rule, ()):
                    heappush(queue, (total + self._cost(item.rest) + RULE_COST, next(order), called, item))
        return ways

    def _cost(self, rest: Expression) -> float:
        if rest not in self._costs:
            self._costs[rest] = cost(rest, self._grammar.costs)
        return self._costs[rest]

    def _total(self, item: Item) -> float:
        way = _way_on(item)
        return self._cost(item.rest) + (way[0] if way else 0)

    def _finish(self, column: Column) -> str | None:
        for first in sorted(column.items, key=self._total):
            if self._total(first) == inf:
                break
            rests, item = [first.rest], first
            while way := _way_on(item):
                item = way[1]
                rests.append(item.rest)
            if (text := shortest_text(chain(*rests), self._grammar)) is not None:
                return text
        return None


def _way_on(item: Item) -> tuple[float, Item] | None:
    return item.origin.ways_on[item.rule] if item.origin and item.rule is not None else None


def _completions(partial: bytes) -> Ranges:
    """The characters whose UTF-8 starts with these bytes. UTF-8 sorts as its characters do."""
    utf8 = methodcaller("encode", errors="surrogatepass")
    first, end = (bisect_left(every_character(), data, key=utf8) for data in (partial, partial + b"\xff"))
    return ((first, end - 1),)
