"""Keeps calendar events as .ics files, one in each."""

import datetime as dt
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import TypeAdapter, WithJsonSchema

from tuichat import paths
from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.tools.cleaning import plain

if TYPE_CHECKING:
    from icalendar import Calendar, Event

PRODUCT = "-//tuichat//EN"
MAX_TITLE = 500  # characters
MAX_LISTED = 200
MAX_BYTES = 100_000  # of a file that is read
DURATION = dt.timedelta(hours=1)

# A model writes hours and minutes only: given the choice, it adds a "Z" that moves the event.
Clock = Annotated[dt.time, WithJsonSchema({"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"})]


@dataclass(frozen=True)
class CalendarEvent:
    file: str  # its name in the calendar's folder
    title: str
    date: dt.date
    time: dt.time | None = None


@tool
def create_event(title: str, date: dt.date, time: Clock | None = None) -> Path:
    """Puts an appointment or a reminder in the user's calendar."""
    from icalendar import Calendar, Event, vText

    title, start = _checked(title, date, time)
    event = Event(uid=vText(str(uuid.uuid4())))
    _describe(event, title, start)
    calendar = Calendar(prodid=PRODUCT, version="2.0")
    calendar.add_component(event)
    name = "-".join([f"{start:%Y-%m-%d}", *re.findall(r"\w+", title[:40].lower())])
    with _in_folder() as folder:
        return _write_new(paths.private_folder(folder), name, calendar.to_ical())


@tool(read_only=True)
def list_events(start: dt.date | None = None) -> list[CalendarEvent]:
    """Lists the events that were put in the user's calendar, from a day on."""
    first = TypeAdapter(dt.date).validate_python(start or dt.date.min)
    events = []
    with _in_folder() as folder:
        for path in folder.glob("*.ics"):
            with suppress(ToolError):
                events.append(_listed(path.name, _own_calendar(path).events[0]))
    events.sort(key=lambda event: (event.date, event.time or dt.time.min, event.file))
    return [event for event in events if event.date >= first][:MAX_LISTED]


@tool
def change_event(file: str, title: str, date: dt.date, time: Clock | None = None) -> Path:
    """Gives an event in the user's calendar another title, day or time."""
    title, start = _checked(title, date, time)
    with _revising(file) as (path, event):
        is_same_kind = isinstance(start, dt.datetime) == isinstance(event.start, dt.datetime)
        _describe(event, title, start, event.duration if is_same_kind else None)
    return path


@tool
def cancel_event(file: str) -> Path:
    """Marks an event in the user's calendar as cancelled."""
    with _revising(file) as (path, event):
        event["status"] = "CANCELLED"
        _describe(event, str(event["summary"]), event.start, event.duration)
    return path


def _checked(title: str, date: dt.date, time: dt.time | None) -> tuple[str, dt.date]:
    title = plain(re.sub(r"\r\n?", "\n", title)).strip()
    if not 0 < len(title) <= MAX_TITLE:
        raise ToolError(f"An event needs a title of 1 to {MAX_TITLE} characters, not {len(title):,}.")
    day, clock = TypeAdapter(tuple[dt.date, dt.time | None]).validate_python((date, time))
    # Without a zone, a calendar shows the time as it was said, even if this machine is far from the user.
    return title, day if clock is None else dt.datetime.combine(day, clock)


@contextmanager
def _in_folder() -> Iterator[Path]:
    folder = Path(os.environ.get("TUICHAT_CALENDAR") or paths.data_folder() / "calendar").expanduser()
    try:
        yield folder.absolute()
    except OSError as error:
        raise ToolError(
            f"Cannot write in {folder}: {error.strerror}. Set TUICHAT_CALENDAR to another folder."
        ) from None


def _describe(event: "Event", title: str, start: dt.date, length: dt.timedelta | None = None) -> None:
    from icalendar import vText

    class EscapedText(vText):
        def to_ical(self) -> bytes:  # icalendar's own makes a line break of the \N in C:\New
            return re.sub(r"[\\;,]", r"\\\g<0>", self).replace("\n", r"\n").encode()

    if isinstance(start, dt.datetime) and start.tzinfo:  # any other zone would need a VTIMEZONE
        start = start.astimezone(dt.UTC)
    if length is None:
        length = DURATION if isinstance(start, dt.datetime) else dt.timedelta(days=1)
    event["summary"] = EscapedText(title)
    event.start, event.end, event.DTSTAMP = start, start + length, dt.datetime.now(dt.UTC)


def _own_calendar(path: Path) -> "Calendar":
    """The folder may be shared. Other programs' events can recur or have guests, and are left alone."""
    from icalendar import Calendar

    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            calendar = Calendar.from_ical(path.read_text(encoding="utf-8-sig").encode())
            (event,) = calendar.events
            is_whole = event.get("summary") and event.start <= event.end
            if calendar.get("prodid") == PRODUCT and is_whole and event.get("status") != "CANCELLED":
                return calendar
    raise ToolError(f"The calendar has no event of tuichat's in {path.name}.")


def _listed(file: str, event: "Event") -> CalendarEvent:
    title, start = plain(str(event["summary"]))[:MAX_TITLE], event.start
    if not isinstance(start, dt.datetime):
        return CalendarEvent(file, title, start)
    local = start.astimezone() if start.tzinfo else start
    return CalendarEvent(file, title, local.date(), local.time())


@contextmanager
def _revising(file: str) -> Iterator[tuple[Path, "Event"]]:
    """The event keeps its UID and gets a higher SEQUENCE, so a calendar that imports it replaces the old."""
    with _in_folder() as folder:
        path = folder / Path(file).name
        calendar = _own_calendar(path)
        (event,) = calendar.events
        yield path, event
        event["sequence"] = event.sequence + 1
        draft = _write_new(folder, f".{uuid.uuid4().hex}", calendar.to_ical())
        draft.replace(path)


def _write_new(folder: Path, name: str, content: bytes) -> Path:
    for number in count(1):
        path = folder / (f"{name}.ics" if number == 1 else f"{name}-{number}.ics")
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            break
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()
        raise
    return path
