"""Readers of the ways in which models write a number or one of a few words.

A *spelling* is one way to write a value. The mask knows the standard one; a reader turns others into that.
A reader gets the text that the model has written so far, which may run on past the value.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import islice, takewhile
from typing import Any

import regex  # type: ignore[import-untyped, unused-ignore]

from tuichat.masks.limits import MAX_DIGITS


@dataclass(frozen=True)
class Reading:
    text: str  # the value in its standard spelling
    end: int  # where the model's own spelling ends
    fits: bool = True
    dropped: str = ""  # what the model went on with after a number, which may change its meaning


UNDECIDED = Reading("", -1, fits=False)  # it depends on what the model writes next

# Takes a text, and whether nothing more will follow. Gives None if no value starts the text.
Reader = Callable[[str, bool], Reading | None]
Fits = Callable[[str], bool]  # would the shape take this standard spelling?

WRAPPERS = "\"'`*“”"
NO_VALUE = ("none", "n/a")

_LEAD = re.compile(rf"\s{{0,4}}(?P<opener>[{WRAPPERS}]{{0,2}})")
_WORDS = {
    "hundred": 2,
    "thousand": 3,
    "lakh": 5,
    "million": 6,
    "mln": 6,
    "crore": 7,
    "billion": 9,
    "trillion": 12,
}
_MYRIADS = {"万": 4, "萬": 4, "億": 8, "亿": 8}
_SCALES = _WORDS | _MYRIADS | {"k": 3, "bn": 9}
_SCALE = rf"(?i:[ -](?:{'|'.join(_WORDS)}))\b| ?[{''.join(_MYRIADS)}]"
_MINUS = "(?i:minus |negative )"
_SIGNS = rf"(?P<sign>(?:{_MINUS}|[-+−–])?[$€£¥₹]?[-−]?)"
_SEPARATORS = "_'’\u00a0\u2009\u202f"  # between groups of digits, as a comma or a space may be
_PUNCTUATION = str.maketrans("．，－＋٫٬", ".,-+._")  # of full-width and Arabic numerals
_NUMERIC = "½"  # stands for any character that Unicode calls numeric, and that is not read

# Words that change the number before them, in a way that is not read. A billion is 10^12 in much of Europe.
_CHANGERS = (
    *("dozen", "and a half", "below zero", "degrees below zero", "halves", "thirds", "fifths", "tenths"),
    *(word + ending for word in _WORDS for ending in ("s", "th", "ths")),
    *("bn", "mn", "mil", "mille", "mila", "tausend", "duizend", "tys", "tysięcy", "ribu", "juta", "nghìn"),
    *("millón", "millones", "millionen", "milione", "milioni", "milhão", "milhões", "miljoen", "milyon"),
    *("mio", "mrd", "mld", "milliard", "milliards", "milliarde", "milliarden", "miliardi", "miljard"),
    *("billionen", "billones", "bilhões", "triệu", "тыс", "тысяча", "тысячи", "тысяч", "млн", "млрд"),
    *("миллион", "миллиона", "миллионов", "ألف", "آلاف", "مليون", "हज़ार", "हजार", "लाख", "करोड़"),
)
# Those words, and what else is not read: 2^10, 3½, 3千, 12만, 0x1F, 5m, 2 million 500 thousand.
_UNREAD = (
    rf"(?:\^|\*\*)-?[0-9]+| ?[{_NUMERIC}천만억]|(?<![0-9.,]0)(?<=0)x[0-9a-fA-F]+|m\b"
    rf"|(?i: ?(?:{'|'.join(_CHANGERS)}))(?![\pL\d])"
    rf"|(?(scale)(?:(?: [0-9]{{1,3}})?(?:{_SCALE})|(?<=[{''.join(_MYRIADS)}])[0-9]+)|(?!))"
)
# After a number: what is no plain ending, as a word or a second number is, and what does not tell yet.
_GAP = rf"[{WRAPPERS}]*+[^\S\n]*+"
_ADDED = re.compile(rf"{_GAP}(?:\w+|[,;] ?[0-9]|[^\n.,;!?。)\]}}])")
_UNTOLD = re.compile(rf"{_GAP}(?:[,;] ?)?")


@cache
def _numeral(joiners: str) -> Any:
    """All that a model may still mean as one number, whether or not we can read it."""
    return regex.compile(  # which, unlike `re`, can tell that a text is the start of a match
        _SIGNS
        + r"(?P<digits>(?:[1-9][0-9]{0,2}(?: [0-9]{3}(?![0-9]))+|[0-9]+|\.[0-9]+)"
        + rf"(?:[./{_SEPARATORS}{joiners}][0-9]+| [0-9]+/[0-9]+)*)"
        + r"(?:(?:[eE]| ?[x×] ?10\^)(?P<exponent>[-+−]?[0-9]+))?"
        + rf"(?P<scale>{_SCALE}|(?:[kKMB]|bn)\b)?(?P<unread>{_UNREAD})?"
    )


_GROUPED = re.compile(
    rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{2}})*(?:[, {_SEPARATORS}][0-9]{{3}})+)"
    r"(?P<fraction>\.[0-9]+)?"
)
# 1.299,50 and 1.000.000, which can be read in one way only.
_CONTINENTAL = re.compile(r"[1-9][0-9]{0,2}(?:(?:[. ][0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})")


def read_number(text: str, is_final: bool, fits: Fits, in_list: bool = False) -> Reading | None:
    """`fits` tests a standard spelling. `in_list` says that a comma parts two numbers, and a space may."""
    pattern, lead = _numeral("" if in_list else ","), _lead(text)
    plain = re.sub(r"[^\x00-\x7f]", lambda found: _plain(found[0]), text)
    if not is_final and pattern.fullmatch(plain, lead.end(), partial=True):
        return UNDECIDED
    if not (found := pattern.match(plain, lead.end())):
        return None
    end = found.end() + len(lead["opener"]) * text.startswith(lead["opener"], found.end())
    if not is_final and _UNTOLD.fullmatch(text, end):
        return UNDECIDED
    forms = () if in_list and " " in found["digits"] else _standard_forms(found, fits)
    if fitting := next(filter(fits, forms), None):
        added = None if in_list and text.startswith(",", end) else _ADDED.match(text, end)
        return Reading(fitting, end, dropped=added[0] if added else "")
    return Reading(text[found.start() : found.end()], end, fits=False)


def _plain(character: str) -> str:
    """What the patterns take a character outside ASCII for."""
    if character.isdecimal():
        return str(int(character))
    return (
        _NUMERIC if character.isnumeric() and character not in _MYRIADS else character.translate(_PUNCTUATION)
    )


def _standard_forms(found: re.Match[str], fits: Fits) -> Iterator[str]:
    """Spellings of the same number, nearest to the model's own first. None if it could mean two numbers."""
    digits, exponent = found["digits"], (found["exponent"] or "").replace("−", "-")
    scale = found["scale"] or ""
    if len(digits) > 2 * MAX_DIGITS or len(exponent) > 4 or found["unread"]:
        return
    if scale in ("K", "M", "B"):  # or kelvin, molar or bytes
        return
    if score := re.fullmatch("([0-9.]+)/([0-9]{1,3})", digits):  # 4/5 is 4, on a scale that ends at 5
        if not fits(score[2]) or fits(str(int(score[2]) + 1)):
            return
        digits = score[1]
    if _CONTINENTAL.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    if not (parts := _GROUPED.fullmatch(digits)):
        return
    sign = "-" * bool(re.search(f"[-−–]|{_MINUS}", found["sign"]))
    plain = sign + (re.sub("[^0-9]", "", parts["whole"]).lstrip("0") or "0") + (parts["fraction"] or "")
    if not scale:
        yield plain + (f"e{exponent}" if exponent else "")
    power = int(exponent or 0) + _SCALES.get(scale.strip(" -").lower(), 0)
    whole, _, fraction = format(Decimal(f"{plain}e{power}"), "f").partition(".")
    if fraction.strip("0"):
        yield f"{whole}.{fraction.rstrip('0')}"
    elif power or not re.fullmatch(r"[1-9][0-9]{0,2}\.000", digits):  # 1.000 may be a thousand
        yield "0" if whole == "-0" else whole


