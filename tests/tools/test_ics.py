import datetime as dt
import re
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from icalendar import Calendar

from tuichat import ToolError, call
from tuichat.tools import CalendarEvent, cancel_event, change_event, create_event, list_events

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


async def test_a_change_rewrites_the_event_and_keeps_what_else_it_has(home):
    path = await create_event(r"C:\New; a, b", DAY, dt.time(15))
    uid = event_in(path)["UID"]
    path.write_bytes(
        path.read_bytes().replace(b"T160000", b"T173000").replace(b"UID", b"LOCATION:Bath\r\nUID")
    )
    (listed,) = await list_events()
    assert listed == CalendarEvent(path.name, r"C:\New; a, b", DAY, dt.time(15))
    assert await change_event(listed.file, "Tea", DAY, "16:00") == path
    event = event_in(path)
    assert (event["UID"], event["SEQUENCE"], event["LOCATION"], event.summary) == (uid, 1, "Bath", "Tea")
    assert (event.start.time(), event.end.time()) == (dt.time(16), dt.time(18, 30))
    await change_event(listed.file, "Tea", DAY)
    assert (event_in(path).start, event_in(path).end) == (DAY, dt.date(2027, 1, 9))
    assert list(path.parent.iterdir()) == [path] and path.stat().st_mode & 0o077 == 0


async def test_the_list_is_in_order_and_leaves_out_past_and_cancelled_events():
    assert await list_events() == []
    for title, day, time in [("C", 9, None), ("B", 8, "09:00"), ("A", 8, None), ("Past", 7, None)]:
        await create_event(title, DAY.replace(day=day), time)
    path = await cancel_event((await create_event("Off", DAY)).name)
    assert [event.title for event in await list_events(DAY)] == ["A", "B", "C"]
    assert event_in(path)["STATUS"] == "CANCELLED"


@pytest.mark.parametrize(
    "saved",
    [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\r\n", b"\n")],
    ids=["bom", "lf"],
)
async def test_an_event_that_an_editor_saved_is_still_listed(saved):
    path = await create_event("Zoë", DAY)
    path.write_bytes(saved(path.read_bytes()))
    assert [event.title for event in await list_events()] == ["Zoë"]


async def test_other_files_are_neither_listed_nor_changed(tmp_path):
    path = await create_event("Tea", DAY)
    own = path.read_bytes()
    (outside := tmp_path / "outside.ics").write_bytes(own)
    others = [own.replace(b"tuichat", b"other"), own[:90], b"", b"\xff", own.replace(b"20270108", b"soon")]
    for content in others:
        path.write_bytes(content)
        assert await list_events() == []
        for name in (path.name, str(outside)):
            with pytest.raises(ToolError, match="no event"):
                await change_event(name, "Coffee", DAY)
        assert (path.read_bytes(), outside.read_bytes()) == (content, own)
