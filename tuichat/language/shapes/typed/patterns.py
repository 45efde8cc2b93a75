"""A field's `pattern`, as Pydantic reads it: by Rust's regex crate, or by `re` if it is compiled.

Which characters a set such as `\\w` or `\\p{Greek}` holds is never worked out here: Pydantic is asked.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import regex  # type: ignore[import-untyped, unused-ignore]
from pydantic_core import SchemaValidator, core_schema

from tuichat.masks.charsets import EVERY, every_character
from tuichat.masks.expressions import (
    EMPTY,
    Chars,
    Expression,
    Text,
    chain,
    chars,
    containing,
    either,
    one_of,
    repeat,
)
from tuichat.masks.limits import MAX_NESTING, MAX_PATTERN, MAX_REPEAT, MAX_SEQUENCE, check_limit
from tuichat.masks.regex import translated
from tuichat.masks.regex_tree import read_regex

_SKIPPED = re.compile(r"(?:\s|#.*)*")  # under the flag x
_GROUP = re.compile(r"\((?:\?P?<[^>]*>|\?(\w*)(?:-(\w*))?([:)]))?")
_COUNT = re.compile(r"([*+?])|\{\s*(\d*)\s*(,?)\s*(\d*)\s*\}")
_ANCHOR = re.compile(r"[$^]|\\(?:b\{[a-z-]+\}|[AzbB<>])")
_SET = r"(\[\^?\]?(?:\\.|(?1)|[^\]])*+\])"  # which may hold others
_ATOM = regex.compile(_SET + r"|\\(?:[pPxuU]\{[^}]*\}|[pP].|x..|u.{4}|U.{8}|.)|.", regex.DOTALL)
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS = {r"\z": r"\Z", "$": r"\Z", r"\<": r"\b", r"\>": r"\b", r"\b{start}": r"\b", r"\b{end}": r"\b"}


@lru_cache(maxsize=256)
def matching(pattern: str | re.Pattern[str], engine: str) -> Expression:
    """The texts in which `pattern` is found, or more. Pydantic has already checked its syntax."""
    source, flags = (pattern, 0) if isinstance(pattern, str) else (pattern.pattern, pattern.flags)
    check_limit("the length of the regex", len(source), MAX_PATTERN)
    if isinstance(pattern, str) and engine == "rust-regex":
        found = _RustReader(pattern).group(frozenset("u"), 0)
    else:
        found = read_regex(source, flags)
    return translated(containing(found), lenient=True)


class _RustReader:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0

    def group(self, flags: frozenset[str], depth: int) -> Expression:
        """Reads up to and over the closing bracket."""
        check_limit("the nesting of the regex", depth, MAX_NESTING)
        options: list[list[Expression]] = [[]]
        while (sign := self._peek(flags)) not in ("", ")"):
            if sign == "|":
                self._at += 1
                options.append([])
            elif count := self._take(_COUNT):
                self._at += self._peek(flags) == "?"  # whether it is lazy makes no difference to a search
                options[-1].append(repeat(options[-1].pop(), *_bounds(count)))
            elif bracket := self._take(_GROUP):
                changed = flags.union(bracket[1] or "").difference(bracket[2] or "")
                if bracket[3] == ")":
                    flags = changed
                else:
                    options[-1].append(self.group(changed, depth + 1))
            elif anchor := self._take(_ANCHOR):
                options[-1].append(_anchor(anchor[0], flags))
            elif atom := self._take(_ATOM):
                options[-1].append(_members(atom[0], "".join(sorted(flags))))
        self._at += 1
        for option in options:
            varying = sum(not isinstance(part, Text | Chars) for part in option)
            check_limit("the number of sets and groups in a row", varying, MAX_SEQUENCE)
        return either(*(chain(*option) for option in options))

    def _peek(self, flags: frozenset[str]) -> str:
        if "x" in flags:
            self._take(_SKIPPED)
        return self._pattern[self._at : self._at + 1]

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        found = token.match(self._pattern, self._at)
        self._at = found.end() if found else self._at
        return found


def _bounds(count: re.Match[str]) -> tuple[int, int | None]:
    if count[1]:
        return _SIGNS[count[1]]
    low = int(count[2] or 0)
    high = low if not count[3] else int(count[4]) if count[4] else None
    check_limit("a count in the regex", high or low, MAX_REPEAT)
    return low, high


def _anchor(written: str, flags: frozenset[str]) -> Expression:
    in_lines = "m" in flags and written in "^$"
    if "-half" in written or (in_lines and "R" in flags):
        return EMPTY  # left to Pydantic's own check
    if in_lines:
        return read_regex(written, re.MULTILINE)
    return read_regex(_ANCHORS.get(written, written), 0 if "u" in flags else re.ASCII)


@lru_cache(maxsize=1_024)
def _members(atom: str, flags: str) -> Expression:
    if len(atom) == 1 and atom != "." and ("i" not in flags or atom.lower() == atom.upper()):
        return one_of(atom)
    one = f"(?{flags}{'' if 'u' in flags else '-u'}:{atom})"
    has_only, has_some = (
        SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
        for pattern in (rf"\A{one}*\z", one)
    )

    def within(first: int, last: int) -> Iterator[tuple[int, int]]:
        run = every_character()[first : last + 1]
        if has_only(run):
            yield first, last
        elif has_some(run):
            middle = (first + last) // 2
            yield from within(first, middle)
            yield from within(middle + 1, last)

    return chars(span for first, last in EVERY for span in within(first, last))
