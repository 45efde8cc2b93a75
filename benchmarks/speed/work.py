"""The prompts and schemas that every contender gets."""

import json
import re
from dataclasses import replace
from pydoc_data.topics import topics
from typing import Any

from benchmarks.peers.jobs import Job, job
from benchmarks.speed.bot import HELPFUL

PROSE = [
    job(HELPFUL, request, 96)
    for request in (
        "Explain in detail how a steam engine works.",
        "Write a long story about a lighthouse keeper and a storm.",
        "Describe the causes of the First World War at length.",
        "Give me thorough advice on learning to play the piano as an adult.",
    )
]

BRIEF_PROSE = [replace(one, max_tokens=48) for one in PROSE[:2]]

EIGHT_PROSE = replace(
    PROSE[0],
    max_tokens=48,
    others=(
        *(one.messages[-1]["content"] for one in PROSE[1:]),
        "Tell me all about the life of a honey bee.",
        "How does a bill become a law? Go through each step.",
        "Compare living in a city with living on a farm.",
        "Plan a week of walking in the Alps for me.",
    ),
)

# Long texts are from Python's own manual: the sentences of it that hold no code.
_SENTENCES = (one.strip() for name in sorted(topics) for one in " ".join(topics[name].split()).split(". "))
_WORDS = ". ".join(dict.fromkeys(one for one in _SENTENCES if re.fullmatch(r"[A-Za-z ,]{40,}", one))).split()


def _document(number: int, words: int) -> str:
    return " ".join(_WORDS[number * words :][:words]) + "."


def _eight(texts: list[str]) -> Job:
    return replace(job(HELPFUL, texts[0], 16), others=tuple(texts[1:]))


_SUM_UP = "\n\nSay at length what this text is about."
_REQUESTS = [row.messages[-1]["content"] for row in EIGHT_PROSE.rows()]
# With its template, a long prompt has about 470 of SmolLM2's tokens, the longest 1,900, and the last 2,000.
PROMPTS = {
    "short": _eight(_REQUESTS),
    "long": _eight([_document(number, 378) + _SUM_UP for number in range(8)]),
    "shared": _eight([f"{_document(0, 378)}\n\n{request}" for request in _REQUESTS]),
}
LONGEST = job(HELPFUL, _document(0, 1618) + _SUM_UP, 16)
LATE_PROSE = job(HELPFUL, f"{_document(0, 1700)}\n\nNow for something else. {_REQUESTS[1]}", 96)
LABEL = {"enum": ["science", "history", "travel", "programming", "music", "politics", "a story", "other"]}

PASSAGES = (
    "The harbour office opens at six in the morning and closes when the last ferry has left. Skippers who "
    "arrive after dark should tie up at the north quay, leave their papers in the red box by the gate, and "
    "report in person before noon on the following day. Fuel is sold on weekdays only.",
    "To restore a backup, stop the service and move the damaged data folder aside. Unpack the newest archive "
    "in its place, check that the files belong to the service account, and start the service again. The "
    "first start rebuilds the index, which can take twenty minutes on a large installation.",
    "Sourdough needs a lively starter, strong flour and patience. Mix the dough in the evening, fold it four "
    "times over two hours, and leave it overnight somewhere cool. In the morning shape the loaf, let it rest "
    "while the oven heats, and bake it in a covered pot until the crust is dark brown.",
)
COPYING = [
    job(HELPFUL, f"{passage}\n\n{request}", 96)
    for passage, request in zip(
        PASSAGES,
        (
            "Repeat this notice word for word.",
            "According to the text above, how do I restore a backup? Quote it.",
            "Copy out the instructions above for making sourdough.",
        ),
        strict=True,
    )
]


def _record(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _calls(requests: list[str], **functions: dict[str, Any]) -> list[Job]:
    """Every key is required and no other is allowed, so that all contenders have the same fields to write."""
    options = [_record(function={"const": name}, arguments=one) for name, one in functions.items()]
    listed = "\n".join(f"{name}: {json.dumps(one['properties'])}" for name, one in functions.items())
    system = f"Call one of these functions for the user, as JSON.\n{listed}"
    return [job(system, request, 120, {"anyOf": options}) for request in requests]


_TEXT, _WHOLE = {"type": "string"}, {"type": "integer"}
CALLS = [
    *_calls(
        [
            "Search for news about the rail strike.",
            "Put lunch with Ana in my calendar for 2027-03-04 at 12:30.",
        ],
        web_search=_record(query=_TEXT),
        image_search=_record(query=_TEXT),
        create_event=_record(title=_TEXT, date=_TEXT, time=_TEXT),
    ),
    *_calls(
        ["What will the weather be in Lisbon over the next three days, in Celsius?"],
        get_forecast=_record(city=_TEXT, days=_WHOLE, unit={"enum": ["celsius", "fahrenheit"]}),
        get_time=_record(city=_TEXT),
    ),
    *_calls(
        ["Convert 250 euros to yen."],
        convert_currency=_record(amount=_WHOLE, from_currency=_TEXT, to_currency=_TEXT),
        get_stock_price=_record(symbol=_TEXT),
    ),
    *_calls(
        ["File an urgent ticket: the login page is down."],
        create_ticket=_record(
            title=_TEXT, priority={"enum": ["low", "high"]}, notify_team={"type": "boolean"}
        ),
        close_ticket=_record(ticket_number=_WHOLE),
    ),
]

EIGHT_CALLS = replace(
    CALLS[0],
    others=(
        CALLS[1].messages[-1]["content"],
        "Find me pictures of red pandas.",
        "Look up who won the chess olympiad.",
        "Add the dentist to my calendar for 2027-05-11 at 09:00.",
        "Show photos of the northern lights.",
        "Search for a recipe for lentil soup.",
        "Schedule a team meeting on 2027-01-20 at 15:00.",
    ),
)

EIGHT_TICKETS = (
    "I was charged twice for March, and the second payment has not come back.",
    "The export button does nothing when I click it in Firefox.",
    "Could you add a dark theme? My eyes hurt at night.",
    "My password reset link has expired three times in a row.",
    "Where can I download last year's invoices?",
    "All our boards have been empty since this morning's update!",
    "Do you offer a discount for schools?",
    "I changed my email address and now I cannot sign in to my account at all.",
)

SHORT_MESSAGES = (
    "What is the capital of Peru?",
    "How do bees make honey?",
    "Name a good book about sailing.",
    "Why is the sky blue?",
    "Tell me something about owls.",
)

# Sixty words each.
TYPED = (
    "I have been trying to grow tomatoes on my balcony for three summers now, and every year the leaves "
    "turn yellow in July just as the fruit begins to form. The pots get about six hours of sun, I water "
    "them each evening, and I feed them once a month. What do you think I am doing wrong this time?",
    "Our small team keeps losing track of who is working on what, because some tasks live in email, some in"
    " a spreadsheet and the rest in people's heads. We have tried two different tools and given up on both "
    "within a month. Can you suggest a simple routine that five busy people might really stick to for a "
    "whole year?",
    "Next spring I want to walk across the Scottish Highlands for about ten days, carrying a tent and most "
    "of my own food. I am reasonably fit but have never walked for more than a weekend, and my knees "
    "complain on long descents. How should I train over the winter, and what should I leave out of my heavy"
    " rucksack?",
)