def _folded(text: str) -> str:
    """Of the same length, so that places carry over."""
    return "".join(" " if one in "_-" else one.lower()[0] for one in text)


class Words:
    """Reads one of `options` in any case, with `_` or `-` for a space, in quotes or in bold.

    `synonyms` maps further words to options. A spelling that would stand for two options is not taken.
    """

    def __init__(self, options: Iterable[str], synonyms: Mapping[str, str] = {}) -> None:
        self._exact = set(options)
        counts = Counter(_folded(option.strip()) for option in self._exact)
        self._options = {
            _folded(word): option for word, option in synonyms.items() if _folded(word) not in counts
        }
        self._options |= {key: one for one in self._exact if counts[key := _folded(one.strip())] == 1 and key}
        self._keys = sorted(self._options.keys() | counts.keys())
        self._longest = max(map(len, self._keys), default=0)

    def is_shared(self, start: str) -> bool:
        """May `start` also lead to an option in another spelling, as N does to N/A beside "North"?"""
        folded = _folded(start)
        later = islice(self._keys, bisect_left(self._keys, folded), None)
        keys = list(takewhile(lambda key: key.startswith(folded), later))
        options = ((key, self._options[key]) for key in keys if key in self._options)
        return len(keys) > 1 and any(not one.startswith(start) or _folded(one) != key for key, one in options)

    def __call__(self, text: str, is_final: bool) -> Reading | None:
        lead = _lead(text)
        start, opener = lead.end(), lead["opener"]
        folded = _folded(text[start : start + self._longest + 1])
        at = bisect_left(self._keys, folded)
        if not is_final and at < len(self._keys) and self._keys[at].startswith(folded):
            return UNDECIDED
        for size in range(len(folded), 0, -1):
            end = start + size
            option = text[start:end] if text[start:end] in self._exact else self._options.get(folded[:size])
            if option and not _GOES_ON.match(text, end):
                return Reading(option, end + len(opener) * text.startswith(opener, end))
        return None


_GOES_ON = re.compile(r"\w|[-/'’]\w|(?<=[0-9])[.,][0-9]")


def first_of(*readers: Reader) -> Reader:
    return lambda text, is_final: next(filter(None, (read(text, is_final) for read in readers)), None)


def _lead(text: str) -> re.Match[str]:
    lead = _LEAD.match(text)
    assert lead  # it matches the empty text
    return lead
