"""Fills in a table booking over several turns, and asks again for what is missing."""

import datetime as dt
from dataclasses import dataclass, replace

from tuichat import ToolError, aside, assistant, done, hole, listen, now, say, system, user
from tuichat.tools import Clock, create_event, date_note, days_named


@dataclass
class Booking:
    name: str | None
    guests: int | None
    date: dt.date | None
    time: Clock | None


QUESTIONS = {
    "name": "What name is the booking under?",
    "guests": "For how many guests? A table seats 1 to 20.",
    "date": "On which day? It can be today or later.",
    "time": "At what time?",
}
EXAMPLES = {
    "Hi, can I book a table?": '{"name": null, "guests": null, "date": null, "time": null}',
    "Six of us at eight": '{"name": null, "guests": 6, "date": null, "time": "20:00"}',
    "It's Omar, for 2025-06-03": '{"name": "Omar", "guests": null, "date": "2025-06-03", "time": null}',
}


async def read(question, message, today):
    """The fields that one message gives."""
    days = days_named(message, today).values()
    note = f"\n({date_note(message, today)})" if days else ""
    yield user(f"Host: {question}\nGuest: {message}{note}")
    form = yield hole("form", Booking, max_tokens=80, temperature=0)
    # Small models make up names and dates.
    if not form.name or form.name.casefold() not in message.casefold():
        form.name = None
    if form.date not in days:
        form.date = None
    yield done({field: value for field, value in vars(form).items() if value is not None})


def missing(booking, today):
    valid = {
        "name": booking.name,
        "guests": booking.guests and 1 <= booking.guests <= 20,
        "date": booking.date and booking.date >= today,
        "time": booking.time,
    }
    return [field for field in QUESTIONS if not valid[field]]


async def bot():
    yield system("Copy what a dinner guest says into the booking form. Write null for all that is not said.")
    for message, form in EXAMPLES.items():
        yield user(f"Guest: {message}")
        yield assistant(form)
    booking = Booking(None, None, None, None)
    question = "Hello! How can I help with your booking?"
    while True:
        yield say(question, add=False)
        message = yield listen(add=False)
        today = (await now()).date()
        booking = replace(booking, **(yield aside(read(question, message, today))))
        if fields := missing(booking, today):
            question = QUESTIONS[fields[0]]
            continue
        title = f"Table for {booking.guests} under the name {booking.name}"
        yield say(f"{title}, on {booking.date:%A %d %B %Y} at {booking.time:%H:%M}.", add=False)
        try:
            path = await create_event(title, booking.date, booking.time)
        except ToolError as error:
            yield say(f"It is not in the calendar: {error}", add=False)
            question = "What would you like to change?"
        else:
            yield say(f"It is in the calendar: {path}", add=False)
            return
