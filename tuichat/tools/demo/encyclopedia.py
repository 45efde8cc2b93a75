"""Looks a term up on Wikipedia, or on another MediaWiki, through the `wikipedia` package."""

import re
import time
from dataclasses import dataclass, replace
from typing import Any

from tuichat.language.errors import ToolError
from tuichat.language.tools import Tool, tool
from tuichat.threads import in_thread
from tuichat.tools.cleaning import one_line, web_address, whole_words
from tuichat.tools.demo.mediawiki import Site, open_package

MAX_TEXT = 100_000  # characters
MAX_SUMMARY = 1_000
MAX_TITLE = 255  # MediaWiki's own limit
HITS = 100  # a stock MediaWiki does not rank them, so the exact title may come late
MAX_OTHERS = 5
PAGES_TRIED = 3
REMEMBERED_SECONDS = 300  # Wikimedia allows a client with no contact ten requests a minute
TIMEOUT = 180.0  # seconds for a lookup, with its waiting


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
            before = "…" + whole_words(before[::-1])[::-1]
        if end + reach < len(self.text):
            after = whole_words(after) + "…"
        return before + self.text[start:end] + after


def wikipedia_at(language: str = "", api_url: str = "", contact: str = "") -> Tool:
    """The `wikipedia` tool with other settings. They are not its arguments, or a model could choose them."""
    recent: dict[tuple[Site, str], tuple[float, Article]] = {}  # by term and by title, with when it came
    not_before: dict[Site, float] = {}

    @tool(read_only=True, timeout=TIMEOUT)
    async def wikipedia(term: str) -> Article | None:
        """Finds the Wikipedia article on a subject."""
        nonlocal recent
        site, term = Site.of(language, api_url, contact), one_line(term, MAX_TITLE)
        if not term:
            return None
        oldest = time.monotonic() - REMEMBERED_SECONDS
        known = {name: one for (at, name), (came, one) in recent.items() if at == site and came > oldest}
        article = known.get(_title(term)) or await in_thread(
            lambda job: _look_up(open_package(site, not_before, job), term, known)
        )
        recent = {key: entry for key, entry in recent.items() if entry[0] > oldest}
        if article:
            for name in (_title(term), article.title):
                recent.setdefault((site, name), (time.monotonic(), article))
        return article

    return wikipedia


wikipedia = wikipedia_at()


def _title(term: str) -> str:
    """Only the case of a title's first letter does not matter."""
    return term[:1].upper() + term[1:]


def _look_up(package: Any, term: str, known: dict[str, Article]) -> Article | None:
    titles: list[str] = package.search(term, results=HITS)
    titles.sort(key=lambda title: (title != _title(term), title.casefold() != term.casefold()))
    for tried, title in enumerate(titles, 1):
        try:
            article = known.get(title)
            if not article or article.title != title:
                article = _article(package.page(title, auto_suggest=False))
            others = [one_line(other, MAX_TITLE) for other in titles[tried:] if other != article.title]
            return replace(article, others=tuple(others[:MAX_OTHERS]))
        except package.DisambiguationError as ambiguous:
            # Its options are the labels of links, which need not be titles, so the search's own come first.
            titles += [option for option in dict.fromkeys(ambiguous.options) if option not in titles]
        except (package.PageError, KeyError):  # the latter for a redirect that loops or leaves the wiki
            pass
        if tried == PAGES_TRIED:
            break
    return None


def _article(page: Any) -> Article:
    try:
        text = page.content
    except KeyError:
        raise ToolError("This wiki gives no plain text: it needs the TextExtracts extension.") from None
    summary = one_line(text.strip().partition("\n== ")[0], MAX_SUMMARY)
    return Article(one_line(page.title, MAX_TITLE), web_address(page.url), summary, one_line(text, MAX_TEXT))
