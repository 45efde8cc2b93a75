"""Tracks what a diner wants, turn by turn: the intent, and the slots that each message changes.

Its cases are the Restaurants_1 dialogues of the Schema-Guided Dialogue set (Rastogi et al. 2020):

    tuichat eval benchmarks/dialogues/restaurant.py dialogues-test.jsonl
    tuichat eval benchmarks/dialogues/restaurant.py dialogues-test.jsonl --set count=4 --set train=PATH
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuichat import answer, aside, assistant, choice, hole, listen, system, user
from tuichat.tools import examples

INSTRUCTIONS = (
    "You find and reserve restaurants. Give the user's intent (find, reserve or none), and as JSON only the "
    "slots that the message changes: city, cuisine, date, has_live_music, party_size, price_range, "
    "restaurant_name, serves_alcohol, time."
)


@dataclass
class Slots:
    city: str | None = None
    cuisine: str | None = None
    date: str | None = None
    has_live_music: Literal["True", "False", "dontcare"] | None = None
    party_size: Literal["1", "2", "3", "4", "5", "6"] | None = None
    price_range: Literal["inexpensive", "moderate", "expensive", "very expensive", "dontcare"] | None = None
    restaurant_name: str | None = None
    serves_alcohol: Literal["True", "False", "dontcare"] | None = None
    time: str | None = None


async def track():
    yield assistant("Intent: ", hole("intent", choice("find", "reserve", "none"), train=True))
    yield assistant("\nSlots: ", hole("slots", Slots, max_tokens=120, train=True))


async def track_by_examples(reply, message, count, train):
    """An example is one exchange, so the turn is shown as one too."""
    yield system(INSTRUCTIONS)
    for example in await examples(message, count, train):
        yield user(f"Assistant: {example.previous_reply or ''}\nUser: {example.input}")
        yield assistant(f"Intent: {example.holes['intent']}\nSlots: {json.dumps(example.holes['slots'])}")
    yield user(f"Assistant: {reply}\nUser: {message}")
    yield track()


async def bot(count: int = 0, train: Path = Path("dialogues-train.jsonl")):
    """With no examples the prompt only grows, so a whole dialogue is one sequence to train on."""
    yield system(INSTRUCTIONS)
    reply = ""
    while True:
        message = yield listen()
        if count:
            yield aside(track_by_examples(reply, message, count, train), fresh=True)
        else:
            yield track()
        reply = yield assistant("\nReply: ", answer(stop="\n", max_tokens=80))
