"""The table of a shape's spellings: what a model may write where the mask forbids it, and what that means.

A local model's next tokens and a server's whole reply are both read by it. A bare value has one row, the
shape's own reader. JSON has the rows at the end of this file. In a call that is not JSON, each value is read
whole.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.dates import read_date
from tuichat.language.shapes.json_text import dumped
from tuichat.language.shapes.spellings import NO_VALUE, UNDECIDED, Reader, Reading, Words, read_number
from tuichat.masks.json.layout import Layout
from tuichat.masks.json.punctuation import OpenValue

IN_NUMBER = b"0123456789.eE+-"
MOST_OWN_WORDS = 16  # tokens of a yes or no that is not read, before the model is asked what it meant

_NOTHING = (*NO_VALUE, "nil", "unknown", "not specified", "not mentioned", "not provided")
_LITERALS = Words(["null", "true", "false"], {"yes": "true", "no": "false"} | dict.fromkeys(_NOTHING, "null"))
_SHORT_STRING = re.compile(rb'(?<!\\)"[\w/ ]{0,16}\Z')
_OPEN_ESCAPE = re.compile(rb"(?<!\\)(?:\\\\)*(\\u[dD][89abAB]\w\w(?:\\(?:u\w{0,3})?)?|\\(?:u\w{0,3})?)\Z")
_ESCAPE = re.compile(r'[^"\\]*(?:\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u])')
_OPEN_PERCENT = re.compile(rb"%[0-9A-Fa-f]?\Z")
_OPEN_DATE = re.compile(rb'(?<!\\)"[0-9]{0,4}(?:-[0-9]?){0,2}\Z')
_SENTENCE_END = re.compile(r"(?<=\w)[^\w\n]*?(?:[.!?。！？]|(?=\n))")


class Draft(Protocol):
    """A value as far as it is written, under its mask. Places are counted in bytes."""

    data: bytes

    @property
    def layout(self) -> Layout | None:
        """None unless it is JSON."""

    @property
    def is_narrow(self) -> bool:
        """The mask is choosing among keys or options."""

    def takes(self, keep: int, text: bytes, to_end: bool = False) -> bool:
        """Would the mask allow `text` after the first `keep` bytes?"""


class _Place(NamedTuple):
    """Where a spelling would start."""

    draft: Draft
    layout: Layout
    start: int

    def fits(self, text: str, to_end: bool = False) -> bool:
        return self.draft.takes(self.start, text.encode(), to_end)

    def first(self, texts: Iterable[str], end: int) -> Reading | None:
        return next((Reading(text, end) for text in texts if self.fits(text)), None)


def unsettled(shape: Shape[Any], draft: Draft) -> int:
    """The place from which a spelling may yet change the value."""
    if layout := draft.layout:
        return min(start for _, start in _rows(draft.data, layout))
    value = shape.open_value(draft.data)
    return 0 if shape.reader else len(draft.data) - len(value.written if value else "")


def _rows(data: bytes, layout: Layout) -> Iterator[tuple["_Row", int]]:
    """Each with the place where its spelling would start."""
    for row in _IN_STRINGS if layout.in_string else _BETWEEN_STRINGS:
        yield row, len(data) if (start := row.begun(data, layout)) is None else start


def reader_for(shape: Shape[Any], draft: Draft) -> Reader | None:
    """It takes the value from `unsettled` on, and then the text that the model goes on with."""
    if not (layout := draft.layout):
        value = shape.open_value(draft.data)
        return partial(_read_argument, draft, value) if value else shape.reader
    base, rows = unsettled(shape, draft), list(_rows(draft.data, layout))

    def read_any(text: str, is_final: bool) -> Reading | None:
        for row, start in rows:
            before = text[: start - base]
            if reading := row.read(text[len(before) :], is_final, _Place(draft, layout, start)):
                whole = replace(reading, text=before + reading.text, end=len(before) + reading.end)
                return reading if reading is UNDECIDED else whole
        return None

    return read_any


def misfit(shape: Shape[Any], written: str) -> str:
    place, kind = "" if shape.reader else " here", "date" if read_date(written, True) else "number"
    return f"the model wrote the {kind} {written}, which does not fit {shape!r}{place}"


def yes_or_no_question(shape: Shape[Any]) -> str:
    """For a shape that is a yes or a no, what asks the model to restate other words. Otherwise empty.

    No list has every language's words, and the mask's next best for `Sí` is `No`.
    """
    values = {value.lower() for value in shape.options.values()}
    if values - {"null"} not in ({"true", "false"}, {"yes", "no"}):
        return ""
    return f"\n\nIn one English word, {'yes, no or null' if 'null' in values else 'yes or no'}, my answer is:"


def read_sentence(text: str, is_final: bool) -> Reading:
    """The words that the model is then asked about."""
    end = found.end() if (found := _SENTENCE_END.search(text)) else len(text)
    return Reading(text[:end], end) if found or is_final else UNDECIDED


# Where a spelling of JSON has begun, if the value so far ends in one.


def open_number(data: bytes, layout: Layout) -> int | None:
    """The number that the value ends in, counting a comma or a space that may be in it."""
    data = data[:-1] if data.endswith((b" ", b",") if layout.in_object else b" ") else data
    start = len(data.rstrip(IN_NUMBER))
    is_number = not layout.in_string and start < len(data) and data[start] in b"-0123456789"
    # A call's format may put a name such as `sha256` before the JSON.
    return start if is_number and not re.match(rb"\w", data[start - 1 : start]) else None


def open_comma(data: bytes, layout: Layout) -> int | None:
    """The comma that the value ends in, whitespace aside."""
    data = data.rstrip()
    return len(data) - 1 if not layout.in_string and data.endswith(b",") else None


def open_literal(data: bytes, layout: Layout) -> int | None:
    """The quotation mark that opened a string, while that may be a word for null, true or false."""
    opened = layout.in_string and _SHORT_STRING.search(data[-20:])
    return (
        len(data) - len(opened[0]) if opened and _LITERALS(opened[0].decode(), False) is UNDECIDED else None
    )


def _open_escape(data: bytes, layout: Layout) -> int | None:
    return len(data) - len(found[1]) if (found := _OPEN_ESCAPE.search(data[-64:])) else None


def _open_percent(data: bytes, layout: Layout) -> int | None:
    return len(data) - len(found[0]) if (found := _OPEN_PERCENT.search(data[-2:])) else None


def _open_date(data: bytes, layout: Layout) -> int | None:
    return len(data) - len(found[0]) if (found := _OPEN_DATE.search(data[-12:])) else None


# How each is read.


def _read_trailing_comma(text: str, is_final: bool, place: _Place) -> Reading | None:
    found = re.match(r",(\s*[}\]])", text)
    return place.first([found[1]], found.end()) if found else None


def _read_number(text: str, is_final: bool, place: _Place) -> Reading | None:
    """`48,500`, `4.0` or `"$1,299.50"`."""
    gap = text[: len(text) - len(text.lstrip())]

    def fits(number: str) -> bool:
        return any(place.fits(gap + number + closer) for closer in ",}]") or place.fits(gap + number, True)

    if not any(place.fits(gap + first) for first in "-0123456789"):
        return None
    if re.match("0[0-9]", text) and re.search(rb"[0-9],\Z", place.draft.data[: place.start][-2:]):
        return Reading(text, len(text), fits=False)  # [1,050] holds no 50
    reading = read_number(text, is_final, fits, place.layout.in_array)
    return replace(reading, text=gap + reading.text) if reading and reading is not UNDECIDED else reading


def _read_literal(text: str, is_final: bool, place: _Place) -> Reading | None:
    """`None`, `"N/A"` or `""` for null; `True` or `"yes"` for true."""
    gap = text[: len(text) - len(text.lstrip())]
    is_inside_string = place.layout.in_string and place.start == len(place.draft.data)
    if is_inside_string or not any(place.fits(gap + word) for word in ("null", "true", "false")):
        return None
    reading = Reading("null", len(gap) + 2) if text.startswith('""', len(gap)) else _LITERALS(text, is_final)
    if not reading or reading is UNDECIDED:
        return reading
    is_whole_string = text.count('"', 0, reading.end) != 1
    return place.first([gap + reading.text], reading.end) if is_whole_string else None


def _read_date(text: str, is_final: bool, place: _Place) -> Reading | None:
    """`"June 12, 2026"`, in a string that has to be a date."""
    gap = text[: len(text) - len(text.lstrip())]
    if not text.startswith('"', len(gap)) or place.fits(gap + '"J') or place.fits(gap + '"1/'):
        return None
    reading = read_date(text, is_final)
    if not reading or reading is UNDECIDED:
        return reading
    if not reading.fits:
        return replace(reading, text=f'"{reading.text}"') if place.fits(gap + '"2') else None
    is_closed = text[reading.end - 1] == '"'
    return place.first([f'{gap}"{reading.text}"'], reading.end) if is_closed else None


def _read_escape(text: str, is_final: bool, place: _Place) -> Reading | None:
    r"""`\u00e9` or `\/`, where the mask has the character itself."""
    if found := _ESCAPE.match(text):
        with suppress(ValueError):  # no such escape, or half of a surrogate pair
            plain = json.loads(f'"{found[0]}"')
            address = _read_address(plain, True, place)
            encoded = [address.text] if address and address.end == len(plain) else []
            return place.first([dumped(plain)[1:-1], *encoded], found.end())
    return UNDECIDED if not is_final and _OPEN_ESCAPE.search(text.encode()) and '"' not in text else None


def _read_address(text: str, is_final: bool, place: _Place) -> Reading | None:
    """`/München` or `?filter[status]=open`, in a URI: wherever `%` starts an escape, and only that."""
    if not place.fits("%00") or place.fits("%_"):
        return None
    run = re.split(r'["\\\x00-\x1f]', text, maxsplit=1)[0]
    # What fits so far was forbidden for a character that is not whole yet.
    if run == text and not is_final and (place.fits(run) or _OPEN_PERCENT.search(run.encode())):
        return UNDECIDED
    encoded = ""
    for piece in re.findall("%[0-9A-Fa-f]{2}|.", run):
        encoded += piece if piece != "%" and place.fits(encoded + piece) else quote(piece, safe="")
    return place.first([encoded], len(run)) if encoded != run else None


def _read_characters(text: str, is_final: bool, place: _Place) -> Reading | None:
    """In a key or an option, another case or join of words. In other strings, a raw line feed or tab."""
    is_narrow = place.draft.is_narrow
    if not (found := re.match(r"[ _-]*[^\W_]*" if is_narrow else r'[^"\\]*', text)) or not found[0]:
        return None
    others = _variants(found[0]) if is_narrow else [found[0].replace("\n", "\\n").replace("\t", "\\t")]
    return place.first((other for other in others if other and other != found[0]), found.end())


def _variants(text: str) -> Iterator[str]:
    word = text.lstrip(" _-")
    joins = [text.removesuffix(word), *["_", " ", "-", ""] * (word != text or word[:1].isupper())]
    return (join + case for join in joins for case in (word, word.lower(), word.title(), word.upper()))


def _read_argument(draft: Draft, value: OpenValue, text: str, is_final: bool) -> Reading | None:
    """In a call that is not JSON: the dates, words, addresses and numbers of JSON's rows, quoted or bare."""
    mark, pattern = value.quote, rf"(?s)(.*?)(?={value.end}{'|$' * is_final})"
    if mark and text.lstrip().startswith(mark):
        pattern = rf"\s*{re.escape(mark)}(.*?){re.escape(mark)}"

    def begins(spelling: str) -> bool:
        return draft.takes(len(draft.data) - len(value.written), spelling.encode())

    def fits(spelling: str) -> bool:
        return any(begins(spelling + end) for end in value.ends)

    if not (found := re.match(pattern, text)):
        return None if is_final else UNDECIDED
    if fits(found[0]):
        return None
    own, end = found[1].strip(), found.end()
    if begins(mark + "2000-") and not begins(mark + "J") and (date := read_date(own, True)):
        is_fit = date.fits and fits(mark + date.text + mark)
        return Reading(mark + date.text + mark, end) if is_fit else Reading(f'"{own}"', end, fits=False)
    literal = _LITERALS(own or "null", True)
    others = [literal.text] if literal and literal.end >= len(own) else []
    if begins(mark + "a:%00") and not begins(mark + "a:%_"):
        others.append(mark + quote(own, safe="%/:?#&=@+,;!$'()*") + mark)
    elif draft.is_narrow:
        joined = (own, *(re.sub("[ _-]", join, own) for join in " _-"))
        others += (
            mark + case(one) + mark for one in joined for case in (str, str.lower, str.title, str.upper)
        )
    if spelling := next(filter(fits, others), None):
        return Reading(spelling, end)
    takes_numbers = any(map(begins, "-0123456789")) and not begins("J")
    number = read_number(own, True, fits) if takes_numbers else None
    # The bare key 12:30 is no key 12 with the value 30.
    return number and replace(number, end=end, fits=number.fits and not number.dropped.startswith(":"))


class _Row(NamedTuple):
    read: Callable[[str, bool, _Place], Reading | None]
    begun: Callable[[bytes, Layout], int | None] = lambda data, layout: None  # if not, it starts at the end


# The first row that reads the text counts.
_BETWEEN_STRINGS = (
    _Row(_read_trailing_comma, open_comma),
    _Row(_read_number, open_number),
    _Row(_read_literal),
    _Row(_read_date),
)
_IN_STRINGS = (
    _Row(_read_escape, _open_escape),
    _Row(_read_literal, open_literal),
    _Row(_read_date, _open_date),
    _Row(_read_address, _open_percent),
    _Row(_read_characters),
)
