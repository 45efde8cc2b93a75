"""Writes calendar events as .ics files."""

import datetime as dt
import os
import re
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter, WithJsonSchema

from tuichat import paths
from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.tools.cleaning import plain

MAX_TITLE = 500  # characters
DURATION = dt.timedelta(hours=1)

# A model writes hours and minutes only: given the choice, it adds a "Z" that moves the event.
Clock = Annotated[dt.time, WithJsonSchema({"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"})]


@tool
def create_event(title: str, date: dt.date, time: Clock | None = None) -> Path:
    """Puts an appointment or a reminder in the user's calendar."""
    title = plain(re.sub(r"\r\n?", "\n", title)).strip()
    if not 0 < len(title) <= MAX_TITLE:
        raise ToolError(f"An event needs a title of 1 to {MAX_TITLE} characters, not {len(title):,}.")
    day, clock = TypeAdapter(tuple[dt.date, dt.time | None]).validate_python((date, time))
    # Without a zone, a calendar shows the time as it was said, even if this machine is far from the user.
    start = day if clock is None else dt.datetime.combine(day, clock)
    if isinstance(start, dt.datetime) and start.tzinfo:  # any other zone would need a VTIMEZONE
        start = start.astimezone(dt.UTC)
    folder = Path(os.environ.get("TUICHAT_CALENDAR") or paths.data_folder() / "calendar").expanduser()
    name = "-".join([day.isoformat(), *re.findall(r"\w+", title[:40].lower())])
    try:
        return _write_new(paths.private_folder(folder.absolute()), name, _calendar(title, start))
    except OSError as error:
        raise ToolError(
            f"Cannot write in {folder}: {error.strerror}. Set TUICHAT_CALENDAR to another folder."
        ) from None


def _calendar(title: str, start: dt.date) -> bytes:
    from icalendar import Calendar, Event, vText

    class EscapedText(vText):
        def to_ical(self) -> bytes:  # icalendar's own makes a line break of the \N in C:\New
            return re.sub(r"[\\;,]", r"\\\g<0>", self).replace("\n", r"\n").encode()

    length = DURATION if isinstance(start, dt.datetime) else dt.timedelta(days=1)
    event = Event(uid=vText(str(uuid.uuid4())), summary=EscapedText(title))
    for name, value in ("dtstamp", dt.datetime.now(dt.UTC)), ("dtstart", start), ("dtend", start + length):
        event.add(name, value)
    calendar = Calendar(prodid="-//tuichat//EN", version="2.0")
    calendar.add_component(event)
    return bytes(calendar.to_ical())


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
