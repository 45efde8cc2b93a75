"""Translates a regex to an expression for a whole text.

A lookahead at the start of a text, or a lookbehind at its end, says something of the whole text, so it is
an intersection. A pattern is cut wherever no assertion looks across, and each piece is read in that way.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Literal

from tuichat.masks.charsets import EVERY, Ranges, common, normalized, ranges_of
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    EMPTY,
    NOTHING,
    Chain,
    Chars,
    Either,
    Expression,
    Irregular,
    Look,
    Repeat,
    Span,
    Text,
    both,
    chain,
    containing,
    either,
    in_a_row,
    negated,
    rebuilt,
    repeat,
)
from tuichat.masks.limits import MAX_NESTING
from tuichat.masks.regex_tree import read_regex

_MAX_COPIED = 30_000  # parts; what surrounds a choice between assertions is read once for each option
_NEAR = 4  # parts that are searched for the character beside an assertion


@lru_cache(maxsize=256)
def whole_match(pattern: str, flags: int = 0) -> Expression:
    """The texts that `re.fullmatch` takes."""
    return translated(read_regex(pattern, flags))


@lru_cache(maxsize=256)
def found_anywhere(pattern: str) -> tuple[Expression, bool]:
    """The texts in which a JSON Schema pattern is found, or more; and whether it is exactly those."""
    translator = _Translator(lenient=True)
    expression = translator.text(containing(read_regex(pattern, 0, "both")), 0)
    return expression, not translator.left_out


def translated(regex: Expression, lenient: bool = False) -> Expression:
    return _Translator(lenient).text(regex, 0)


def inexpressible(what: str) -> MaskError:
    return MaskError(f"a mask cannot express {what}: leave it out, and use &, ~ or check= instead")


def outermost(regex: Expression, side: Literal[1, -1]) -> Ranges:
    """The characters that can start a match, or with -1 end one."""
    match regex:
        case Text(text):
            return ranges_of(text[::side][:1])
        case Chars(ranges):
            return ranges
        case Irregular():
            return EVERY
    found: list[tuple[int, int]] = []
    for child in regex.children[::side]:
        found += outermost(child, side)
        if isinstance(regex, Chain) and child.span.least:
            break
    return normalized(found)


class _Translator:
    """If `lenient`, it leaves out what it cannot express, and so allows more."""

    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._copied = 0
        self.left_out = 0

    def text(self, regex: Expression, depth: int) -> Expression:
        """`regex` as a text of its own, with nothing before or after it."""
        if Look not in regex.kinds:
            return self._plain(regex)
        return _joined(self._piece(piece, depth + 1) for piece in _pieces(_settled(in_a_row(regex))))

    def _plain(self, regex: Expression) -> Expression:
        if not isinstance(regex, Look | Irregular):
            parts = map(self._plain, regex.children)
            return _joined(parts) if isinstance(regex, Chain) else rebuilt(regex, parts)
        if not self._lenient:
            where = (
                " that sees past its repeat or across another assertion" if isinstance(regex, Look) else ""
            )
            raise inexpressible(regex.name + where)
        self.left_out += 1
        return ANYTHING if isinstance(regex, Irregular) else EMPTY

    def _piece(self, piece: Expression, depth: int) -> Expression:
        if Look not in piece.kinds:
            return self._plain(piece)
        if depth > 2 * MAX_NESTING or self._copied > _MAX_COPIED:
            if not self._lenient:
                raise inexpressible("this many assertions in a row")
            return self._plain(piece)
        parts = in_a_row(piece)
        self._copied += len(parts) + 10
        for look, rest, at_start in ((parts[0], parts[1:], True), (parts[-1], parts[:-1], False)):
            if isinstance(look, Look) and (edge := self._at_edge(look, at_start, depth)) is not None:
                return edge if edge == NOTHING else both(self.text(chain(*rest), depth), edge)
        if isinstance(piece, Repeat) and not piece.span.behind and not piece.span.ahead:
            return repeat(self.text(piece.body, depth), piece.low, piece.high)
        for at, part in enumerate(parts):
            if isinstance(part, Look) and _is_anchor(part):
                before, after = chain(*parts[:at]), chain(*parts[at + 1 :])
                outer, inner = (after, before) if part.ahead else (before, after)
                if Look not in outer.kinds:
                    return self.text(inner, depth) if self._plain(outer).nullable else NOTHING
        for at, part in enumerate(parts):
            if Look in part.kinds and (options := _options(part)):
                rows = (chain(*parts[:at], option, *parts[at + 1 :]) for option in options)
                return either(*(self.text(row, depth) for row in rows))
        return self._plain(piece)

    def _at_edge(self, look: Look, at_start: bool, depth: int) -> Expression | None:
        """The texts at whose start, or end, `look` holds."""
        body, left_out = look.body, self.left_out
        if look.ahead == at_start and _is_anchor(look):
            return EMPTY
        if look.ahead == at_start:
            seen = self.text(chain(body, ANYTHING) if at_start else chain(ANYTHING, body), depth)
        elif body.span.least:
            seen = NOTHING
        elif not (body.span.ahead if at_start else body.span.behind):
            seen = ANYTHING if self.text(body, depth).nullable else NOTHING
        else:
            return None
        if look.negative and self.left_out > left_out:  # more inside would be less outside
            return ANYTHING
        return negated(seen) if look.negative else seen


def _is_anchor(look: Look) -> bool:
    """Does it hold just at the text's start or end?"""
    return look.negative and look.body == ANY


def _options(part: Expression) -> tuple[Expression, ...]:
    if isinstance(part, Repeat) and part.high == 1:
        return (part.body, EMPTY)
    return part.parts if isinstance(part, Either) else ()


def _settled(parts: tuple[Expression, ...]) -> list[Expression]:
    """Without the assertions that their neighbours decide, as `(?=\\w)` before a digit."""

    def settle(part: Expression, at: int) -> Expression:
        if not isinstance(part, Look):
            inside = rebuilt(part, (settle(child, at) for child in part.children))
            return EMPTY if inside.nullable else inside
        near = chain(*(parts[at + 1 : at + 1 + _NEAR] if part.ahead else parts[max(at - _NEAR, 0) : at]))
        if part.body.span != Span(1, 1) or Look in part.body.kinds or not near.span.least:
            return part
        neighbours = outermost(near, 1 if part.ahead else -1)
        shared = common(neighbours, outermost(part.body, 1))
        return (
            part if shared and shared != neighbours else EMPTY if bool(shared) != part.negative else NOTHING
        )

    kept = chain(*(part if part.span.most else settle(part, at) for at, part in enumerate(parts)))
    # At one place the order of assertions is free. This one allows a cut between those that look each way.
    runs = groupby(in_a_row(kept), lambda part: isinstance(part, Look))
    return [part for looks, run in runs for part in sorted(run, key=lambda one: looks and one.span.ahead > 0)]


def _pieces(parts: list[Expression]) -> Iterator[Expression]:
    """Cut wherever no assertion looks across."""
    spans = [part.span for part in parts]
    lefts = list(accumulate(spans, Span.then))
    rights = list(accumulate(reversed(spans), lambda right, left: left.then(right)))[::-1]
    cuts = (at for at in range(1, len(parts)) if not lefts[at - 1].ahead and not rights[at].behind)
    return (chain(*parts[first:last]) for first, last in pairwise([0, *cuts, len(parts)]))


def _joined(parts: Iterable[Expression]) -> Expression:
    joined: list[Expression] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, Text)):
        alike = list(run)
        joined += [Text("".join(one.text for one in alike if isinstance(one, Text)))] if is_text else alike
    return chain(*joined)
