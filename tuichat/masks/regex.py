"""Translates a regex from the parse tree of Python's own `re`, so that it keeps Python's meaning.

Which characters `\\w` or a letter under IGNORECASE stands for is never worked out here: `re` is asked.
"""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby
from typing import Any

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
from tuichat.masks.expressions import ANYTHING, EMPTY, Expression, Text, chain, chars, either, repeat
from tuichat.masks.limits import MAX_NESTING, MAX_PATTERN, MAX_REPEAT, MAX_SEQUENCE, check_limit

_parser = import_module("re._parser")  # has no type stubs

Node = tuple[Any, Any]

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_REFUSED = {
    "ASSERT": "lookaround (a lookahead or lookbehind)",
    "ASSERT_NOT": "lookaround (a negative lookahead or lookbehind)",
    "FAILURE": "lookaround (a negative lookahead or lookbehind)",
    "AT_BOUNDARY": r"a word boundary (\b)",
    "AT_NON_BOUNDARY": r"a word boundary (\B)",
    "AT_BEGINNING": "an inner anchor (^)",
    "AT_BEGINNING_STRING": r"an inner anchor (\A)",
    "AT_END": "an inner anchor ($)",
    "AT_END_STRING": r"an inner anchor (\Z)",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional backreference",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
    "ATOMIC_GROUP": "an atomic (possessive) group",
}


@lru_cache(maxsize=256)
def whole_match(pattern: str, flags: int = 0) -> Expression:
    """The texts that `re.fullmatch` takes."""
    tree = _parse(pattern, flags)
    return _Translator(searching=False).sequence(tree, tree.state.flags, True, True, 0)


@lru_cache(maxsize=256)
def found_anywhere(pattern: str) -> tuple[Expression, bool]:
    """The texts in which a JSON Schema pattern is found, or more; and whether it is exactly those."""
    tree = _parse(pattern, 0)
    translator = _Translator(searching=True)
    return translator.sequence(tree, tree.state.flags, True, True, 0), translator.exact


def _parse(pattern: str, flags: int) -> Any:
    check_limit("the length of the regex", len(pattern), MAX_PATTERN)
    try:
        with warnings.catch_warnings(action="ignore"):  # of what `[[` may mean in a later Python
            return _parser.parse(pattern, flags)
    except RecursionError:
        raise MaskError(f"the nesting of the regex is past the limit of {MAX_NESTING}") from None
    except (re.error, OverflowError, ValueError) as error:
        raise MaskError(f"the regex is invalid: {error}") from None


class _Translator:
    """`first` and `last` say that a node touches that end of the pattern, where an anchor is at home."""

    def __init__(self, searching: bool) -> None:
        self._searching = searching
        self._margin = ANYTHING if searching else EMPTY
        self.exact = True

    def sequence(self, tree: Sequence[Node], flags: int, first: bool, last: bool, depth: int) -> Expression:
        check_limit("the nesting of the regex", depth, 2 * MAX_NESTING)  # a group and its quantifier
        nodes = list(tree)
        varying = sum(kind.name != "LITERAL" for kind, _ in nodes)
        check_limit("the number of sets and groups in a row", varying, MAX_SEQUENCE)
        pinned_start = pinned_end = False
        while first and nodes and _anchor(nodes[0]).startswith("AT_BEGINNING"):
            pinned_start, nodes = True, nodes[1:]
        while last and nodes and _anchor(nodes[-1]).startswith("AT_END"):
            pinned_end, nodes = True, nodes[:-1]
        if self._searching:  # at a pinned end there is no margin to hand down
            first, last = first and not pinned_start, last and not pinned_end
        if not nodes:
            return self._margin if first or last else EMPTY
        end = len(nodes) - 1
        parts = (
            self._node(node, flags, first and index == 0, last and index == end, depth + 1)
            for index, node in enumerate(nodes)
        )
        return chain(*_with_texts_joined(parts))

    def _node(self, node: Node, flags: int, first: bool, last: bool, depth: int) -> Expression:
        kind, value = node[0].name, node[1]
        if kind == "BRANCH":
            return either(*(self.sequence(option, flags, first, last, depth) for option in value[1]))
        if kind == "SUBPATTERN":
            _, added, removed, body = value
            kept = flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else flags
            return self.sequence(body, (kept | added) & ~removed, first, last, depth)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            once = value[1] <= 1 and not self._searching
            inner = self._repeat(value, flags, first and once, last and once, depth)
        elif kind in ("LITERAL", "NOT_LITERAL", "IN", "ANY"):
            inner = _characters(kind, tuple(value) if kind == "IN" else value, flags, self._searching)
        else:
            inner = self._inexpressible(_anchor(node) or kind)
        return chain(self._margin if first else EMPTY, inner, self._margin if last else EMPTY)

    def _repeat(self, value: Any, flags: int, first: bool, last: bool, depth: int) -> Expression:
        low, high = value[0], None if value[1] == _parser.MAXREPEAT else value[1]
        check_limit("a count in the regex", high or low, MAX_REPEAT)
        return repeat(self.sequence(value[2], flags, first, last, depth), low, high)

    def _inexpressible(self, kind: str) -> Expression:
        if not self._searching:
            what = _REFUSED.get(kind, kind.lower())
            raise MaskError(f"a mask cannot express {what}: leave it out, and use &, ~ or check= instead")
        self.exact = False
        return EMPTY if kind.startswith(("AT_", "ASSERT", "FAILURE")) else ANYTHING


@lru_cache(maxsize=1_024)
def _characters(kind: str, value: Any, flags: int, in_schema: bool) -> Expression:
    if kind == "ANY":
        return chars(EVERY if flags & re.DOTALL else complement(ranges_of("\n")))
    members = [(code.name, item) for code, item in value] if kind == "IN" else [("LITERAL", value)]
    negate = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
    ranges = _members(members, flags)
    if not in_schema:
        return chars(complement(ranges) if negate else ranges)
    # To JavaScript \d and \w are ASCII. What both readings allow passes any validator.
    spaces = [member for member in members if member[0] == "CATEGORY" and "SPACE" in member[1].name]
    others = [member for member in members if member not in spaces]
    narrow = normalized(_members(spaces, flags) + _members(others, flags | re.ASCII))
    return chars(complement(normalized(ranges + narrow)) if negate else common(ranges, narrow))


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


def _with_texts_joined(parts: Iterable[Expression]) -> Iterator[Expression]:
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        alike = list(run)
        yield from [Text("".join(one.text for one in alike if isinstance(one, Text)))] if is_text else alike


def _anchor(node: Node) -> str:
    return str(node[1].name) if node[0].name == "AT" else ""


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
