"""Words, sentences and quotations."""

from functools import lru_cache

import regex  # type: ignore[import-untyped, unused-ignore]

from tuichat.masks.charsets import unicode_set
from tuichat.masks.expressions import Excerpt, Expression, both, chain, chars, either, optional, repeat
from tuichat.masks.limits import MAX_QUOTED, check_limit
from tuichat.masks.regex import whole_match
from tuichat.text import as_text

# It holds a word, and has no punctuation at either end that belongs to a word outside it.
_QUOTABLE = r"""(?s)(?:[^\w\s]+|[^\w\s.,;:!?)\]}"'”’…]\W*)?\w(?:.*[^\s(\[{“‘])?"""
# What a quotation cannot split, by Unicode's word-break classes. Where a script has no spaces, that is one
# character. Unlike in Unicode, a sign between letters parts them, as in d'Orléans or to:Paris, unless it is
# the apostrophe of an English contraction.
_ATTACHED = r"\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}"
_WORD = regex.compile(
    rf"(?:[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}\p{{WB=Numeric}}\p{{Pc}}][{_ATTACHED}]*+"
    r"|(?<=\d)[\p{WB=MidNum}\p{WB=MidNumLet}](?=\d)"
    r"|(?<=\p{L})['’](?=(?i:[stdm]|ll|re|ve)\b))++"
    rf"|\S[{_ATTACHED}]*+|\s"
)


def _unicode(members: str) -> Expression:
    return chars(unicode_set(members))


def word_count(low: int, high: int | None) -> Expression:
    """As `str.split` counts them."""
    word = whole_match(r"\S+")
    return _counted(chain(word, whole_match(r"\s+")), word, low, high)


def sentence_count(low: int, high: int | None) -> Expression:
    """A sentence ends with one of Unicode's sentence terminals, and any closing quotes or brackets."""
    mark = _unicode(r"\p{STerm}")
    # A full stop inside "3.14" or "example.org" ends nothing. Before a capital it does, or a model that is
    # out of sentences would go on by leaving out the space.
    inner_stop = chain(_unicode(r"\p{SB=ATerm}"), _unicode(r"\p{SB=Numeric}\p{SB=Lower}"))
    body = chain(_unicode(r"^\s\p{STerm}"), repeat(either(_unicode(r"^\p{STerm}"), inner_stop)))
    closers = repeat(_unicode(r"[\p{SB=Close}--\p{Ps}]*_"))
    spaced = chain(_unicode(r".!?\p{SB=ATerm}"), closers, whole_match(r"\s+"))
    unspaced = chain(_unicode(r"\p{SB=STerm}--[!?]"), closers, whole_match(r"\s*"))
    earlier = chain(body, repeat(mark), either(spaced, unspaced))
    last = chain(body, repeat(mark, 1), closers)
    return _counted(earlier, last, low, high)


def _counted(earlier: Expression, last: Expression, low: int, high: int | None) -> Expression:
    spaces = whole_match(r"\s*")
    if high == 0:
        return spaces
    units = chain(repeat(earlier, max(low - 1, 0), high and high - 1), last, spaces)
    return chain(spaces, units if low else optional(units))


@lru_cache(maxsize=32)
def quotation(source: str) -> Expression:
    """A run of whole words from `source`, with or without the punctuation around it."""
    check_limit("the length of the source to quote", len(source), MAX_QUOTED)
    source = as_text(source)
    cuts = b"".join(b"\1".ljust(len(word), b"\0") for word in _WORD.findall(source)) + b"\1"
    return both(Excerpt(source, cuts), whole_match(_QUOTABLE))
