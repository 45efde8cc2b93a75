"""A plain chat with the model."""

import tuichat
from tuichat import answer, listen


async def bot(system: str = "You are a helpful assistant. Answer clearly and briefly."):
    yield tuichat.system(system)
    while True:
        yield listen()
        yield answer()
