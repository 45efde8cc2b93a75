import json
from datetime import datetime

import pytest
from icalendar import Calendar

from tuichat import Chat
from tuichat.testing import ScriptedModel

FULL = {"name": "Ana", "guests": 4, "date": "tomorrow", "time": "19:30"}
REQUEST = "Ana here: 4 of us tomorrow at 7:30pm"
CONFIRM = "Table for 4 under the name Ana, on Friday 01 January 2027 at 19:30.\nShall I book it?"


def open_chat(*turns, approve=lambda approval: True):
    """Each of `turns` has the fields that the model writes, and its intent unless that is `other`."""
    model = ScriptedModel(
        {
            "form": [json.dumps({name: turn.get(name) for name in FULL}) for turn in turns],
            "intent": [turn.get("intent", "other") for turn in turns],
        }
    )
    return Chat("booking", model, approve=approve, tools={"now": lambda: datetime(2026, 12, 31, 9)})


YES, CANCEL = {"intent": "confirm"}, {"intent": "cancel"}


def events_in(home):
    return [Calendar.from_ical(path.read_bytes()).events[0] for path in home.rglob("*.ics")]


async def test_the_form_fills_over_several_turns_and_is_booked_after_a_yes(home):
    turns = {"date": "next Friday"}, {}, {"name": "Ana", "guests": 4}, {"time": "19:30"}, YES
    async with open_chat(*turns) as chat:
        assert "name" in await chat.send("A table for next Friday")
        assert "name" in await chat.send("Do you have a terrace?")
        assert await chat.reload() is None
        assert "time" in await chat.send("Ana, and we are four")
        assert await chat.send("Half past seven") == CONFIRM
        assert not events_in(home)
        assert "in the calendar" in await chat.send("Yes")
        assert "is booked" in await chat.send("Yes")
    assert [event.start for event in events_in(home)] == [datetime(2027, 1, 1, 19, 30)]


@pytest.mark.parametrize(
    ("message", "wrong", "question"),
    [
        ("👍", {}, "name"),
        (REQUEST.replace("tomorrow", ""), {}, "which day"),
        (REQUEST.replace("4", "some"), {}, "how many"),
        (REQUEST.replace("4", "50"), {"guests": 50}, "how many"),
        (REQUEST.replace("tomorrow", "on 2026-12-30"), {"date": "2026-12-30"}, "which day"),
        (REQUEST.replace("at 7:30pm", ""), {}, "what time"),
    ],
)
async def test_it_asks_again_for_what_is_not_said_or_cannot_be_booked(message, wrong, question):
    async with open_chat(FULL | wrong) as chat:
        assert question in await chat.send(message)


async def test_a_name_cannot_be_made_up():
    async with open_chat(FULL | {"name": "Ana Doe"}) as chat:
        await chat.send(REQUEST)
    assert chat.last.holes["form"].name in REQUEST


async def test_a_yes_with_a_change_is_asked_about_again(home):
    async with open_chat(FULL | YES, {"guests": 5} | YES) as chat:
        assert await chat.send(REQUEST) == CONFIRM
        assert await chat.send("Yes, but for five") == CONFIRM.replace("4", "5")
    assert not events_in(home)


async def test_a_booked_table_is_changed_and_cancelled_in_its_own_file(home):
    async with open_chat(FULL, YES, {"time": "21:00"}, YES, CANCEL, {}) as chat:
        for message in (REQUEST, "Yes", "Make it 9pm"):
            await chat.send(message)
        assert [event.start.hour for event in events_in(home)] == [19]
        await chat.send("Yes")
        assert [event.start.hour for event in events_in(home)] == [21]
        assert "cancelled" in await chat.send("Cancel it")
        assert "name" in await chat.send("Another table, please")
    assert [event["STATUS"] for event in events_in(home)] == ["CANCELLED"]


async def test_a_refused_call_changes_nothing(home):
    verdicts = iter([False, True, False])
    async with open_chat(FULL, YES, {"guests": 5}, YES, CANCEL, {}, approve=lambda _: next(verdicts)) as chat:
        await chat.send(REQUEST)
        assert "unchanged" in await chat.send("Yes") and not events_in(home)
        assert "Table for 5 under the name Ana" in await chat.send("Make it five")
        await chat.send("Yes")
        assert "unchanged" in await chat.send("Cancel it")
        assert "is booked" in await chat.send("Is it still on?")
    assert ["STATUS" in event for event in events_in(home)] == [False]
