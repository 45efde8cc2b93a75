"""Answers from a folder of text and Markdown, with a real quotation. Needs --set folder=PATH."""

import re
from pathlib import Path

from tuichat import (
    ConstraintError,
    ToolError,
    answer,
    aside,
    assistant,
    done,
    hole,
    listen,
    quote,
    result,
    say,
    system,
    user,
    words,
)
from tuichat.tools import search_folder


def keywords(text):
    return set(re.findall(r"\w{4,}|\d+", text.lower()))


async def evidence(question, reply, passages):
    """Left to choose, a small model copies the first sentence. So it gets the one most like its reply."""
    sentences = [one for passage in passages for one in re.split(r"(?<=[.!?]) |\| \|", passage.flat)]
    wanted = keywords(reply)
    source = max(sentences, key=lambda sentence: len(keywords(sentence) & wanted))
    yield result(source)
    yield user(f"Copy the words that answer this question: {question}")
    try:
        copied = hole("quote", quote(source) & words(3, 80), stop=['"', "\n"], max_tokens=120, temperature=0)
        yield done((yield assistant('They are: "', copied)))
    except ConstraintError:  # a server without masks would not copy
        yield done(passages[0].flat)


async def bot(folder: Path):
    yield system("You answer questions briefly, using only the user's documents.")
    skipped = ()
    while True:
        question = yield listen()
        try:
            found = await search_folder(folder, question)
        except ToolError as error:
            yield say(str(error))
            continue
        if found.skipped and found.skipped != skipped:
            yield say(f"Not read: {', '.join(found.skipped)}.\n", add=False)
        skipped = found.skipped
        if not found.passages:
            yield say("I found nothing about that in the documents.")
            continue
        yield result("\n\n".join(passage.flat for passage in found.passages))
        yield user(f"Answer in one or two sentences, from those documents alone: {question}")
        reply = yield answer(stop="\n", max_tokens=120, temperature=0)
        quotation = yield aside(evidence(question, reply, found.passages))
        passage = next(passage for passage in found.passages if passage.line_of(quotation))
        yield say(f"\n> {quotation}\n\n{passage.file}:{passage.line_of(quotation)}", add=False)
