"""Searches the web, finds images and keeps a calendar, or just answers."""

import datetime as dt
import json
import re
from dataclasses import dataclass

from tuichat import (
    ConstraintError,
    ToolError,
    answer,
    aside,
    assistant,
    call,
    choice,
    done,
    hole,
    listen,
    now,
    result,
    say,
    system,
    user,
)
from tuichat.tools import (
    Clock,
    cancel_event,
    change_event,
    create_event,
    date_note,
    days_named,
    image_search,
    list_events,
    web_search,
)

ANY_CALL = call(web_search, image_search, create_event)
# Asked for a call or null at once, a small model calls something for every greeting.
NEED = choice(
    "web_search", "image_search", "create_event", "list_events", "change_event", "cancel_event", "no function"
)
INSTRUCTIONS = """You help the user. First decide what the request needs.
web_search: news, weather, prices, places and other facts that change
image_search: images, photos, pictures
create_event: put something new in the calendar
list_events: tell what is in the calendar
change_event: move, correct or rename an event that is already in the calendar
cancel_event: remove an event
no function: greetings, jokes, writing, sums, translations, explanations"""


def calling(function, **arguments):
    return f"{function}\nCall: {json.dumps({'function': function, 'arguments': arguments})}"


HAIRCUT = {"title": "Haircut", "date": "2025-06-03", "time": "09:45"}
MOVED = HAIRCUT | {"time": "10:15"}
EXAMPLES = {
    "Hi there!": "no function\nAnswer: Hello! How can I help?",
    "Will it rain in Rome?": calling("web_search", query="Rome weather"),
    "Show me a red panda": calling("image_search", query="red panda"),
    "What is 7 times 6?": "no function\nAnswer: 42.",
    "Haircut on 3 June 2025 at 9:45": calling("create_event", **HAIRCUT),
    "Oh, better 10:15": f"change_event\nWas: {json.dumps(HAIRCUT)}\nNow: {json.dumps(MOVED)}",
    "Look for a cheap hotel in Bath": calling("web_search", query="cheap hotel Bath"),
    "When is my haircut?": "list_events",
    "Drop the haircut": "cancel_event",
    "Write a slogan for a bakery": "no function\nAnswer: Fresh from our oven to your table.",
    "Add the fair to my calendar, 7 June 2025": calling("create_event", title="Fair", date="2025-06-07"),
    "Vet 5 June 2025 at 11am": calling("create_event", title="Vet", date="2025-06-05", time="11:00"),
    "What have I got planned?": "list_events",
    "Who won the race today?": calling("web_search", query="race winner today"),
    "Remind me of drinks with Jo on 2025-06-06, 6pm": calling(
        "create_event", title="Drinks with Jo", date="2025-06-06", time="18:00"
    ),
    "What is a volcano?": "no function\nAnswer: A mountain where molten rock comes out of the ground.",
    "What does petrol cost now?": calling("web_search", query="petrol price"),
}


@dataclass
class Details:
    title: str
    date: dt.date
    time: Clock | None = None


async def deeper(request, queries):
    """A search for what is still missing, or None."""
    yield user(f"Is there anything in that about my request? It was: {request}")
    if (yield hole("enough", choice("Yes", "No"), max_tokens=5, temperature=0)) == "Yes":
        yield done(None)

    def is_new(search):
        return search.arguments["query"] not in queries

    search = hole("deeper", call(web_search), max_tokens=60, temperature=0, check=is_new)
    yield done((yield assistant(". I will search with other words.\nCall: ", search)))


async def investigate(request, search, limit):
    """Summarises what a search finds, and lets the model search deeper."""
    queries, sources = [], {}
    try:
        while search:
            queries.append(search.arguments["query"])
            pages = await search.run()
            sources |= {page.url: page.title for page in pages}
            yield result("\n".join(f"{page.title}: {page.snippet}" for page in pages))
            yield assistant("Summary: ", hole("summary", stop="\n", max_tokens=80, temperature=0))
            search = (yield aside(deeper(request, queries))) if len(queries) < limit else None
    except (ToolError, ConstraintError):
        if not sources:
            raise
    yield assistant("\nAnswer: ", answer(temperature=0))
    yield say("".join(f"\n- {title}: {url}" for url, title in sources.items()), add=False)


