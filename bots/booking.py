"""Books a table over several turns, and lets the guest confirm, change or cancel it."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

from tuichat import ToolError, aside, assistant, choice, done, hole, listen, now, quote, say, system, user
from tuichat.tools import cancel_event, change_event, create_event, days_named, numbers_named, times_named

QUESTIONS = {
    "name": "What name is the booking under?",
    "guests": "For how many guests? A table seats 1 to 20.",
    "date": "On which day? It can be today or later.",
    "time": "At what time, such as 7:30pm?",
}
TITLE = "Table for {guests} under the name {name}"
CONFIRM = TITLE + ", on {date:%A %d %B %Y} at {time:%H:%M}.\nShall I book it?"
INTENT = choice("confirm", "cancel", "other")
EXAMPLES = [  # what the host and the guest say, with its name, guests, date and time, and its intent
    ("How can I help?", "Hi, can I book a table?", (None, None, None, None), "other"),
    ("How can I help?", "Six on Monday at 7pm, for Eva Lind", ("Eva Lind", 6, "Monday", "19:00"), "other"),
    ("Shall I book it?", "Yes, go ahead", (None, None, None, None), "confirm"),
    ("What name is it under?", "It's Omar", ("Omar", None, None, None), "other"),
    ("On which day?", "Forget it, we won't come", (None, None, None, None), "cancel"),
    ("Shall I book it?", "Sorry, we are 3, at 8", (None, 3, None, "20:00"), "other"),
    ("Shall I book it?", "No, wait", (None, None, None, None), "other"),
    ("How can I help?", "Kim here. I need a table today", ("Kim", None, "today", None), "other"),
]


async def read(question, message, today):
    """The fields that a message gives, and its intent. Each value must stand in the message."""
    days = {phrase: day for phrase, day in days_named(message, today).items() if day >= today}
    times, numbers = times_named(message), numbers_named(message)

    @dataclass
    class Form:
        name: Annotated[str, quote(message)] | None if any(map(str.isalpha, message)) else None
        guests: Literal[*numbers] | None if numbers else None
        date: Annotated[str, choice(*days)] | None if days else None
        time: Annotated[str, choice(*times)] | None if times else None

    yield user(f"Host: {question}\nGuest: {message}")
    form = yield hole("form", Form, max_tokens=80, temperature=0, train=True)
    intent = yield assistant("\nIntent: ", hole("intent", INTENT, max_tokens=9, temperature=0, train=True))
    fields = vars(form) | {"date": days.get(form.date), "time": times.get(form.time)}
    yield done(({name: value for name, value in fields.items() if value is not None}, intent))


async def bot():
    yield system("Copy what a dinner guest says into the booking form. Write null for all that is not said.")
    for question, message, fields, intent in EXAMPLES:
        yield user(f"Host: {question}\nGuest: {message}")
        yield assistant(f"{json.dumps(dict(zip(QUESTIONS, fields, strict=True)))}\nIntent: {intent}")
    state, booked, file = {}, None, None  # the form; the form as it is in the calendar, and its file there
    reply = "Hello! How can I help?"
    while True:
        yield say(reply, add=False)
        message = yield listen(add=False)
        fields, intent = yield aside(read(reply.splitlines()[-1], message, (await now()).date()))
        before, state = state, state | fields
        if not 1 <= state.get("guests", 1) <= 20:
            del state["guests"]
        missing = [question for name, question in QUESTIONS.items() if name not in state]
        try:
            if intent == "cancel":
                if file:
                    await cancel_event(file)
                state, booked, file, reply = {}, None, None, "It is cancelled.\nHow else can I help?"
            elif missing:
                reply = missing[0]
            elif state == booked:
                reply = "Your table is booked.\nHow else can I help?"
            elif intent == "confirm" and state == before:  # a yes is only for what the guest has seen
                event = TITLE.format(**state), state["date"], state["time"]
                path = await (change_event(file, *event) if file else create_event(*event))
                booked, file, reply = state, path.name, f"It is in the calendar: {path}\nHow else can I help?"
            else:
                reply = CONFIRM.format(**state)
        except ToolError as error:
            reply = f"The calendar is unchanged: {error}\nHow else can I help?"
