"""The ways in which models write a number or one of a few words, read into the standard spelling.

A reader gets the text that the model has written so far, which may run on past the value.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, takewhile

from tuichat.masks.limits import MAX_DIGITS


@dataclass(frozen=True)
class Reading:
    text: str  # the value in its standard spelling
    end: int  # where the model's own spelling ends
    fits: bool = True


UNDECIDED = Reading("", -1, fits=False)  # it depends on what the model writes next

# Takes a text, and whether nothing more will follow. Gives None if no value starts the text.
Reader = Callable[[str, bool], Reading | None]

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
_SCALES = _WORDS | {"k": 3, "bn": 9}
_SCALE_WORD = rf"(?i:[ -](?:{'|'.join(_WORDS)}))\b"
MINUS = "(?i:minus |negative )"
_SIGNS = rf"(?P<sign>(?:{MINUS}|[-+−–])?(?P<currency>[$€£¥₹])?[-−]?)"
# What changes a number in a way that is not read: 2^10, 3½, 3 dozen, $5m, 2 million 500 thousand.
_UNREAD = (
    r"(?:\^|\*\*)-?[0-9]+|[²³]| ?[¼½¾⅓⅔]|(?<![0-9.,]0)(?<=0)x[0-9a-fA-F]+|(?i: dozen| and a half)\b"
    rf"|(?(currency)m\b|(?!))|(?(scale)(?: [0-9]{{1,3}})?{_SCALE_WORD}|(?!))"
)
_MARKS = "_'’\u00a0\u2009\u202f"  # between groups of digits, as a comma or a space may be


def _numeral(joiners: str) -> re.Pattern[str]:
    """All that a model may still mean as one number, whether or not we can read it."""
    return re.compile(
        _SIGNS
        + r"(?P<digits>(?:[1-9][0-9]{0,2}(?: [0-9]{3}(?![0-9]))+|[0-9]+|\.[0-9]+)"
        + rf"(?:[./{_MARKS}{joiners}][0-9]+| [0-9]+/[0-9]+)*)"
        + r"(?:(?:[eE]| ?[x×] ?10\^)(?P<exponent>[-+−]?[0-9]+))?"
        + rf"(?P<scale>{_SCALE_WORD}|(?:[kKMB]|bn)\b)?(?P<unread>{_UNREAD})?"
    )


_NUMERAL, _LISTED_NUMERAL = _numeral(","), _numeral("")
_TAILS = (
    *(" 000", " 0/0", "e-0", "e+0", " x 10^-0", " × 10^-0", "x10^-0", "bn"),
    *("**0", " ½", " dozen", " and a half"),
    *(f" 0 {word}" for word in _WORDS),
)
_SEQUELS = {tail[start:] for tail in _TAILS for start in range(len(tail))}
_GROUPED = re.compile(
    rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{2}})*(?:[, {_MARKS}][0-9]{{3}})+)"
    r"(?P<fraction>\.[0-9]+)?"
)
# 1.299,50 and 1.000.000, which can be read in one way only.
_CONTINENTAL = re.compile(r"[1-9][0-9]{0,2}(?:(?:[. ][0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})")


def read_number(
    text: str, is_final: bool, fits: Callable[[str], bool], in_list: bool = False
) -> Reading | None:
    """`fits` tests a standard spelling. `in_list` says that a comma parts two numbers."""
    pattern, lead = _LISTED_NUMERAL if in_list else _NUMERAL, _lead(text)
    found = pattern.match(text, lead.end())
    if not is_final:
        end = found.end() if found else 0
        longer = (pattern.match(text + sequel, lead.end()) for sequel in _SEQUELS)
        if end == len(text) or any(match and match.end() > len(text) for match in longer):
            return UNDECIDED
    if not found:
        return None
    forms = list(_standard_forms(found, fits))
    fitting = next(filter(fits, forms), None)
    end = found.end() + len(lead["opener"]) * text.startswith(lead["opener"], found.end())
    return Reading(fitting or found[0], end, fitting is not None)


def _standard_forms(found: re.Match[str], fits: Callable[[str], bool]) -> Iterator[str]:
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
    sign = "-" * bool(re.search(f"[-−–]|{MINUS}", found["sign"]))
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


_NOTHING = (*NO_VALUE, "nil", "unknown", "not specified", "not mentioned", "not provided")
_JSON_LITERALS = Words(
    ["null", "true", "false"], {"yes": "true", "no": "false"} | dict.fromkeys(_NOTHING, "null")
)


def read_json_literal(text: str, is_final: bool) -> Reading | None:
    """In quotes, the word must be the whole string. An empty one is null."""
    if text.lstrip().startswith('""'):
        return Reading("null", text.index('""') + 2)
    reading = _JSON_LITERALS(text, is_final)
    is_part = reading and reading is not UNDECIDED and text.count('"', 0, reading.end) == 1
    return None if is_part else reading


def first_of(*readers: Reader) -> Reader:
    return lambda text, is_final: next(filter(None, (read(text, is_final) for read in readers)), None)


def _lead(text: str) -> re.Match[str]:
    lead = _LEAD.match(text)
    assert lead  # it matches the empty text
    return lead
