"""Names the intent of a message to a bank. It is told the intents of the `count` nearest cases, as a hint."""

from tuichat import choice, hole, listen, system, user
from tuichat.tools import examples


def in_words(label):
    return label.lower().replace("_", " ").strip("?")


async def bot(labels: str, count: int = 4):
    yield system("Name the intent of each message to a bank.")
    message = yield listen(add=False)
    near = [in_words(example.holes["category"]) for example in reversed(await examples(message, count))]
    yield user(f"{message}\nLike: {'; '.join(near)}" if near else message)
    options = choice({in_words(label): label for label in labels.split()})
    yield hole("category", options, temperature=0, train=True)
