from datetime import date, datetime, time

import pytest

from tuichat.tools import date_note, days_named, numbers_named, times_named

THURSDAY = date(2026, 12, 31)


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("tonight at 8", "2026-12-31"),
        ("Tomorrow", "2027-01-01"),
        ("the day after tomorrow", "2027-01-02"),
        ("next Friday at 3pm", "2027-01-01"),
        ("this Thursday", "2026-12-31"),
        ("on THURSDAY", "2027-01-07"),
        ("next\nThursday", "2027-01-07"),
        ("last Thursday", "2026-12-24"),
        ("Friday next week", "2027-01-08"),
        ("next week on Monday", "2027-01-04"),
        ("the Friday after next", "2027-01-08"),
        ("in 3 days", "2027-01-03"),
        ("two weeks from now", "2027-01-14"),
        ("a week from tomorrow", "2027-01-08"),
        ("Friday 15 January", "2027-01-15"),
        ("Friday the 15th", "2027-01-15"),
        ("the 3rd of March", "2027-03-03"),
        ("for 4 March 5th", "2027-03-05"),
        ("Sept. 9 at 10", "2027-09-09"),
        ("March 3, 2029", "2029-03-03"),
        ("29 Feb", "2028-02-29"),
        ("on the 22nd at 7", "2027-01-22"),
        ("the 12th suits us", "2027-01-12"),
        ("2027-05-04", "2027-05-04"),
    ],
)
def test_a_named_day(text, day):
    assert list(days_named(text, THURSDAY).values()) == [date.fromisoformat(day)]


@pytest.mark.parametrize(
    "text",
    ["", "the 5th of next month", "31 June", "29 Feb 2027", "2027-13-01", "01/02/2027", "Mondays", "3 marks"],
)
def test_no_day_is_guessed(text):
    assert days_named(text, THURSDAY) == {}


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Table for 2 at 7:30 p.m.", ["19:30"]),
        ("8PM, or else 12am", ["20:00", "00:00"]),
        ("at eight", ["08:00", "20:00"]),
        ("9 o'clock", ["09:00", "21:00"]),
        ("07:15 or 19.45", ["07:15", "19:45"]),
        ("for 2 19:30", ["19:30"]),
        ("at half past seven pm", ["19:30"]),
        ("a quarter to 1", ["00:45", "12:45"]),
        ("Noon", ["12:00"]),
    ],
)
def test_a_named_time(text, times):
    assert times_named(text) == {one: time.fromisoformat(one) for one in times}


@pytest.mark.parametrize(
    "text",
    [
        "for 4 amigos", "2027-01-05", "at 25:00", "at 7:75", "at 7 30", "at seven thirty",
        "at ten past seven", "five to eight pm", "ten minutes past 7pm", "seven thirty pm", "7 15 pm",
        "this afternoon",
    ],
)  # fmt: skip
def test_no_time_is_guessed(text):
    assert times_named(text) == {}


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("Six of us at 8 on 3 March", [6]),
        ("35 people, 2027-01-05, 19:30", [35]),
        ("not 2 but twelve, in two weeks", [2, 12]),
        ("We are fourteen", [14]),
        ("someone at 9pm", []),
        ("twenty-five or thirty two, 1,200 or 2.5", []),
    ],
)
def test_a_day_or_a_time_is_no_number(text, numbers):
    assert numbers_named(text) == numbers


def test_the_note():
    note = date_note("today or next Monday", datetime(2026, 12, 31, 23, 59))
    assert note == "Today is Thursday 2026-12-31. Next Monday is Monday 2027-01-04."
    assert date_note(" ".join(f"in {days} days" for days in range(500)), THURSDAY).count(" is ") == 9
