"""Works out the days that an English message names, since small models cannot count days."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta

MAX_DAYS = 8  # in one note

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
)  # fmt: skip
_NUMBERS = ("a", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "the day after tomorrow": 2}

_WEEKDAY = f"(?:{'|'.join(_WEEKDAYS)})"
_MONTH = f"(?:{'|'.join([*_MONTHS, 'sept', *(month[:3] for month in _MONTHS)])})"
_NTH = "(?:st|nd|rd|th)"
_SPAN = rf"(?:\d{{1,3}}|{'|'.join(_NUMBERS)}) (?:day|week)s?"
_DATES = (
    r"(?P<iso>\d{4}-\d\d-\d\d)",
    rf"(?P<dated>\d\d?{_NTH}? (?:of )?{_MONTH}(?! \d\d?{_NTH})|{_MONTH}\.? (?:the )?\d\d?{_NTH}?(?!:))"
    r"(?:,? (?P<year>20\d\d))?",
    rf"the (?P<ordinal>\d\d?){_NTH}(?! (?!at\b|for\b|please\b)[a-z])",  # but not "the 5th floor"
)
_FORMS = (
    rf"(?:{_WEEKDAY},? )?(?:{'|'.join(_DATES)})",
    rf"(?:{_SPAN} from |in {_SPAN} on |next week,? (?:on )?|this |next |last )?"
    rf"(?P<day>{_WEEKDAY}|{'|'.join(_OFFSETS)})(?:,? (?:of )?next week| after next| in {_SPAN})?",
    rf"in {_SPAN}|{_SPAN} from now",
)
_PHRASE = re.compile(rf"\b(?:{'|'.join(_FORMS)})\b", re.IGNORECASE | re.ASCII)


def days_named(text: str, today: date) -> dict[str, date]:
    """Each phrase in `text` that names a day, with that day. A weekday or a date is the next such one."""
    today = today.date() if isinstance(today, datetime) else today
    days = {}
    for match in _PHRASE.finditer(" ".join(text.split())):
        with suppress(ValueError, StopIteration):  # such as 31 June
            days[match[0]] = _day(match, today)
    return days


def date_note(text: str, today: date) -> str:
    """Tells a model today's date, and the date of each day that `text` names."""
    named = [(phrase, day) for phrase, day in days_named(text, today).items() if phrase.lower() != "today"]
    facts = [("Today", today), *named[:MAX_DAYS]]
    return " ".join(
        f"{phrase[0].upper()}{phrase[1:]} is {_WEEKDAYS[day.weekday()].title()} {day:%Y-%m-%d}."
        for phrase, day in facts
    )


def _day(match: re.Match[str], today: date) -> date:
    if match["iso"]:
        return date.fromisoformat(match["iso"])
    if match["ordinal"]:
        return next(day for day in _days_from(today, 62) if day.day == int(match["ordinal"]))
    if match["dated"]:
        return _dated(match["dated"].lower(), match["year"], today)
    phrase = match[0].lower()
    start = _relative(match["day"].lower(), phrase, today) if match["day"] else today
    span = re.search(_SPAN, phrase)
    return start + (_length(span[0]) if span else timedelta())


def _days_from(first: date, count: int) -> Iterator[date]:
    return (first + timedelta(offset) for offset in range(count))


def _dated(phrase: str, year: str | None, today: date) -> date:
    month = next(number for number, name in enumerate(_MONTHS, 1) if re.search(rf"\b{name[:3]}", phrase))
    number = int(re.sub(r"\D", "", phrase))
    if year:
        return date(int(year), month, number)
    return next(day for day in _days_from(today, 366 * 4) if (day.month, day.day) == (month, number))


def _relative(name: str, phrase: str, today: date) -> date:
    if name in _OFFSETS:
        return today + timedelta(_OFFSETS[name])
    gap = _WEEKDAYS.index(name) - today.weekday()
    if "next week" in phrase:
        return today + timedelta(gap + 7)
    if "last" in phrase:
        return today - timedelta(-gap % 7 or 7)
    ahead = gap % 7 or (0 if "this" in phrase else 7)
    return today + timedelta(ahead + 7 * ("after next" in phrase))


def _length(span: str) -> timedelta:
    amount, unit = span.split()
    number = int(amount) if amount.isdigit() else _NUMBERS.index(amount) or 1
    return timedelta(number * (7 if unit.startswith("week") else 1))
