import datetime as dt
import re
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from icalendar import Calendar

from tuichat import ToolError, call
from tuichat.tools import create_event

DAY = dt.date(2027, 1, 8)


@pytest.fixture(autouse=True)
def default_folder(monkeypatch):
    monkeypatch.delenv("TUICHAT_CALENDAR", raising=False)


def event_in(path):
    (event,) = Calendar.from_ical(path.read_bytes()).events
    return event


async def test_an_event_lasts_an_hour_at_the_time_said(home):
    path = await create_event("Lunch with Zoë", DAY, dt.time(23, 30))
    event = event_in(path)
    assert path == home / "calendar" / "2027-01-08-lunch-with-zoë.ics"
    assert (event.start, event.end) == (dt.datetime(2027, 1, 8, 23, 30), dt.datetime(2027, 1, 9, 0, 30))
    assert {"UID", "DTSTAMP"} <= set(event)
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("time", "start"),
    [
        ("01:30+02:00", "20270107T233000Z"),
        ("15:00Z", "20270108T150000Z"),
        (dt.time(15, tzinfo=ZoneInfo("America/New_York")), "20270108T200000Z"),
    ],
)
async def test_a_time_with_an_offset_is_written_in_utc(time, start):
    written = (await create_event("Call", DAY, time)).read_text()
    assert f"\nDTSTART:{start}\n" in written
    assert "TZID" not in written


async def test_without_a_time_it_lasts_the_day():
    event = event_in(await create_event("Move", "2027-01-08"))
    assert (event.start, event.end) == (DAY, dt.date(2027, 1, 9))


async def test_nothing_is_overwritten():
    first = await create_event("Lunch", DAY)
    first.write_text("edited")
    second = await create_event("Lunch", DAY)
    assert second.name == "2027-01-08-lunch-2.ics"
    assert first.read_text() == "edited"


@given(st.lists(st.sampled_from([*'aNn ,;:"\\/.é🦉\n', "%2C", "END:VEVENT", "long" * 10]), max_size=12))
@example(["C:\\New"])
@example(["\nEND:VEVENT\nBEGIN:VEVENT\nSUMMARY:"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
async def test_a_title_stays_text(home, pieces):
    title = f"../{''.join(pieces)}!"
    path = await create_event(title, DAY)
    raw = path.read_bytes()
    lines = raw.decode().replace("\r\n ", "").split("\r\n")
    (written,) = (line.removeprefix("SUMMARY:") for line in lines if line.startswith("SUMMARY:"))
    assert re.fullmatch(r"(?:[^\\;,\n]|\\[\\;,n])*", written)  # TEXT, in RFC 5545
    assert re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), written) == title
    assert lines.count("BEGIN:VEVENT") == 1
    assert max(map(len, raw.split(b"\r\n"))) <= 75
    assert path.parent == home / "calendar"


async def test_line_ends_are_kept_and_controls_dropped():
    assert event_in(await create_event("a\r\nb\rc\x1b[2J\0", DAY))["SUMMARY"] == "a\nb\nc"


@pytest.mark.parametrize("arguments", [(" ", DAY), ("x" * 501, DAY), ("Tea", "soon"), ("Tea", DAY, "25:00")])
async def test_a_bad_event_writes_nothing(home, arguments):
    with pytest.raises(ToolError):
        await create_event(*arguments)
    assert not list(home.rglob("*.ics"))


async def test_the_folder_can_be_set(tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CALENDAR", str(tmp_path / "my events"))
    path = await create_event("Tea", DAY)
    assert path.parent == tmp_path / "my events"
    monkeypatch.setenv("TUICHAT_CALENDAR", str(path))
    with pytest.raises(ToolError, match="TUICHAT_CALENDAR"):
        await create_event("Tea", DAY)


@pytest.mark.parametrize(
    ("date", "time", "fits"),
    [("2027-01-08", "15:00", True), ("2027-02-30", "15:00", False), ("2027-01-08", "15:00:00Z", False)],
)
def test_a_model_can_write_only_a_real_day_and_a_plain_time(date, time, fits):
    text = (
        f'{{"function": "create_event", "arguments": {{"title": "T", "date": "{date}", "time": "{time}"}}}}'
    )
    assert call(create_event).accepts(text) is fits
