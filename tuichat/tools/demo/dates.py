"""Finds the days, times and numbers that an English message may name, as options for a `choice`."""

import calendar
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

MAX_DAYS = 8  # in one note

_WEEKDAYS = [name.lower() for name in calendar.day_name]
_MONTHS = [name.lower() for name in calendar.month_name[1:]]
_NUMBERS = (
    "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty",
)  # fmt: skip
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2}
_MINUTES = {"half past": 30, "quarter past": 15, "quarter to": -15}

_WEEKDAY = f"(?:{'|'.join(_WEEKDAYS)})"
_MONTH = f"(?:{'|'.join([*_MONTHS, 'sept', *(month[:3] for month in _MONTHS)])})"
_NTH = "(?:st|nd|rd|th)"
_NUMBER = rf"(?:\d{{1,3}}|{'|'.join(_NUMBERS)})"
_TENS = "(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
_SPAN = f"(?:a|{_NUMBER}) (?:day|week)s?"
_DAYS = (
    r"(?P<iso>\d{4}-\d\d-\d\d)",
    rf"(?P<dated>(?:the )?\d\d?{_NTH}? (?:of )?{_MONTH}(?! \d\d?{_NTH})|the \d\d?{_NTH}(?! of|,? 20\d\d)"
    rf"|{_MONTH}\.? (?:the )?\d\d?{_NTH}?(?!:))(?:,? (?P<year>20\d\d))?",
    rf"(?:{_SPAN} from |in {_SPAN} on |next week,? (?:on )?|this |next |last )?"
    rf"(?P<day>{_WEEKDAY}|{'|'.join(_OFFSETS)})(?:,? (?:of )?next week| after next| in {_SPAN})?",
    rf"in {_SPAN}|{_SPAN} from now",
)
_DAY = re.compile(rf"(?ai)\b(?:{_WEEKDAY},? (?=the \d|\d|{_MONTH}))?(?:{'|'.join(_DAYS)})\b")
_TIME = re.compile(
    # "Ten past seven" and "seven thirty" are matched whole and left unread, or a part would pass for a time.
    rf"(?a)\b(?:at )?{_NUMBER} (?:(?:minutes )?(?:past|to) {_NUMBER}|{_TENS}|fifteen|\d\d\b(?!:))"
    rf"|\b(?P<lead>at |{' |'.join(_MINUTES)} )?(?P<hour>[01]?\d|2[0-3]|{'|'.join(_NUMBERS)})"
    r"(?:[:.](?P<minute>[0-5]\d)(?::00)?)?(?: o.clock)?(?: ?(?P<half>[ap])\.?m)?\b(?![:.]\d)"
)


def days_named(text: str, today: date) -> dict[str, date]:
    """Each phrase in `text` that may name a day, with that day. A weekday or a date is the next such one."""
    today = today.date() if isinstance(today, datetime) else today
    days = {}
    for match in _DAY.finditer(" ".join(text.split())):
        with suppress(ValueError, StopIteration):  # such as 31 June
            days[match[0]] = _day(match, today)
    return days


def times_named(text: str) -> dict[str, time]:
    """Each time that `text` may name, by its HH:MM. "At 8" may be 08:00 or 20:00; a number alone is none."""
    minutes = []
    for match in _TIME.finditer(re.sub(r"\b(noon|midday)\b", "12pm", " ".join(text.lower().split()))):
        if match["hour"] not in (None, match[0]):
            hour = _number(match["hour"])
            is_exact = hour > 12 or match["hour"].startswith("0")
            halves = {"a": [0], "p": [12], None: [0, 12]}[match["half"]]
            past = int(match["minute"] or 0) + _MINUTES.get((match["lead"] or "").strip(), 0)
            minutes += [hour * 60 + past] if is_exact else [(hour % 12 + half) * 60 + past for half in halves]
    return {f"{clock:%H:%M}": clock for clock in (time(one // 60 % 24, one % 60) for one in minutes)}


def numbers_named(text: str) -> list[int]:
    """The whole numbers in `text`, up to 999, that are no part of a day or a time."""
    rest = _TIME.sub(lambda match: match[0] * (match[0] == match["hour"]), _DAY.sub("", text.lower()))
    whole = re.findall(rf"(?a)\b(?:{_TENS}[ -]{_NUMBER}|\d+(?:[.,/]\d+)+|({_NUMBER}))\b", rest)
    return [_number(word) for word in whole if word]


def date_note(text: str, today: date) -> str:
    """Tells a model today's date, and the date of each day that `text` names."""
    named = [(phrase, day) for phrase, day in days_named(text, today).items() if phrase.lower() != "today"]
    facts = [("Today", today), *named[:MAX_DAYS]]
    return " ".join(f"{phrase[0].upper()}{phrase[1:]} is {day:%A %Y-%m-%d}." for phrase, day in facts)


def _day(match: re.Match[str], today: date) -> date:
    if match["iso"]:
        return date.fromisoformat(match["iso"])
    if match["dated"]:
        return _dated(match["dated"].lower(), match["year"], today)
    phrase = match[0].lower()
    start = _relative(match["day"].lower(), phrase, today) if match["day"] else today
    amount, unit = span[0].split() if (span := re.search(_SPAN, phrase)) else ("0", "days")
    return start + timedelta(_number(amount) * (7 if unit.startswith("week") else 1))


def _dated(phrase: str, year: str | None, today: date) -> date:
    months = [number for number, name in enumerate(_MONTHS, 1) if name[:3] in phrase] or range(1, 13)
    number = int(re.sub(r"\D", "", phrase))
    if year:
        return date(int(year), months[0], number)
    days = (today + timedelta(offset) for offset in range(366 * 4))
    return next(day for day in days if day.day == number and day.month in months)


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


def _number(word: str) -> int:
    return int(word) if word.isdigit() else 1 if word == "a" else _NUMBERS.index(word) + 1
