"""Looks a term up on Wikipedia, or on another MediaWiki."""

import re
from dataclasses import dataclass
from typing import Any

from tuichat.language.errors import ToolError
from tuichat.language.tools import Tool, tool
from tuichat.tools.cleaning import one_line, web_address
from tuichat.tools.mediawiki import Site, open_package

MAX_TEXT = 100_000  # characters
MAX_SUMMARY = 1_000
MAX_TITLE = 255  # MediaWiki's own limit
HITS = 5
PAGES_TRIED = 3


@dataclass(frozen=True)
class Article:
    title: str
    url: str = ""
    summary: str = ""
    text: str = ""
    others: tuple[str, ...] = ()  # titles that the term may also mean

    def find(self, phrase: str, around: int = 300) -> str | None:
        """Ctrl+F: the text around `phrase`, or else around the stem of one of its words."""
        words = sorted(re.findall(r"\w{4,}", phrase), key=len, reverse=True)
        stems = [rf"\b{word[: max(4, len(word) - 3)]}" for word in words]
        whole = re.escape(" ".join(phrase.split()).strip("'\". "))
        for pattern in (rf"\b{whole}", whole, *stems) if whole else ():
            if match := re.search(pattern, self.text, re.IGNORECASE):
                return self._around(*match.span(), around)
        return None

    def _around(self, start: int, end: int, reach: int) -> str:
        before, after = self.text[max(start - reach, 0) : start], self.text[end : end + reach]
        if start > reach:
            before = "…" + before.split(" ", 1)[-1]
        if end + reach < len(self.text):
            after = after.rsplit(" ", 1)[0] + "…"
        return before + self.text[start:end] + after


def wikipedia_at(language: str = "", api_url: str = "", contact: str = "") -> Tool:
    """The `wikipedia` tool with other settings. They are not its arguments, or a model could choose them."""

    @tool(read_only=True)
    def wikipedia(term: str) -> Article | None:
        """Finds the Wikipedia article on a subject."""
        site, term = Site.of(language, api_url, contact), one_line(term, MAX_TITLE)
        return _look_up(open_package(site), term) if term else None

    return wikipedia


wikipedia = wikipedia_at()


def _look_up(package: Any, term: str) -> Article | None:
    titles: list[str] = package.search(term, results=HITS)
    titles.sort(key=lambda title: title.casefold() != term.casefold())
    tried: list[str] = []
    while titles and len(tried) < PAGES_TRIED:
        tried.append(titles.pop(0))
        try:
            return _article(package.page(tried[-1], auto_suggest=False), titles)
        except package.DisambiguationError as ambiguous:
            # Its options are the labels of links, which need not be titles, so the search's own come first.
            titles = [title for title in dict.fromkeys(titles + ambiguous.options) if title not in tried]
        except package.PageError:
            continue
    return None


def _article(page: Any, others: list[str]) -> Article:
    try:
        text = page.content
    except KeyError:
        raise ToolError("This wiki gives no plain text: it needs the TextExtracts extension.") from None
    return Article(
        one_line(page.title, MAX_TITLE),
        web_address(page.url),
        one_line(text.strip().partition("\n== ")[0], MAX_SUMMARY),
        one_line(text, MAX_TEXT),
        tuple(one_line(title, MAX_TITLE) for title in others[:HITS] if title != page.title),
    )
