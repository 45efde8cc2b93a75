"""Words, sentences and quotations."""

import re
import unicodedata

from tuichat.masks.expressions import (
    Excerpt,
    Expression,
    both,
    chain,
    optional,
    repeat,
)
from tuichat.masks.limits import MAX_QUOTED, check_limit
from tuichat.masks.regex import whole_match
from tuichat.text import as_text

_MARKS = ".!?。！？"
_CLOSERS = r"\"'”’»)\]」』*_"
# A full stop inside "3.14" or "example.org" ends nothing. Before a capital it does, or a model that is
# out of sentences would go on by leaving out the space.
_BODY = rf"[^\s{_MARKS}](?:[^{_MARKS}]|\.[0-9a-z])*"
# It holds a word, and has no punctuation at either end that belongs to a word outside it.
_QUOTABLE = r"""(?s)(?:[^\w\s]+|[^\w\s.,;:!?)\]}"'”’…]\W*)?\w(?:.*[^\s(\[{“‘])?"""
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")  # each counts as a word


def word_count(low: int, high: int | None) -> Expression:
    """As `str.split` counts them."""
    word = whole_match(r"\S+")
    return _counted(chain(word, whole_match(r"\s+")), word, low, high)


def sentence_count(low: int, high: int | None) -> Expression:
    last = whole_match(f"{_BODY}[{_MARKS}]+[{_CLOSERS}]*")
    earlier = whole_match(rf"{_BODY}[{_MARKS}]*(?:[.!?][{_CLOSERS}]*\s+|[。！？][{_CLOSERS}]*\s*)")
    return _counted(earlier, last, low, high)


def _counted(earlier: Expression, last: Expression, low: int, high: int | None) -> Expression:
    spaces = whole_match(r"\s*")
    if high == 0:
        return spaces
    units = chain(repeat(earlier, max(low - 1, 0), high and high - 1), last, spaces)
    return chain(spaces, units if low else optional(units))


def quotation(source: str) -> Expression:
    """A run of whole words from `source`, with or without the punctuation around it."""
    check_limit("the length of the source to quote", len(source), MAX_QUOTED)
    source = as_text(source)
    inside = [_is_in_word(source, place) for place in range(len(source))]
    cuts = bytes(
        not (before and after) for before, after in zip([False, *inside], [*inside, False], strict=True)
    )
    return both(Excerpt(source, cuts), whole_match(_QUOTABLE))


def _is_in_word(source: str, place: int) -> bool:
    character = source[place]
    if character in "'’.," and 0 < place < len(source) - 1:  # don't, 3.14, 1,000
        around = source[place - 1] + source[place + 1]
        return around.isalpha() if character in "'’" else around.isdigit()
    return (character == "_" or unicodedata.category(character)[0] in "LMN") and not _UNSPACED.match(
        character
    )
