from datetime import date, datetime

import pytest

from tuichat.tools import date_note, days_named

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
        ("2027-05-04", "2027-05-04"),
    ],
)
def test_a_named_day(text, day):
    assert list(days_named(text, THURSDAY).values()) == [date.fromisoformat(day)]


@pytest.mark.parametrize(
    "text", ["", "the 5th floor", "31 June", "2027-13-01", "01/02/2027", "Mondays", "3 marks"]
)
def test_no_day_is_guessed(text):
    assert days_named(text, THURSDAY) == {}


def test_the_note():
    note = date_note("today or next Monday", datetime(2026, 12, 31, 23, 59))
    assert note == "Today is Thursday 2026-12-31. Next Monday is Monday 2027-01-04."
    assert date_note(" ".join(f"in {days} days" for days in range(500)), THURSDAY).count(" is ") == 9
