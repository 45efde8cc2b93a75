"""Reads a date that a model copies as it is printed, where the mask knows only YYYY-MM-DD."""

from contextlib import suppress
from datetime import date

import regex  # type: ignore[import-untyped, unused-ignore]

from tuichat.language.shapes.spellings import UNDECIDED, WRAPPERS, Reading

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?P<year>[0-9]{4})"
_DATE = regex.compile(
    rf"\s{{0,4}}(?P<opener>[{WRAPPERS}]{{0,2}})"
    r"(?P<date>(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day,? )?"
    rf"(?:{_MONTH} {_DAY},? {_YEAR}|{_DAY}(?:[ -]| of ){_MONTH},?[ -]{_YEAR}"
    rf"|{_YEAR}-(?P<month>[0-9]{{1,2}})-{_DAY}"
    rf"|(?P<first>[0-9]{{1,2}})[-/.](?P<second>[0-9]{{1,2}})[-/.]{_YEAR}))(?![0-9])",
    regex.IGNORECASE,
)


def read_date(text: str, is_final: bool) -> Reading | None:
    """`June 12, 2026` or `25/06/2026`. One that may be two days, as `06/12/2026` may, does not fit."""
    if not is_final and _DATE.fullmatch(text, partial=True):
        return UNDECIDED
    if not (found := _DATE.match(text)):
        return None
    if found["first"]:
        orders = {(found["first"], found["second"]), (found["second"], found["first"])}
    else:
        orders = {(found["month"] or _MONTHS.index(found["name"][:3].lower()) + 1, found["day"])}
    days = set()
    for month, day in orders:
        with suppress(ValueError):
            days.add(date(int(found["year"]), int(month), int(day)).isoformat())
    end = found.end() + len(found["opener"]) * text.startswith(found["opener"], found.end())
    return Reading(days.pop(), end) if len(days) == 1 else Reading(found["date"], end, fits=False)
