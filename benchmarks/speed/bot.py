"""The one bot that every timed feature runs.

A message is one row of a job, as JSON. With `plain` it is only the request, as a person or a client sends it.
"""

import json

from tuichat import answer, distribution, hole, listen, say, schema, system, user, vote

HELPFUL = "You are a helpful assistant."
MARKER = chr(0x2602)  # tells that the whole reply is on the screen, where this script is too


async def bot(plain: bool = False, marked: bool = False, samples: int = 1):
    while True:
        message = yield listen(add=False)
        job = {"messages": [{"content": HELPFUL}, {"content": message}]} if plain else json.loads(message)
        instructions, request = (one["content"] for one in job["messages"])
        shape, limit = job.get("schema"), {} if plain else {"max_tokens": job["max_tokens"]}
        yield system(instructions)
        yield user(request)
        if shape and "enum" in shape:
            odds = yield distribution("label", shape["enum"])
            yield say(max(odds, key=odds.get), add=False)
        elif samples > 1:
            votes = yield vote(hole("sample", **limit), n=samples)
            yield say("\n".join(votes.values), add=False)
        else:
            yield answer(schema(shape) if shape else str, **limit)
        if marked:
            yield say(MARKER, add=False)
