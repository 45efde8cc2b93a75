"""Searches the web, finds images and writes calendar events, or just answers."""

from tuichat import ToolError, answer, assistant, call, hole, listen, now, result, say, system, user
from tuichat.tools import create_event, date_note, image_search, web_search

ANY_CALL = call(web_search, image_search, create_event, optional=True)
INSTRUCTIONS = """You help the user. First you choose a function to call, or null to answer by yourself.
web_search: news, weather, prices and other facts that change
image_search: images, photos, pictures
create_event: put something in the calendar
null: greetings, writing, sums, explanations"""
EXAMPLES = {
    "Show me a red panda": '{"function": "image_search", "arguments": {"query": "red panda"}}',
    "What is 7 times 6?": "null\nAnswer: 42.",
    "Haircut on 2025-06-03 at 4pm": '{"function": "create_event", "arguments": '
    '{"title": "Haircut", "date": "2025-06-03", "time": "16:00"}}',
    "Who won the race today?": '{"function": "web_search", "arguments": {"query": "race winner today"}}',
    "Thanks!": "null\nAnswer: You're welcome.",
}


async def investigate(search, limit):
    """Summarises what a search finds, and lets the model search deeper."""
    queries, sources = [], {}
    while search and len(queries) < limit and search.arguments["query"] not in queries:
        queries.append(search.arguments["query"])
        try:
            pages = await search.run()
        except ToolError:
            if not sources:
                raise
            break
        sources |= {page.url: page.title for page in pages}
        yield result("\n".join(f"{page.title}: {page.snippet}" for page in pages))
        yield assistant("Summary: ", hole("summary", stop="\n", max_tokens=80, temperature=0))
        if len(queries) < limit:
            deeper = hole("deeper", call(web_search, optional=True), temperature=0)
            search = yield assistant("\nCall to search deeper, or null if that is enough: ", deeper)
    yield assistant("\nAnswer: ", answer(temperature=0))
    yield say("".join(f"\n- {title}: {url}" for url, title in sources.items()), add=False)


async def bot(searches: int = 3):
    known = date_note("", await now())
    yield system(f"{INSTRUCTIONS}\n{known}")
    for request, reply in EXAMPLES.items():
        yield user(request)
        yield assistant(f"Call: {reply}")
    while True:
        request = yield listen()
        if (note := date_note(request, await now())) != known:
            yield user(f"\n({note})")
        try:
            chosen = yield assistant("Call: ", hole("call", ANY_CALL, max_tokens=120, temperature=0))
            if chosen is None:
                yield assistant("\nAnswer: ", answer())
            elif chosen.name == "web_search":
                yield investigate(chosen, max(searches, 1))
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
