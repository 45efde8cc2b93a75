"""Copies the slots out of a message. `names` lists them, and `count` is the number of examples to show."""

import json
from dataclasses import make_dataclass

from tuichat import assistant, hole, keep, listen, system, user
from tuichat.tools import examples


def record_of(names):
    return make_dataclass("Slots", [(name, str | None, None) for name in names.split()])


async def bot(names: str, count: int = 0):
    slots = keep(record_of, names)
    yield system(f"Give a JSON object of the slots that the message mentions: {', '.join(names.split())}.")
    message = yield listen(add=False)
    for example in await examples(message, count):
        yield user(example.input)
        yield assistant(json.dumps(example.holes["slots"], ensure_ascii=False))
    yield user(message)
    yield hole("slots", slots, max_tokens=160, temperature=0, train=True)
