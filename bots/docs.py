"""Answers from a folder of text and Markdown, with a real quotation. Needs --set folder=PATH."""

import re
from pathlib import Path

from tuichat import ToolError, aside, assistant, choice, done, hole, listen, quote, say, system, user
from tuichat.tools import search_folder

NOTHING = "I found nothing about that in the documents."
NO_ANSWER = "The documents do not say."
EXAMPLES = [  # the documents, a question and the reply
    ("Tea is free.\nThe gym shuts at 9.", "How late can I train?", "at 9\nSentence: The gym shuts at 9."),
    ("The Oslo shop has 4 staff.\nLifts are tested in May.", "Who runs the Rome shop?", NO_ANSWER),
    ("Ida orders the toner.\nPaper is in room 2.", "Who buys toner?", "Ida\nSentence: Ida orders the toner."),
]


def sentences(passage):
    """A table's row counts as one. A heading, a list's item and a paragraph each end one."""
    if passage.columns:
        return [passage.labelled]
    parts = re.split(r"(?m)^#+ .*|(?<=[.!?])\s+|(?<=[。！？])|\n\s*\n|\n(?=\s*[-*] )", passage.text)
    return [" ".join(part.split()) for part in parts if re.search(r"\w", part)]


def verbatim(text):
    """As code, if Markdown would take __init__ for bold or drop a backslash."""
    if not re.search(r"[*`\\~<\[]|\b_|_\b|^([#>+-]|\d+[.)])", text):
        return text
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}"


async def respond(question, passages):
    """The answer is words of one sentence. So the model can pick badly, but it can make nothing up."""
    sources = {sentence: passage for passage in passages for sentence in sentences(passage)}
    text = "\n".join(sources)
    yield user(f"Documents:\n{text}\nQuestion: {question}")
    shape = quote(text) | choice(NO_ANSWER)
    words = yield assistant("Answer: ", hole("answer", shape, stop="\n", max_tokens=1000, temperature=0))
    if words == NO_ANSWER:
        yield done(NOTHING)
    shape = choice(*(sentence for sentence in sources if words in sentence))
    sentence = yield assistant("\nSentence: ", hole("quote", shape, max_tokens=1000, temperature=0))
    passage = sources[sentence]
    quotation = passage.flat if passage.columns else sentence
    columns = f" ({' | '.join(passage.columns)})" if passage.columns else ""
    place = f"{passage.file}:{passage.line_of(quotation)}{columns}"
    yield done(f"{verbatim(words)}\n\n> {verbatim(quotation)}\n\n{verbatim(place)}")


async def bot(folder: Path):
    yield system("Answer each question with a few words from the documents, and then copy their sentence.")
    for documents, question, reply in EXAMPLES:
        yield user(f"Documents:\n{documents}\nQuestion: {question}")
        yield assistant(f"Answer: {reply}")
    skipped = ()
    while True:
        question = yield listen(add=False)
        try:
            found = await search_folder(folder, question)
        except ToolError as error:
            yield say(str(error), add=False)
            continue
        if found.skipped and found.skipped != skipped:
            yield say(f"Not read: {', '.join(found.skipped)}.\n", add=False)
        skipped = found.skipped
        yield say((yield aside(respond(question, found.passages))) if found.passages else NOTHING, add=False)
