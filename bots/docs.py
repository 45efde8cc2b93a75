"""Answers from a folder of text and Markdown, with a real quotation. Needs --set folder=PATH."""

import calendar
import re
from pathlib import Path

from tuichat import (
    ConstraintError,
    ToolError,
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

NOTHING = "I found nothing about that in the documents."
WORD = r"\d+|[\u3040-\u9fff]|[^\W\u3040-\u9fff]{3,}"  # Chinese and Japanese have no spaces
YES_OR_NO = r"(?i)(yes|no)([,.]|$)"
NOT_NAMES = {*calendar.day_name, *calendar.month_name}
FILLER = """according and are can documents does for from get has have how its many much should that the
they this was what when where which who will with you your"""


def keywords(text):
    """Numbers, and words without their endings."""
    found = re.findall(WORD, re.sub(r"(?<=\d),(?=\d{3})", "", text.lower()))
    return {word.removesuffix("s")[:5] for word in found if word not in FILLER.split()}


def is_about_others(question, passages):
    """Asked about Peru, a small model answers with what it has read of Chile."""
    names = set(re.findall(r"(?<=[\w,] )[A-Z]\w+", question)) - NOT_NAMES
    text = " ".join(f"{passage.file} {passage.heading} {passage.labelled}" for passage in passages)
    return bool(names) and not keywords(" ".join(names)) & keywords(text)


def is_borne_out(reply, question, passages):
    """Of what the reply adds to the question, a third of the words and every number are in the passages."""
    claimed = keywords(reply) - keywords(question)
    unknown = claimed - keywords(" ".join(passage.labelled for passage in passages))
    is_mostly_known = bool(claimed) and len(unknown) <= len(claimed) * 2 / 3
    return (is_mostly_known or re.match(YES_OR_NO, reply)) and not any(map(str.isdigit, unknown))


def closest(question, reply, passages):
    """The sentence or row that is most like the question and the reply, with its passage."""
    asked, claimed = keywords(question), keywords(reply) - keywords(question)
    sources = [
        (sentence, passage)
        for passage in passages
        for sentence in ([passage.labelled] if passage.columns else sentences(passage.text))
    ]
    return max(sources, key=lambda one: 2 * len(keywords(one[0]) & asked) + len(keywords(one[0]) & claimed))


def sentences(text):
    """A heading, a list's item and a paragraph each end one too."""
    parts = re.split(r"(?m)^#+ .*|(?<=[.!?])\s+|\n\s*\n|\n(?=\s*[-*] )", text)
    return [" ".join(part.split()) for part in parts if part.strip()] or [text]


async def draft(question, passages):
    yield result("\n\n".join(passage.labelled for passage in passages))
    yield user(f"Answer in one sentence, from those documents alone: {question}")
    # Without the first words, a small model often says that it cannot read documents.
    yield assistant("According to the documents, the answer is: ")
    yield done((yield hole("answer", stop="\n", max_tokens=120, temperature=0)).strip())


async def excerpt(question, sentence):
    """Of a long sentence, the model picks the words that matter."""
    yield result(sentence)
    yield user(f"Copy the words that answer this question: {question}")
    try:
        shape = quote(sentence) & words(3, 80)
        copied = hole("quote", shape, stop=['"', "\n"], max_tokens=120, temperature=0)
        yield done((yield assistant('They are: "', copied)))
    except ConstraintError:  # a server without masks would not copy
        yield done(sentence)


def verbatim(text):
    """As code, if Markdown would take __init__ for bold or drop a backslash."""
    if not re.search(r"[*`\\~<\[]|\b_|_\b|^([#>+-]|\d+[.)])", text):
        return text
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}"


async def respond(question, passages):
    reply = yield aside(draft(question, passages))
    reply = reply if is_borne_out(reply, question, passages) else ""
    sentence, passage = closest(question, reply, passages)
    asked, quoted = keywords(question), keywords(sentence)
    if not quoted & keywords(reply) - asked and not re.match(YES_OR_NO, reply):  # it is about another row
        reply = ""
    # Even with no answer, a sentence that has nearly all the question's words is worth showing.
    needed = 1 if reply else max(2, 0.75 * len(asked))
    if len(quoted & (asked | keywords(reply))) < needed:
        yield say(NOTHING)
        return
    if passage.columns:
        quotation = passage.flat
    elif '"' in sentence:  # which would end the model's copy
        quotation = sentence
    else:
        quotation = yield aside(excerpt(question, sentence))
    columns = f" ({' | '.join(passage.columns)})" if passage.columns else ""
    place = f"{passage.file}:{passage.line_of(quotation)}{columns}"
    yield say(reply or "This is the closest that I found:")
    yield say(f"\n> {verbatim(quotation)}\n\n{verbatim(place)}", add=False)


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
        if found.passages and not is_about_others(question, found.passages):
            yield respond(question, found.passages)
        else:
            yield say(NOTHING)
