"""Names the intent of a message to a bank, from the labelled messages that are most like it."""

import csv
from pathlib import Path

from tuichat import assistant, choice, hole, listen, system, user
from tuichat.tools import examples


async def bot(train: Path, count: int = 4):
    labels = {row["category"] for row in csv.DictReader(train.read_text("utf-8-sig").splitlines())}
    words = {label: label.lower().replace("_", " ").strip("?") for label in sorted(labels)}
    yield system("Name the intent of each message to a bank.")
    message = yield listen(add=False)
    near = await examples(message, count, train, input="text")
    for example in near:
        yield user(example.input)
        yield assistant(words[example.holes["category"]])
    yield user(message)
    options = [example.holes["category"] for example in near] or words
    yield hole("category", choice({words[label]: label for label in options}), temperature=0)
