"""Looks the question up on Wikipedia, and names the article that it answers from."""

from tuichat import ToolError, answer, assistant, done, hole, listen, result, say, system
from tuichat.tools import wikipedia_at

SEARCH = "Let's search Wikipedia for a general term: \""
FIND = "Now let's use ctrl-f to find a relevant paragraph, with one word: \""
TRIES = 3
INSTRUCTIONS = f"""You answer questions in a sentence or two, from what you find on Wikipedia. For example:
Who invented basketball?
{SEARCH}Basketball".
{FIND}invented".
Answer: Basketball was invented by James Naismith in 1891."""


async def research(wikipedia):
    found = None
    for _ in range(TRIES):
        term = yield assistant(SEARCH, hole("term", stop=['"', "\n"], max_tokens=12, temperature=0), '".')
        article = await wikipedia(term)
        if not article:
            yield result("No such article. Try another term.")
            continue
        found = article
        yield result(f"{article.title}: {article.summary[:400]}")
        word = yield assistant(FIND, hole("word", stop=['"', "\n"], max_tokens=4, temperature=0), '".')
        if passage := article.find(word):
            yield result(passage)
            break
        yield result(f"The word is not there. Other articles: {', '.join(article.others) or 'none'}.")
    yield done(found)


async def bot(language: str = "", api_url: str = "", contact: str = ""):
    wikipedia = wikipedia_at(language, api_url, contact)
    yield system(INSTRUCTIONS)
    while True:
        yield listen()
        try:
            article = yield research(wikipedia)
        except ToolError as error:
            yield result("The search failed.")
            yield say(f"I could not look that up. {error}", add=False)
            continue
        yield assistant("Answer: ", answer(temperature=0))
        source = f"Source: {article.title} ({article.url})" if article else "I found no article on this."
        yield say(f"\n{source}", add=False)
