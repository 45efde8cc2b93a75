"""Reads a regex from the parse tree of Python's own `re`, so that it keeps Python's meaning.

The tree keeps what an `Expression` forgets: the order of options, lazy repeats and assertions. Every anchor
and word boundary becomes lookaround. Which characters `\\w` or a letter under IGNORECASE stands for is never
worked out here: `re` is asked.
"""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from importlib import import_module
from math import inf
from typing import Any, Literal, NamedTuple

from tuichat.masks.charsets import (
    EVERY,
    Ranges,
    common,
    complement,
    every_character,
    normalized,
    ranges_of,
)
from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_NESTING, MAX_PATTERN, MAX_REPEAT, MAX_SEQUENCE, MAX_SETS, check_limit

_parser = import_module("re._parser")  # has no type stubs

# To JavaScript \d, \w and \b are ASCII, and $ is the very end. What both languages allow passes any validator
# of a schema. Inside a negative assertion, that takes what either allows.
Flavour = Literal["python", "both", "either"]
_NEGATED: dict[Flavour, Flavour] = {"python": "python", "both": "either", "either": "both"}

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_IRREGULAR = {
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional backreference",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
    "ATOMIC_GROUP": "an atomic (possessive) group",
}


class Extent(NamedTuple):
    """In characters: how many a match holds, and how far its assertions may look past either end."""

    least: float = 0
    most: float = 0
    behind: float = 0
    ahead: float = 0
    asserts: bool = False

    def then(self, other: "Extent") -> "Extent":
        return Extent(
            self.least + other.least,
            self.most + other.most,
            max(self.behind, other.behind - self.least),
            max(other.ahead, self.ahead - other.least),
            self.asserts or other.asserts,
        )


@dataclass(frozen=True, eq=False)
class Letter:
    ranges: Ranges
    extent = Extent(1, 1)


@dataclass(frozen=True, eq=False)
class Alternation:
    options: tuple["Nodes", ...]  # the first is preferred

    @cached_property
    def extent(self) -> Extent:
        leasts, mosts, behinds, aheads, asserts = zip(*map(extent_of, self.options), strict=True)
        return Extent(min(leasts), max(mosts), max(behinds), max(aheads), any(asserts))


@dataclass(frozen=True, eq=False)
class Loop:
    body: "Nodes"
    low: int
    high: int | None
    lazy: bool = False

    @cached_property
    def extent(self) -> Extent:
        once = extent_of(self.body)
        most = once.most and once.most * (self.high or inf)
        return once._replace(least=min(once.least * self.low, 1e15), most=most)


@dataclass(frozen=True, eq=False)
class Look:
    body: "Nodes"
    ahead: bool
    negative: bool
    name: str  # of what was written, for errors

    @cached_property
    def extent(self) -> Extent:
        body = extent_of(self.body)
        if self.ahead:
            return Extent(0, 0, body.behind, body.most + body.ahead, True)
        return Extent(0, 0, body.most + body.behind, body.ahead, True)

    @property
    def is_anchor(self) -> bool:
        """Does it hold just at the text's start or end?"""
        return self.negative and self.body == (ANY_LETTER,)


@dataclass(frozen=True, eq=False)
class Irregular:
    """What no automaton can follow, such as a backreference."""

    name: str
    extent = Extent(0, inf)


Node = Letter | Alternation | Loop | Look | Irregular
Nodes = tuple[Node, ...]

ANY_LETTER = Letter(EVERY)
ANY_TEXT = Loop((ANY_LETTER,), 0, None)
_LINE_FEED = Letter(ranges_of("\n"))
_IN_LINE = Letter(complement(_LINE_FEED.ranges))


def extent_of(nodes: Iterable[Node]) -> Extent:
    total = Extent()
    for node in nodes:
        total = total.then(node.extent)
    return total


def outermost(nodes: Iterable[Node], side: Literal[1, -1]) -> Ranges:
    """The characters that can start a match, or with -1 end one. `nodes` run inwards from there."""
    found: list[tuple[int, int]] = []
    for node in nodes:
        match node:
            case Letter(ranges):
                found += ranges
            case Alternation(options):
                found += (span for option in options for span in outermost(option[::side], side))
            case Loop(body):
                found += outermost(body[::side], side)
            case Irregular():
                return EVERY
        if node.extent.least:
            break
    return normalized(found)


def inexpressible(what: str) -> MaskError:
    return MaskError(f"a mask cannot express {what}: leave it out, and use &, ~ or check= instead")


def read_regex(pattern: str, flags: int = 0, flavour: Flavour = "python") -> Nodes:
    check_limit("the length of the regex", len(pattern), MAX_PATTERN)
    tree = _parsed(pattern, flags)
    sets = set(re.findall(r"\\.|(\[(?:\\.|[^\]\\])*+)", pattern)) - {""}
    check_limit("the number of different sets in the regex", len(sets), MAX_SETS)
    return _sequence(tree, tree.state.flags, flavour, 0)


def _parsed(pattern: str, flags: int = 0) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of what `[[` may mean in a later Python
            return _parser.parse(pattern, flags)
    except RecursionError:
        raise MaskError(f"the nesting of the regex is past the limit of {MAX_NESTING}") from None
    except (re.error, OverflowError, ValueError) as error:
        raise MaskError(f"the regex is invalid: {error}") from None


