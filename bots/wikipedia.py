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


def phrase(name, max_tokens, failed):
    """A phrase that has failed is refused, or the model would try it again and again."""
    return hole(
        name, stop=['"', "\n"], max_tokens=max_tokens, temperature=0, check=lambda it: it not in failed
    )


async def research(wikipedia):
    found, terms, words = None, set(), set()
    for _ in range(TRIES):
        term = yield assistant(SEARCH, phrase("term", 12, terms), '".')
        article = await wikipedia(term)
        if not article:
            terms.add(term)
            yield result("No such article. Try another term.")
            continue
        found = article
        yield result(f"{article.title}: {article.summary[:400]}")
        word = yield assistant(FIND, phrase("word", 4, words), '".')
        if passage := article.find(word):
            yield result(passage)
            break
        words.add(word)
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
