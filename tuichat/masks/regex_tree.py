"""Reads a regex from the parse tree of Python's own `re`, so that it keeps Python's meaning.

Every anchor and word boundary becomes lookaround. Which characters `\\w` or a letter under IGNORECASE stands
for is never worked out here: `re` is asked.
"""

import re
import warnings
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Literal

from tuichat.masks.charsets import Ranges, common, complement, every_character, normalized, ranges_of
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
    ANY,
    NOTHING,
    Expression,
    Irregular,
    LazyRepeat,
    Look,
    Text,
    chain,
    chars,
    either,
    optional,
    repeat,
)
from tuichat.masks.limits import MAX_NESTING, MAX_PATTERN, MAX_REPEAT, MAX_SEQUENCE, MAX_SETS, check_limit

_parser = import_module("re._parser")  # has no type stubs

# To JavaScript \d, \w and \b are ASCII, and $ is the very end. What both languages allow passes any validator
# of a schema. Inside a negative assertion, that takes what either allows.
Flavour = Literal["python", "both", "either"]
_NEGATED: dict[Flavour, Flavour] = {"python": "python", "both": "either", "either": "both"}

ANCHOR = "an anchor"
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
_IN_LINE = chars(complement(ranges_of("\n")))


def read_regex(pattern: str, flags: int = 0, flavour: Flavour = "python") -> Expression:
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


def _sequence(tree: Any, flags: int, flavour: Flavour, depth: int) -> Expression:
    check_limit("the nesting of the regex", depth, 2 * MAX_NESTING)  # a group and its quantifier
    varying = sum(kind.name != "LITERAL" for kind, _ in tree)
    check_limit("the number of sets and groups in a row", varying, MAX_SEQUENCE)
    return chain(*(_part(kind.name, value, flags, flavour, depth + 1) for kind, value in tree))


def _part(kind: str, value: Any, flags: int, flavour: Flavour, depth: int) -> Expression:
    match kind:
        case "LITERAL" | "NOT_LITERAL" | "IN":
            return _letter(kind, tuple(value) if kind == "IN" else value, flags, flavour)
        case "ANY":
            return ANY if flags & re.DOTALL else _IN_LINE
        case "FAILURE":
            return NOTHING
        case "BRANCH":
            return either(*(_sequence(option, flags, flavour, depth) for option in value[1]))
        case "SUBPATTERN":
            _, added, removed, body = value
            kept = flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else flags
            return _sequence(body, (kept | added) & ~removed, flavour, depth)
        case "MAX_REPEAT" | "MIN_REPEAT":
            low, high = value[0], None if value[1] == _parser.MAXREPEAT else value[1]
            check_limit("a count in the regex", high or low, MAX_REPEAT)
            body = _sequence(value[2], flags, flavour, depth)
            return (LazyRepeat if kind == "MIN_REPEAT" and low != high else repeat)(body, low, high)
        case "ASSERT" | "ASSERT_NOT":
            ahead, negative = value[0] > 0, kind == "ASSERT_NOT"
            body = _sequence(value[1], flags, _NEGATED[flavour] if negative else flavour, depth)
            return Look(body, ahead, negative, "a lookahead" if ahead else "a lookbehind")
        case "AT" if value.name.endswith("BOUNDARY"):
            wanted = value.name == "AT_BOUNDARY"
            own, theirs = _boundary(wanted, flags & re.ASCII), _boundary(wanted, re.ASCII)
            return own if flavour == "python" else (chain if flavour == "both" else either)(own, theirs)
        case "AT":
            return _anchor(value.name, flags, flavour)
    return Irregular(_IRREGULAR.get(kind, kind.lower()))


def _anchor(kind: str, flags: int, flavour: Flavour) -> Look:
    ahead, is_strict = kind.startswith("AT_END"), kind.endswith("STRING")
    if flags & re.MULTILINE and not is_strict:
        return Look(_IN_LINE, ahead, True, ANCHOR)
    anchor = Look(ANY, ahead, True, ANCHOR)
    if ahead and not is_strict and flavour != "both":
        return Look(chain(optional(Text("\n")), anchor), True, False, ANCHOR)
    return anchor


@cache
def _boundary(wanted: bool, flags: int) -> Expression:
    name = r"a word boundary (\b)" if wanted else r"a word boundary (\B)"
    word, other = (chars(_category(category, flags)) for category in (r"\w", r"\W"))
    after, not_after = Look(word, False, False, name), Look(word, False, True, name)
    before, not_before = Look(word, True, False, name), Look(word, True, True, name)
    if wanted:
        return either(chain(after, not_before), chain(not_after, before))
    if re.match(r"\B", ""):  # since Python 3.14
        return either(chain(after, before), chain(not_after, not_before))
    after_other, before_other = Look(other, False, False, name), Look(other, True, False, name)
    return either(chain(after, before), chain(after_other, not_before), chain(not_after, before_other))


@lru_cache(maxsize=1_024)
def _letter(kind: str, value: Any, flags: int, flavour: Flavour) -> Expression:
    members = [(code.name, item) for code, item in value] if kind == "IN" else [("LITERAL", value)]
    negate = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
    ranges = _members(members, flags)
    if flavour != "python":
        spaces = [member for member in members if member[0] == "CATEGORY" and "SPACE" in member[1].name]
        others = [member for member in members if member not in spaces]
        theirs = normalized(_members(spaces, flags) + _members(others, flags | re.ASCII))
        ranges = normalized(ranges + theirs) if negate == (flavour == "both") else common(ranges, theirs)
    return chars(complement(ranges) if negate else ranges)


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
