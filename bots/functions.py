"""Searches the web, finds images and keeps a calendar, or just answers."""

import tuichat
from tuichat import ToolError, answer, assistant, call, choice, done, hole, listen, quote, result, say, tools

ANSWERS = {"Hi there!": "\nAnswer: Hello! How can I help?", "What is 7 times 6?": "\nAnswer: 42."}
NEEDS = {  # each with what it is for, and two examples
    "web_search": ("news, weather, prices and other facts", "Will it rain in Rome?", "Look for a hotel"),
    "image_search": ("images, photos, pictures", "Show me a red panda", "Find a picture of a kite"),
    "no function": ("greetings, jokes, writing, sums, explanations", *ANSWERS),
    "list_events": ("tell what is planned", "What have I got planned?", "When is my haircut?"),
    "create_event": ("add an appointment or reminder", "Haircut on 3 June at 9:45", "Put tea in for Monday"),
    "change_event": ("move or rename an event", "Oh, better 10:15", "Move the tea to Sunday"),
    "cancel_event": ("remove an event", "Cancel it", "Delete the tea"),
}


def ask(name, shape, **options):
    return assistant(f"\n{name.title()}: ", hole(name, shape, temperature=0, max_tokens=200, **options))


async def research(limit):
    sources, made = {}, []
    try:
        while len(made) < limit:
            made.append((yield ask("call", call(tools.web_search), check=lambda search: search not in made)))
            pages = await made[-1].run()
            sources |= {page.url: f"\n- {page.title}: {page.url}" for page in pages}
            yield result("\n".join(f"{page.title}: {page.snippet}" for page in pages))
            yield ask("summary", str, stop="\n")
            if (yield assistant("\nDoes that answer the request? ", hole("enough", bool, temperature=0))):
                break
    except (ToolError, tuichat.ConstraintError):
        if not sources:
            raise
    yield assistant("\nAnswer: ", answer(temperature=0))
    yield say("".join(sources.values()), add=False)


def described(title, date, time):
    return f"{title} on {date:%A %d %B %Y}" + (f" at {time:%H:%M}" if time else "")


async def calendar(need, request, today):
    """The model picks among the days and times that the request names, so it cannot write another."""
    days, times = tools.days_named(request, today), tools.times_named(request)
    if need == "create_event":
        if not days:
            yield done("Please say that again with its day, such as Friday or 3 March.")
        title, day = (yield ask("title", quote(request), stop="\n")), (yield ask("day", choice(days)))
        time = (yield ask("time", choice(times))) if times else None
        yield done(f"Added {described(title, day, time)}: {await tools.create_event(title, day, time)}")
    events = {described(one.title, one.date, one.time): one for one in await tools.list_events(today)}
    if need == "list_events" or not events:
        lines = [f"- {line}" for line, one in events.items() if not days or one.date in days.values()]
        yield done("\n".join(lines) or "I have no coming event in the calendar for that.")
    event = yield ask("event", choice(events))
    title, day, time = event.title, event.date, event.time
    if need == "cancel_event":
        yield done(f"Cancelled {described(title, day, time)}: {await tools.cancel_event(event.file)}")
    title = yield ask("title", choice(title) | quote(request), stop="\n")
    day = (yield ask("day", choice(days))) if days else day
    time = (yield ask("time", choice(times))) if times else time
    path = await tools.change_event(event.file, title, day, time)
    yield done(f"Changed to {described(title, day, time)}: {path}")


async def bot(searches: int = 3):
    uses = "".join(f"\n{need}: {use}" for need, (use, *_) in NEEDS.items())
    yield tuichat.system(f"You help the user. First decide what the request needs.{uses}")
    for number in (1, 2):
        for need, texts in NEEDS.items():
            yield tuichat.user(texts[number])
            yield assistant(f"Needs: {need}{ANSWERS.get(texts[number], '')}")
    while True:
        request = yield listen()
        need = yield assistant("Needs: ", hole("need", choice(*NEEDS), max_tokens=20, temperature=0))
        today = (await tuichat.now()).date()
        try:
            if need == "no function":
                yield assistant(f"\n({tools.date_note(request, today)})\nAnswer: ", answer())
            elif need == "web_search":
                yield research(searches)
            elif need == "image_search":
                images = await (yield ask("call", call(tools.image_search))).run()
                yield say("\n".join(f"- {image.title}: {image.url}" for image in images), add=False)
            else:
                yield say((yield calendar(need, request, today)), add=False)
        except ToolError as error:
            yield say(str(error), add=False)
