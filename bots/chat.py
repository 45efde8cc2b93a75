"""A plain chat with the model."""

from tuichat import answer, listen, system


async def bot():
    yield system("You are a helpful assistant. Answer clearly and briefly.")
    while True:
        yield listen()
        yield answer()
