"""Numbers, dates and times as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from pydantic import TypeAdapter

from tuichat.language.shapes.spellings import read_number

_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y")
_OTHER_DAYS = (
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%b %d, %Y",
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I %p", "%I%p")
_SERIAL_START = date(1899, 12, 30)  # spreadsheets count days from it

_SLASHED = re.compile(r"([0-9]{1,2})/([0-9]{1,2})/[0-9]{2,4}\b")
_DECIMAL_COMMA = re.compile(r"-?([0-9. ]+,([0-9]{1,2}|[0-9]{4,})|(0|[0-9]{4,}|[0-9]+[. ][0-9. ]+),[0-9]{3})")
_EITHER_WAY = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Ambiguous(Exception):
    """What was written may or may not mean the value. The message says how to write it."""


class Cell(str):
    """A text, with what the rest of its column shows of how to read it."""

    has_decimal_comma = False
    days: tuple[str, ...] = (*_DAY_FIRST, *_MONTH_FIRST)


def in_column(texts: Sequence[str]) -> list[Cell]:
    """0,25 shows what 12,125 means, and 14/03/2025 what 02/11/2025 does."""
    dates = [(int(found[1]), int(found[2])) for text in texts if (found := _SLASHED.match(text.strip()))]
    day_first, month_first = (any(parts[place] > 12 for parts in dates) for place in (0, 1))
    has_comma = any(_DECIMAL_COMMA.fullmatch(_bare(text)) for text in texts)
    cells = list(map(Cell, texts))
    for cell in cells:
        if has_comma:
            cell.has_decimal_comma = True
        if day_first != month_first:
            cell.days = _DAY_FIRST if day_first else _MONTH_FIRST
    return cells


def _bare(text: str) -> str:
    """Without its currency, and with a negative's sign in front."""
    text = re.sub(r"[$€£¥₹]", "", unicodedata.normalize("NFKC", text)).replace("−", "-").strip()
    return re.sub(r"^\((.*)\)$|^(.*[0-9])-$", r"-\1\2", text)


def is_number(written: str, got: float | Decimal) -> bool:
    text, value = _bare(written), Decimal(str(got))
    usual, other_way = _numbers(text)
    if _DECIMAL_COMMA.fullmatch(text):
        return other_way == value
    if _EITHER_WAY.fullmatch(text):
        if isinstance(written, Cell) and written.has_decimal_comma:
            return other_way == value
        if other_way == value:
            fix = "write it with no thousands mark, or with one more decimal"
            raise Ambiguous(f"it got {got}, and {text} may be either of two numbers: {fix}")
    return usual == value


def _numbers(text: str) -> tuple[Decimal | None, Decimal | None]:
    """As it reads with a decimal point, and with a decimal comma."""
    return _number(text), _number(text.replace(".", "").replace(" ", "").replace(",", "."))


def _number(text: str) -> Decimal | None:
    reading = read_number(text, True, lambda form: True) if "/" not in text else None
    return Decimal(reading.text) if reading and reading.fits and reading.end == len(text) else None


def is_time(written: str, got: date | time) -> bool:
    readings = _times(written, type(got))
    if len(readings) > 1 and got in readings:
        raise Ambiguous(
            f"it got {got}, and {written.strip()} may be either of two dates: write it as YYYY-MM-DD"
        )
    return got in readings


def _times(written: str, kind: type[date | time]) -> set[date | time]:
    text = unicodedata.normalize("NFKC", written).strip()
    if text.isdecimal():
        return {_SERIAL_START + timedelta(int(text))} if len(text) == 5 else set()
    with suppress(ValueError):
        return {TypeAdapter(kind).validate_python(text)}
    days = (*(written if isinstance(written, Cell) else Cell).days, *_OTHER_DAYS)
    forms: tuple[str, ...] = _CLOCKS if issubclass(kind, time) else days
    if has_both := issubclass(kind, datetime):
        forms = tuple(f"{day} {clock}" for day in days for clock in _CLOCKS)
    readings: set[date | time] = set()
    for form in forms:
        with suppress(ValueError):
            read = datetime.strptime(text, form)
            readings.add(read if has_both else read.date() if forms is days else read.time())
    return readings


def cell_meanings(written: str) -> list[Decimal | date | time]:
    """Every number, date and time that it may stand for."""
    if not any(map(str.isdigit, written)):
        return []
    numbers = [number for number in _numbers(_bare(written)) if number is not None]
    times = (one for kind in (date, time, datetime) for one in _times(written, kind))
    return list(dict.fromkeys([*numbers, *times]))
