"""Thinks for one hidden sentence before each answer."""

from tuichat import answer, assistant, hole, listen, system


async def bot():
    yield system("You are a helpful chatbot. Note to yourself what the user wants, then reply to them.")
    while True:
        yield listen()
        yield assistant("Note to self: the user wants", hole("reflection", stop_at=".", max_tokens=40))
        yield assistant("\n\nReply: ")
        yield answer()
