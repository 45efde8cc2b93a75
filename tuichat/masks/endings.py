"""The shortest way from a text that was begun to one that fits.

llguidance says which bytes may follow, but not which of them lead towards an end. So the text is parsed a
second time here, by Earley's method, only when an ending is asked for. Each open rule knows what is left of
it and the column where it began, and each column knows which rules are waiting for one that began there.
"""

import codecs
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from heapq import heappop, heappush
from itertools import count
from operator import methodcaller
from typing import NamedTuple

from tuichat.masks.charsets import Ranges, common, every_character
from tuichat.masks.derivatives import classes, derive, heads
from tuichat.masks.expressions import NOTHING, Expression, Ref
from tuichat.masks.rules import Grammar, cost
from tuichat.masks.shortest import filler, shortest_text
from tuichat.text import common_prefix


class Item(NamedTuple):
    rule: str
    rest: Expression
    origin: "Column | None"  # None for the grammar's start


class Column:
    """The rules that are open after some number of characters."""

    def __init__(self, grammar: Grammar, seeds: Iterable[Item]) -> None:
        self.items: dict[Item, None] = {}
        self.callers: dict[str, list[Item]] = {}  # each as it will be once the rule has ended
        ended_empty: set[str] = set()
        waiting = list(seeds)
        for item in waiting:
            if item in self.items or item.rest is NOTHING:
                continue
            self.items[item] = None
            if item.rest.nullable and item.origin:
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
        self._cost = cache(lambda rest: cost(rest, grammar.costs))
        self._shortest = cache(lambda rest: shortest_text(rest, grammar))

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
            self._columns.append(Column(self._grammar, [Item("", self._grammar.start, None)]))
        kept = common_prefix(text, self._text)
        del self._columns[kept + 1 :]
        self._text = text[:kept]
        for character in text[kept:]:
            self._columns.append(self._advance(self._columns[-1], character))
        self._text = text
        return self._columns[-1]

    def _advance(self, column: Column, character: str) -> Column:
        seeds = (Item(rule, derive(rest, character), origin) for rule, rest, origin in column.items)
        return Column(self._grammar, seeds)

    def _finish(self, column: Column) -> str | None:
        """Dijkstra's method, from the open rules outwards through their callers."""
        order, ended = count(), set()
        queue = sorted((self._cost(item.rest), next(order), "", item) for item in column.items)
        while queue:
            total, _, before, (rule, rest, origin) = heappop(queue)
            if (rule, origin) in ended or (text := self._shortest(rest)) is None:
                continue
            if origin is None:
                return before + text
            ended.add((rule, origin))
            for caller in origin.callers[rule]:
                heappush(queue, (total + self._cost(caller.rest), next(order), before + text, caller))
        return None


def _completions(partial: bytes) -> Ranges:
    """The characters whose UTF-8 starts with these bytes. UTF-8 sorts as its characters do."""
    utf8 = methodcaller("encode", errors="surrogatepass")
    first, end = (bisect_left(every_character(), data, key=utf8) for data in (partial, partial + b"\xff"))
    return ((first, end - 1),)
