"""A plain chat with the model."""

from tuichat import answer, listen
from tuichat import system as instruct


async def bot(system: str = "You are a helpful assistant. Answer clearly and briefly."):
    yield instruct(system)
    while True:
        yield listen()
        yield answer()
