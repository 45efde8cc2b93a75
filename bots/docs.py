"""Answers from a folder of text and Markdown, with a real quotation. Needs --set folder=PATH."""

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


async def evidence(question, passages):
    source = "\n".join(passage.flat for passage in passages)
    yield result(source)
    yield user(f"\nCopy the sentence that answers this question: {question}")
    try:
        copied = hole("quote", quote(source) & words(3, 80), stop=['"', "\n"], max_tokens=120, temperature=0)
        yield done((yield assistant('The sentence is: "', copied)))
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
        quotation = yield aside(evidence(question, found.passages))
        passage = next(passage for passage in found.passages if passage.line_of(quotation))
        yield result(passage.flat)
        yield answer(temperature=0)
        yield say(f"\n> {quotation}\n\n{passage.file}:{passage.line_of(quotation)}", add=False)
