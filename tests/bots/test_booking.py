import json
from datetime import datetime

import pytest
from icalendar import Calendar

from tuichat import Chat
from tuichat.testing import ScriptedModel

FULL = {"name": "Ana", "guests": 4, "date": "2027-01-01", "time": "19:30"}
REQUEST = "Ana here: 4 of us tomorrow at 7:30pm"


def open_chat(*forms, approve=lambda approval: True):
    model = ScriptedModel({"form": [json.dumps(dict.fromkeys(FULL) | form) for form in forms]})
    return Chat("booking", model, approve=approve, tools={"now": lambda: datetime(2026, 12, 31, 9)})


async def test_the_form_fills_over_several_turns(home):
    forms = {"date": "2027-01-01"}, {}, {"name": "Ana", "guests": 4}, {"time": "19:30"}
    async with open_chat(*forms) as chat:
        assert "name" in await chat.send("A table for next Friday")
        assert "Next Friday is Friday 2027-01-01" in chat.last.prompt
        assert "name" in await chat.send("Do you have a terrace?")
        assert await chat.reload() is None
        assert "time" in await chat.send("Ana, and we are four")
        reply = await chat.send("Half past seven")
        assert chat.ended
    assert reply.startswith("Table for 4 under the name Ana, on Friday 01 January 2027 at 19:30.")
    (path,) = home.rglob("*.ics")
    assert Calendar.from_ical(path.read_bytes()).events[0].start == datetime(2027, 1, 1, 19, 30)


@pytest.mark.parametrize(
    ("message", "wrong", "question"),
    [
        (REQUEST, {"name": "John Doe"}, "name"),
        (REQUEST.replace("tomorrow", ""), {}, "which day"),
        (REQUEST.replace("4", "50"), {"guests": 50}, "how many"),
        (REQUEST.replace("tomorrow", "on 2026-12-30"), {"date": "2026-12-30"}, "which day"),
    ],
)
async def test_it_asks_again_for_what_is_made_up_or_cannot_be_booked(message, wrong, question):
    async with open_chat(FULL | wrong) as chat:
        assert question in await chat.send(message)


async def test_a_refused_booking_can_be_changed(home):
    verdicts = iter([False, True])
    async with open_chat(FULL, {"guests": 5}, approve=lambda approval: next(verdicts)) as chat:
        assert "not in the calendar" in await chat.send(REQUEST)
        assert not list(home.rglob("*.ics"))
        assert "Table for 5 under the name Ana" in await chat.send("Make it five")
    assert len(list(home.rglob("*.ics"))) == 1
