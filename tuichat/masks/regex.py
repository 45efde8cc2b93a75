"""Translates a regex to an expression for a whole text.

A lookahead at the start of a text, or a lookbehind at its end, says something of the whole text, so it is
an intersection. A pattern is cut wherever no assertion looks across, and each piece is read in that way.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Literal

from tuichat.masks.charsets import common
from tuichat.masks.expressions import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Expression,
    Text,
    both,
    chain,
    chars,
    either,
    negated,
    repeat,
)
from tuichat.masks.limits import MAX_NESTING
from tuichat.masks.regex_tree import (
    ANY_TEXT,
    Alternation,
    Extent,
    Irregular,
    Letter,
    Look,
    Loop,
    Node,
    Nodes,
    extent_of,
    inexpressible,
    outermost,
    read_regex,
)

_MAX_COPIED = 30_000  # nodes; what surrounds a choice between assertions is read once for each option
_NEAR = 4  # nodes that are searched for the character beside an assertion


@lru_cache(maxsize=256)
def whole_match(pattern: str, flags: int = 0) -> Expression:
    """The texts that `re.fullmatch` takes."""
    return translated(read_regex(pattern, flags))


@lru_cache(maxsize=256)
def found_anywhere(pattern: str) -> tuple[Expression, bool]:
    """The texts in which a JSON Schema pattern is found, or more; and whether it is exactly those."""
    translator = _Translator(lenient=True)
    expression = translator.text((ANY_TEXT, *read_regex(pattern, 0, "both"), ANY_TEXT), 0)
    return expression, not translator.left_out


def translated(nodes: Nodes, lenient: bool = False) -> Expression:
    return _Translator(lenient).text(nodes, 0)


class _Translator:
    """If `lenient`, it leaves out what it cannot express, and so allows more."""

    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._copied = 0
        self.left_out = 0

    def text(self, nodes: Nodes, depth: int) -> Expression:
        """`nodes` as a text of their own, with nothing before or after it."""
        if not any(node.extent.asserts for node in nodes):
            return self._plain(nodes)
        settled = _settled(nodes)
        if settled is None:
            return NOTHING
        return _joined(self._piece(piece, depth + 1) for piece in _pieces(settled))

    def _plain(self, nodes: Nodes) -> Expression:
        return _joined(map(self._node, nodes))

    def _node(self, node: Node) -> Expression:
        match node:
            case Letter():
                return _characters(node)
            case Alternation(options):
                return either(*map(self._plain, options))
            case Loop(body, low, high):
                return repeat(self._plain(body), low, high)
        if not self._lenient:
            where = " that sees past its repeat or across another assertion" if isinstance(node, Look) else ""
            raise inexpressible(node.name + where)
        self.left_out += 1
        return ANYTHING if isinstance(node, Irregular) else EMPTY

    def _piece(self, nodes: Nodes, depth: int) -> Expression:
        whole = extent_of(nodes)
        if not whole.asserts:
            return self._plain(nodes)
        if depth > 2 * MAX_NESTING or self._copied > _MAX_COPIED:
            if not self._lenient:
                raise inexpressible("this many assertions in a row")
            return self._plain(nodes)
        self._copied += len(nodes) + 10
        first, last = nodes[0], nodes[-1]
        if isinstance(first, Look) and (edge := self._at_edge(first, True, depth)) is not None:
            return edge if edge == NOTHING else both(self.text(nodes[1:], depth), edge)
        if isinstance(last, Look) and (edge := self._at_edge(last, False, depth)) is not None:
            return edge if edge == NOTHING else both(self.text(nodes[:-1], depth), edge)
        if len(nodes) == 1 and isinstance(first, Loop) and not whole.behind and not whole.ahead:
            return repeat(self.text(first.body, depth), first.low, first.high)
        for index, node in enumerate(nodes):
            before, after = nodes[:index], nodes[index + 1 :]
            if isinstance(node, Look) and node.is_anchor:
                outer, inner = (after, before) if node.ahead else (before, after)
                if not extent_of(outer).asserts:
                    return self.text(inner, depth) if self._plain(outer).nullable else NOTHING
        for index, node in enumerate(nodes):
            if node.extent.asserts and (options := _options(node)):
                before, after = nodes[:index], nodes[index + 1 :]
                return either(*(self.text((*before, *option, *after), depth) for option in options))
        return self._plain(nodes)

    def _at_edge(self, look: Look, at_start: bool, depth: int) -> Expression | None:
        """The texts at whose start, or end, `look` holds."""
        body, left_out = extent_of(look.body), self.left_out
        if look.ahead == at_start and look.is_anchor:
            return EMPTY
        if look.ahead == at_start:
            seen = self.text((*look.body, ANY_TEXT) if at_start else (ANY_TEXT, *look.body), depth)
        elif body.least:
            seen = NOTHING
        elif not (body.ahead if at_start else body.behind):
            seen = ANYTHING if self.text(look.body, depth).nullable else NOTHING
        else:
            return None
        if look.negative and self.left_out > left_out:  # more inside would be less outside
            return ANYTHING
        return negated(seen) if look.negative else seen


@lru_cache(maxsize=1_024)
def _characters(letter: Letter) -> Expression:
    return chars(letter.ranges)


def _options(node: Node) -> tuple[Nodes, ...]:
    if isinstance(node, Loop) and node.high == 1:
        return (node.body,) if node.low else (node.body, ())
    return node.options if isinstance(node, Alternation) else ()


def _settled(nodes: Nodes) -> Nodes | None:
    """Without the assertions that their neighbours decide, as `(?=\\w)` before a digit. None if one fails."""
    kept: list[Node] = []
    for index, node in enumerate(nodes):
        options = _options(node) if node.extent.asserts and not node.extent.most else ()
        verdicts = [[(one, _verdict(one, nodes, index)) for one in option] for option in options or [(node,)]]
        left = [
            tuple(one for one, verdict in option if verdict is None)
            for option in verdicts
            if all(verdict is not False for _, verdict in option)
        ]
        if not left:
            return None
        kept += () if () in left else left[0] if len(left) == 1 else [Alternation(tuple(left))]
    # At one place the order of assertions is free. This one allows a cut between those that look each way.
    runs = groupby(kept, lambda node: isinstance(node, Look))
    return tuple(node for looks, run in runs for node in (sorted(run, key=_looks_ahead) if looks else run))


def _looks_ahead(node: Node) -> bool:
    return bool(node.extent.ahead)


def _verdict(look: Node, nodes: Nodes, index: int) -> bool | None:
    match look:
        case Look((Letter(ranges),), ahead, negative):
            side: Literal[1, -1] = 1 if ahead else -1
            near = nodes[index + 1 : index + 1 + _NEAR] if ahead else nodes[max(index - _NEAR, 0) : index]
            if any(node.extent.least for node in near):
                neighbours = outermost(near[::side], side)
                shared = common(neighbours, ranges)
                return negative if not shared else not negative if shared == neighbours else None
    return None


def _pieces(nodes: Nodes) -> Iterator[Nodes]:
    """Cut wherever no assertion looks across."""
    extents = [node.extent for node in nodes]
    lefts = list(accumulate(extents, Extent.then))
    rights = list(accumulate(reversed(extents), lambda right, left: left.then(right)))[::-1]
    cuts = (
        index for index in range(1, len(nodes)) if not lefts[index - 1].ahead and not rights[index].behind
    )
    return (nodes[first:last] for first, last in pairwise([0, *cuts, len(nodes)]))


def _joined(parts: Iterable[Expression]) -> Expression:
    joined: list[Expression] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        alike = list(run)
        joined += [Text("".join(one.text for one in alike if isinstance(one, Text)))] if is_text else alike
    return chain(*joined)
