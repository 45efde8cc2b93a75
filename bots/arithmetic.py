"""Works out 2 + 2, and can only answer with an integer."""

from tuichat import answer, assistant, user


async def bot():
    yield user("Hey!")
    yield assistant("2 + 2 = ", answer(int, temperature=0))
