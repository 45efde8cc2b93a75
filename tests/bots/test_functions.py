import asyncio
import json
from datetime import datetime

import pytest
from icalendar import Calendar

from tuichat import Chat
from tuichat.testing import ScriptedModel
from tuichat.tools import Image, Offline, Page, create_event, web_search


def calling(function, **arguments):
    return json.dumps({"function": function, "arguments": arguments})


def searching(*queries):
    return [calling("web_search", query=query) for query in queries]


def pages(query):
    if query == "offline":
        raise Offline("You may be offline.")
    return [Page(query.title(), f"https://example.org/{query}", f"All about {query}.")]


def open_chat(script, stubs=None, **options):
    model = ScriptedModel(
        {"need": "web_search", "summary": "Some news.", "enough": "Yes", "answer": "Here.", **script}
    )
    tools = {
        "web_search": pages,
        "image_search": lambda query: [Image("A dog", "https://example.org/dog.jpg")],
        "now": lambda: datetime(2026, 12, 31, 9),
    }
    return Chat("functions", model, tools=tools | (stubs or {}), **options)


def queries(chat):
    return [call.arguments["query"] for call in chat.last.calls if call.name == "web_search"]


LUNCH = {"need": "create_event", "title": "Lunch\n", "day": "tomorrow", "time": "13:00"}


async def test_it_may_just_answer():
    async with open_chat({"need": "no function"}) as chat:
        assert await chat.send("Hello") == "Here."
    assert [call.name for call in chat.last.calls] == ["now"]


async def test_images_are_listed_as_found():
    async with open_chat({"need": "image_search", "call": calling("image_search", query="dog")}) as chat:
        assert await chat.send("Find an image of a dog.") == "- A dog: https://example.org/dog.jpg"


async def test_a_search_is_summarised_and_its_sources_named():
    async with open_chat({"call": searching("taiwan")}) as chat:
        reply = await chat.send("Search recent news in Taiwan")
    assert reply == "Here.\n\n- Taiwan: https://example.org/taiwan"
    assert "All about taiwan." in chat.last.prompt
    assert "Some news." in chat.last.prompt


@pytest.mark.parametrize(
    ("deeper", "parameters", "made"),
    [
        (["b", "c", "d", "e"], {}, ["a", "b", "c"]),
        (["b"], {"searches": 1}, ["a"]),
        (["a", "b", "a", "c"], {}, ["a", "b", "c"]),
        (["offline", "c"], {}, ["a", "offline"]),
    ],
)
async def test_it_searches_deeper_a_bounded_number_of_times(deeper, parameters, made):
    async with open_chat({"call": searching("a", *deeper), "enough": "No"}, parameters=parameters) as chat:
        assert (await chat.send("Research this")).startswith("Here.")
    assert queries(chat) == made


async def test_an_event_is_written_after_approval(home):
    asked = []
    async with open_chat(LUNCH, approve=lambda approval: asked.append(approval.name) or True) as chat:
        reply = await chat.send("Lunch with Ana and Bo tomorrow at 1pm")
    (path,) = home.rglob("*.ics")
    (event,) = Calendar.from_ical(path.read_bytes()).events
    assert (event.summary, event.start) == ("Lunch", datetime(2027, 1, 1, 13))
    assert asked == ["create_event"]
    assert "Friday 01 January 2027 at 13:00" in reply


async def test_the_model_cannot_write_a_day_or_a_time_that_the_request_does_not_name():
    async with open_chat(LUNCH | {"day": "2025-01-05", "time": "13:00"}, approve=lambda _: True) as chat:
        assert "Tuesday 05 January 2027 at 15:00" in await chat.send("Lunch next Tuesday at 3pm")
        assert "Saturday 02 January 2027: " in await chat.send("Lunch on Saturday")
        assert "with its day" in await chat.send("Lunch at 1pm")
    assert [call.name for call in chat.last.calls] == ["now"]


async def test_the_date_is_right_after_midnight():
    days = iter([datetime(2026, 12, 31, 23), datetime(2027, 1, 1, 1)])
    async with open_chat({"need": "no function"}, {"now": lambda: next(days)}) as chat:
        await chat.send("Hello")
        await chat.send("What is the date?")
    assert "Today is Friday 2027-01-01" in chat.last.prompt


async def test_a_refused_or_failed_call_leaves_the_chat_usable(home):
    needs = ["create_event", "web_search", "no function"]
    async with open_chat(LUNCH | {"need": needs, "call": searching("offline")}) as chat:
        assert "not approved" in await chat.send("Lunch tomorrow")
        assert await chat.send("Any news?") == "You may be offline."
        assert await chat.send("Hello") == "Here."
        assert await chat.reload() is None
    assert not list(home.rglob("*.ics"))


async def test_so_does_a_search_that_hangs(monkeypatch):
    async def hang(query):
        await asyncio.Event().wait()

    monkeypatch.setattr(web_search, "timeout", 0.05)
    script = {"need": ["web_search", "no function"], "call": searching("a")}
    async with open_chat(script, {"web_search": hang}) as chat:
        assert "no result within" in await chat.send("Any news?")
        assert await chat.send("Hello") == "Here."


async def test_make_it_4pm_changes_the_event_just_written(home):
    await create_event("Gym", "2027-01-01", "07:00")
    script = LUNCH | {
        "need": ["create_event", "change_event", "list_events", "cancel_event", "list_events"],
        "event": ["Lunch on Friday 01 January 2027 at 13:00", "Gym on Friday 01 January 2027 at 07:00"],
        "time": ["13:00", "16:00"],
    }
    asked = []
    async with open_chat(script, approve=lambda approval: asked.append(approval.name) or True) as chat:
        await chat.send("Lunch tomorrow at 1pm")
        assert "Changed to Lunch on Friday 01 January 2027 at 16:00" in await chat.send("make it 4pm")
        gym, lunch = (
            f"- {a} on Friday 01 January 2027 at {b}" for a, b in [("Gym", "07:00"), ("Lunch", "16:00")]
        )
        assert await chat.send("What is on tomorrow?") == f"{gym}\n{lunch}"
        assert "Cancelled Gym" in await chat.send("Cancel the gym")
        assert await chat.send("What is on?") == lunch
        assert await chat.reload() is None
    assert asked == ["create_event", "change_event", "cancel_event"] and len(list(home.rglob("*.ics"))) == 2


async def test_with_no_event_there_is_nothing_to_change():
    async with open_chat({"need": "change_event"}) as chat:
        assert "no coming event" in await chat.send("make it 4pm")
