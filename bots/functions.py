"""Searches the web, finds images and writes calendar events, or just answers."""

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
from tuichat.tools import create_event, date_note, image_search, web_search

ANY_CALL = call(web_search, image_search, create_event)
# Asked for a call or null at once, a small model calls something for every greeting.
NEED = choice("web_search", "image_search", "create_event", "no function")
INSTRUCTIONS = """You help the user. First decide what the request needs.
web_search: news, weather, prices, places and other facts that change
image_search: images, photos, pictures
create_event: put something in the calendar
no function: greetings, jokes, writing, sums, translations, explanations"""
EXAMPLES = {
    "Hi there!": "no function\nAnswer: Hello! How can I help?",
    "Show me a red panda": 'image_search\nCall: {"function": "image_search", "arguments": '
    '{"query": "red panda"}}',
    "What is 7 times 6?": "no function\nAnswer: 42.",
    "Haircut on 3 June 2025 at 9:45": 'create_event\nCall: {"function": "create_event", "arguments": '
    '{"title": "Haircut", "date": "2025-06-03", "time": "09:45"}}',
    "Write a slogan for a bakery": "no function\nAnswer: Fresh from our oven to your table.",
    "Who won the race today?": 'web_search\nCall: {"function": "web_search", "arguments": '
    '{"query": "race winner today"}}',
    "Drinks with Jo on 2025-06-06, 6pm": 'create_event\nCall: {"function": "create_event", "arguments": '
    '{"title": "Drinks with Jo", "date": "2025-06-06", "time": "18:00"}}',
    "What is a volcano?": "no function\nAnswer: A mountain where molten rock comes out of the ground.",
}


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


async def bot(searches: int = 3):
    known = date_note("", await now())
    yield system(f"{INSTRUCTIONS}\n{known}")
    for request, reply in EXAMPLES.items():
        yield user(request)
        yield assistant(f"Needs: {reply}")
    while True:
        request = yield listen()
        need = yield assistant("Needs: ", hole("need", NEED, max_tokens=20, temperature=0))
        if (note := date_note(request, await now())) != known:
            yield assistant(f"\nDates: {note}")
        if need == "no function":
            yield assistant("\nAnswer: ", answer())
            continue
        chosen = yield assistant("\nCall: ", hole("call", ANY_CALL, max_tokens=120, temperature=0))
        try:
            if chosen.name == "web_search":
                yield investigate(request, chosen, searches)
            elif chosen.name == "image_search":
                images = await chosen.run()
                yield say("\n".join(f"- {image.title}: {image.url}" for image in images), add=False)
            else:
                path, event = await chosen.run(), chosen.arguments
                at = f" at {event['time']:%H:%M}" if event.get("time") else ""
                yield say(f"Added {event['title']} on {event['date']:%A %d %B %Y}{at}: {path}", add=False)
        except ToolError as error:
            yield result("The call was not carried out.")
            yield say(str(error), add=False)