def described(title, date, time=None):
    return f"{title} on {date:%A %d %B %Y}" + (f" at {time:%H:%M}" if time else "")


def named_in(request, events):
    """The events whose titles share most words with the request."""
    said = set(re.findall(r"\w{3,}", request.lower())) - {"the", "and", "for", "with"}
    shared = {event: len(said & set(re.findall(r"\w+", event.title.lower()))) for event in events}
    return [event for event in events if shared[event] == max(shared.values()) > 0]


def new_day(request, today, old, written):
    """A small model may write the year of an example. So a day that the request names comes first."""
    named = [day for day in days_named(request, today).values() if day != old]
    return named[-1] if named else written if abs(written - old).days <= 31 else old


async def agenda(request, today):
    days = set(days_named(request, today).values())
    events = await list_events(min(days, default=today))
    events = [event for event in events if event.date in days] if days else events
    lines = [f"- {described(event.title, event.date, event.time)}" for event in events]
    yield say("\n".join(lines) or "I have put nothing in the calendar for then.", add=False)


async def revise(need, request, today, latest):
    """Changes or cancels the event that the request names, or else the `latest`. Returns its file."""
    events = await list_events(today)
    events = named_in(request, events) or [event for event in events if event.file == latest] or events
    if not events:
        yield say("I have put no coming event in the calendar.", add=False)
        yield done(latest)
    event = events[0]
    if len(events) > 1:
        options = {described(one.title, one.date, one.time): one for one in events}
        event = yield assistant("\nEvent: ", hole("event", choice(options), max_tokens=600, temperature=0))
    if need == "cancel_event":
        await cancel_event(event.file)
        yield say(f"Cancelled {described(event.title, event.date, event.time)}.", add=False)
        yield done(event.file)
    was = {"title": event.title, "date": str(event.date)} | (
        {"time": f"{event.time:%H:%M}"} if event.time else {}
    )
    yield assistant(f"\nWas: {json.dumps(was, ensure_ascii=False)}\nNow: ")
    new = yield hole("details", Details, max_tokens=200, temperature=0)
    date, time = new_day(request, today, event.date, new.date), new.time or event.time
    path = await change_event(event.file, new.title, date, time)
    yield say(f"Changed to {described(new.title, date, time)}: {path}", add=False)
    yield done(event.file)


async def bot(searches: int = 3):
    known = date_note("", await now())
    yield system(f"{INSTRUCTIONS}\n{known}")
    for request, reply in EXAMPLES.items():
        yield user(request)
        yield assistant(f"Needs: {reply}")
    latest = None  # the file of the event that "it" would mean
    while True:
        request = yield listen()
        need = yield assistant("Needs: ", hole("need", NEED, max_tokens=20, temperature=0))
        today = (await now()).date()
        if (note := date_note(request, today)) != known:
            yield assistant(f"\nDates: {note}")
        try:
            if need == "no function":
                yield assistant("\nAnswer: ", answer())
            elif need == "list_events":
                yield agenda(request, today)
            elif need in ("change_event", "cancel_event"):
                latest = yield revise(need, request, today, latest)
            else:
                chosen = yield assistant("\nCall: ", hole("call", ANY_CALL, max_tokens=120, temperature=0))
                if chosen.name == "web_search":
                    yield investigate(request, chosen, searches)
                elif chosen.name == "image_search":
                    images = await chosen.run()
                    yield say("\n".join(f"- {image.title}: {image.url}" for image in images), add=False)
                else:
                    path = await chosen.run()
                    latest = path.name
                    yield say(f"Added {described(**chosen.arguments)}: {path}", add=False)
        except ToolError as error:
            yield result("The call was not carried out.")
            yield say(str(error), add=False)