def _sequence(tree: Any, flags: int, flavour: Flavour, depth: int) -> Nodes:
    check_limit("the nesting of the regex", depth, 2 * MAX_NESTING)  # a group and its quantifier
    varying = sum(kind.name != "LITERAL" for kind, _ in tree)
    check_limit("the number of sets and groups in a row", varying, MAX_SEQUENCE)
    return tuple(node for kind, value in tree for node in _nodes(kind.name, value, flags, flavour, depth + 1))


def _nodes(kind: str, value: Any, flags: int, flavour: Flavour, depth: int) -> Nodes:
    match kind:
        case "LITERAL" | "NOT_LITERAL" | "IN":
            return (_letter(kind, tuple(value) if kind == "IN" else value, flags, flavour),)
        case "ANY":
            return (ANY_LETTER if flags & re.DOTALL else _IN_LINE,)
        case "FAILURE":
            return (Letter(()),)
        case "BRANCH":
            return (Alternation(tuple(_sequence(option, flags, flavour, depth) for option in value[1])),)
        case "SUBPATTERN":
            _, added, removed, body = value
            kept = flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else flags
            return _sequence(body, (kept | added) & ~removed, flavour, depth)
        case "MAX_REPEAT" | "MIN_REPEAT":
            low, high = value[0], None if value[1] == _parser.MAXREPEAT else value[1]
            check_limit("a count in the regex", high or low, MAX_REPEAT)
            body = _sequence(value[2], flags, flavour, depth)
            return () if high == 0 else (Loop(body, low, high, kind == "MIN_REPEAT"),)
        case "ASSERT" | "ASSERT_NOT":
            ahead, negative = value[0] > 0, kind == "ASSERT_NOT"
            body = _sequence(value[1], flags, _NEGATED[flavour] if negative else flavour, depth)
            return (Look(body, ahead, negative, "a lookahead" if ahead else "a lookbehind"),)
        case "AT":
            return _anchor(value.name, flags, flavour)
    return (Irregular(_IRREGULAR.get(kind, kind.lower())),)


def _anchor(kind: str, flags: int, flavour: Flavour) -> Nodes:
    if kind.endswith("BOUNDARY"):
        wanted = kind == "AT_BOUNDARY"
        own = _boundary(wanted, flags & re.ASCII)
        if flavour == "python":
            return (own,)
        other = _boundary(wanted, re.ASCII)
        return (own, other) if flavour == "both" else (Alternation(((own,), (other,))),)
    ahead = kind.startswith("AT_END")
    anchor = Look((ANY_LETTER,), ahead, True, "an anchor")
    if kind.endswith("STRING"):
        return (anchor,)
    if flags & re.MULTILINE:
        return (replace(anchor, body=(_IN_LINE,)),)
    if ahead and flavour != "both":
        return (Look((Loop((_LINE_FEED,), 0, 1), anchor), True, False, anchor.name),)
    return (anchor,)


@cache
def _boundary(wanted: bool, flags: int) -> Alternation:
    name = r"a word boundary (\b)" if wanted else r"a word boundary (\B)"
    word = (Letter(_category(r"\w", flags)),)
    after, not_after = Look(word, False, False, name), Look(word, False, True, name)
    before, not_before = Look(word, True, False, name), Look(word, True, True, name)
    if wanted:
        return Alternation(((after, not_before), (not_after, before)))
    if re.match(r"\B", ""):  # since Python 3.14
        return Alternation(((after, before), (not_after, not_before)))
    other = (Letter(complement(_category(r"\w", flags))),)
    after_other, before_other = Look(other, False, False, name), Look(other, True, False, name)
    return Alternation(((after, before), (after_other, not_before), (not_after, before_other)))


@lru_cache(maxsize=1_024)
def _letter(kind: str, value: Any, flags: int, flavour: Flavour) -> Letter:
    members = [(code.name, item) for code, item in value] if kind == "IN" else [("LITERAL", value)]
    negate = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
    ranges = _members(members, flags)
    if flavour != "python":
        spaces = [member for member in members if member[0] == "CATEGORY" and "SPACE" in member[1].name]
        others = [member for member in members if member not in spaces]
        theirs = normalized(_members(spaces, flags) + _members(others, flags | re.ASCII))
        ranges = normalized(ranges + theirs) if negate == (flavour == "both") else common(ranges, theirs)
    return Letter(complement(ranges) if negate else ranges)


def _members(members: list[tuple[str, Any]], flags: int) -> Ranges:
    spans = [(item, item) for code, item in members if code == "LITERAL"]
    spans += [item for code, item in members if code == "RANGE"]
    categories = [_CATEGORIES[item.name] for code, item in members if code == "CATEGORY"]
    ranges = normalized(
        [*spans, *(span for name in categories for span in _category(name, flags & re.ASCII))]
    )
    if not flags & re.IGNORECASE or not ranges:
        return ranges
    listed = "".join(f"\\U{low:08x}" + (f"-\\U{high:08x}" * (high > low)) for low, high in spans)
    cased, others = _cased()
    found = re.findall(f"[{listed}{''.join(categories)}]", cased, flags & re.ASCII | re.IGNORECASE)
    return normalized([*common(ranges, others), *ranges_of(found)])


@cache
def _category(name: str, flags: int) -> Ranges:
    runs = re.finditer(f"{name}+", every_character(), flags)
    return normalized((run.start(), run.end() - 1) for run in runs)


@cache
def _cased() -> tuple[str, Ranges]:
    """The characters that IGNORECASE can matter to, and all the others."""
    planes = every_character()[:0x20000]
    cased = "".join(one for one in planes if one.lower() != one or one.upper() != one)
    return cased, complement(ranges_of(cased))
